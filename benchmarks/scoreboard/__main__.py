"""Runs the chosen rows, showing each as it ends, and then prints the tables."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import lanewise as lw
from scoreboard.chart import ratio_chart
from scoreboard.costs import COSTS
from scoreboard.host import Tier, host_name
from scoreboard.judge import judge
from scoreboard.modelled import MODELS
from scoreboard.options import parse_options
from scoreboard.regret import regret_lines
from scoreboard.report import Line, table
from scoreboard.rows import ROWS
from scoreboard.sweep import SWEEP
from scoreboard.unforeseen_rows import UNFORESEEN

TITLES = {
    "speed": "Timed on one thread. A ratio is the peer's time over ours. 90% of the limit also holds.",
    "unforeseen": "Kernels that no planner was designed round, timed in the same way.",
    "sweep": "Matrix products at other shapes. Each operand order's ratio must reach 0.7.",
    "regret": "Time lost to the best schedule that was timed. The goals: 5% at the median, and 30% for 95%.",
    "cost": "Costs, measured.",
    "modelled": "Modelled by llvm-mca, not timed. A row also needs no spills.",
    "modelled beside clang": "Modelled by llvm-mca, not timed. Cycles for a block of 32 weights in cache.",
}


@dataclass(frozen=True)
class Job:
    section: str
    name: str
    run: Callable[[], list[Line]]


def single(name: str, measure: Callable[..., Line], *arguments: object) -> list[Line]:
    try:
        line = measure(*arguments)
    except (lw.LanewiseError, RuntimeError, subprocess.CalledProcessError) as error:
        print(f"  {error}")
        line = Line.failure({})
    print("  " + "; ".join(f"{heading}: {cell}" for heading, cell in line.cells.items()))
    return [replace(line, cells={"Workload": name} | line.cells)]


def all_jobs(options: argparse.Namespace) -> list[Job]:
    tier, rounds = Tier(options.target), options.rounds
    return [
        *(Job("speed", row.name, partial(judge, row, tier, rounds)) for row in ROWS),
        *(Job("unforeseen", row.name, partial(row.lines, tier, rounds)) for row in UNFORESEEN),
        *(Job("sweep", point.name, partial(point.lines, tier, rounds)) for point in SWEEP),
        Job("regret", "of the planner's choices", partial(regret_lines, UNFORESEEN, tier, rounds)),
        *(
            Job("cost", name, partial(single, name, cost, tier.target, rounds))
            for name, cost in COSTS.items()
        ),
        *(Job(model.section, model.name, partial(single, model.name, model.line)) for model in MODELS),
    ]


def main() -> int:
    options = parse_options()
    words = [word.lower() for word in options.only] or [""]
    jobs = [job for job in all_jobs(options) if any(w in f"{job.section} {job.name}".lower() for w in words)]
    if not jobs:
        print("No row has such a name. The rows are:", *(job.name for job in all_jobs(options)), sep="\n  ")
        return 2

    heading = f"{host_name()}, target {options.target}"
    if caps := Tier(options.target).peer_caps:
        heading += f", peers capped at {caps['ONEDNN_MAX_CPU_ISA']}"
    print(heading)

    sections: dict[str, list[Line]] = {}
    for number, job in enumerate(jobs, 1):
        print(f"\n[{number}/{len(jobs)}] {job.name}")
        sections.setdefault(job.section, []).extend(job.run())

    print(f"\n{heading}")
    for section, lines in sections.items():
        print(f"\n{TITLES[section]}\n\n{table(lines)}")
    if options.chart and "speed" in sections:
        options.chart.write_text(ratio_chart(heading, sections["speed"]), encoding="utf-8")
    lines = [line for section in sections.values() for line in section]
    verdicts = [line.holds for line in lines if line.holds is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} goals hold.")
    return int(any(line.failed for line in lines))


if __name__ == "__main__":
    sys.exit(main())
