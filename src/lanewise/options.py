"""What a caller may ask of the planners. It lies outside them, so that a warm start imports none."""

from lanewise.frozen import frozen


@frozen
class Options:
    approx: bool = False
    instruction: str | None = None  # for tests: take only the rows of this name or signature
    tile: tuple[int, int] | None = None  # for tests: a contraction's rows and vectors
    schedule: str | int | None = None  # for tests: lines of the printed schedule, or a seed for a random one
