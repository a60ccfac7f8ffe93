"""What `lanewise bench` found, as words and as a picture."""

from dataclasses import dataclass
from pathlib import Path

from lanewise.cli.output import write_file
from lanewise.errors import ArgumentError

PREFIXES = {12: "T", 9: "G", 6: "M", 3: "k", 0: "", -3: "m", -6: "u", -9: "n", -12: "p"}


@dataclass(frozen=True)
class Limit:
    """The least time in which this machine could do one part of a call's work."""

    seconds: float
    basis: str


@dataclass(frozen=True)
class Report:
    kernel: str
    target: str
    threads: int
    instructions: tuple[str, ...]
    seconds: dict[str, float]  # lanewise's and NumPy's
    operations: int
    bytes: int
    limits: dict[str, Limit]  # compute, bandwidth and call
    binding: str
    share_of_limit: float


def scaled(value: float, unit: str) -> str:
    power = next((power for power in PREFIXES if value >= 0.9995 * 10.0**power), 0)
    return f"{value / 10.0**power:.3g} {PREFIXES[power]}{unit}"


def _title(report: Report) -> str:
    return f"{report.kernel} on {report.target}, {report.threads} thread{'s' * (report.threads > 1)}"


def describe(report: Report) -> str:
    def line(name: str, seconds: float, note: str) -> str:
        return f"  {name:<10}{scaled(seconds, 's'):>9}   {note}".rstrip()

    ours, numpy = report.seconds["lanewise"], report.seconds["numpy"]
    lines = [
        f"{_title(report)}. The result agrees with NumPy's.",
        "\nBest time of a call:",
        line("lanewise", ours, ", ".join(report.instructions)),
        line("NumPy", numpy, f"{numpy / ours:.1f} times as long"),
        "\nLeast time that each limit of this machine allows:",
        *(line(name, limit.seconds, limit.basis) for name, limit in report.limits.items()),
        f"\nThe {report.binding} limit binds, and the kernel reaches {report.share_of_limit:.0%} of it.",
    ]
    return "\n".join(lines)


def draw(report: Report, path: Path) -> None:
    from lanewise.roofline.plot import roofline

    if not report.operations:
        raise ArgumentError(f"{report.kernel} has no float arithmetic and no dot product to plot.")
    giga_operations, limits = report.operations / 1e9, report.limits
    picture = roofline(
        _title(report),
        peak=giga_operations / limits["compute"].seconds,
        bandwidth=report.bytes / 1e9 / limits["bandwidth"].seconds,
        intensity=report.operations / report.bytes,
        rates={"lanewise": giga_operations / report.seconds["lanewise"]}
        | {"NumPy": giga_operations / report.seconds["numpy"]},
    )
    write_file(path, picture.encode())
