"""What `lanewise check` found, as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Row:
    """One way to run one target's code, over every set of inputs."""

    target: str
    instructions: tuple[str, ...] = ()
    how: str = ""
    vector_bits: int | None = None
    result: Literal["ok", "wrong", "undecided", "not run"] = "not run"
    largest_error: float | None = None  # None if nothing ran, or if a NaN or an infinity is out of place
    ties: int = 0
    problem: str | None = None
    undecided: tuple[str, ...] = ()  # the inputs that prove nothing


def describe(rows: Sequence[Row]) -> str:
    lines = [("Target", "Instructions", "Ran", "Largest error", "Result")]
    for row in rows:
        error = "-" if row.largest_error is None else f"{row.largest_error:.2g}"
        result = "WRONG" if row.result == "wrong" else row.result
        ties = f", {row.ties} at ties" if row.ties else ""
        ties += f", but undecided on {', '.join(row.undecided)}" if row.undecided and result == "ok" else ""
        lines.append((row.target, ", ".join(row.instructions) or "-", _how(row) or "-", error, result + ties))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    passed = sum(row.result == "ok" for row in rows)
    parts = (
        table,
        problems(rows, "wrong"),
        problems(rows, "undecided"),
        f"{passed} of {len(rows)} runs agree with NumPy.",
    )
    return "\n\n".join(filter(None, parts))


def _how(row: Row) -> str:
    return f"{row.how}, {row.vector_bits} bits" if row.vector_bits else row.how


def problems(rows: Sequence[Row], result: str) -> str:
    """Each problem once, under the targets that have it."""
    targets: dict[str | None, list[str]] = {}
    for row in rows:
        if row.result == result:
            targets.setdefault(row.problem, []).append(row.target)
    return "\n".join(f"{', '.join(dict.fromkeys(names))}: {problem}" for problem, names in targets.items())
