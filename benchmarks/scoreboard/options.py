"""The benchmark's command line."""

import argparse
from pathlib import Path

import lanewise as lw
from lanewise.targets import runs_on


def _runnable_target(text: str) -> lw.Target:
    try:
        target = lw.Target(text)
    except lw.LanewiseError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not runs_on(target, lw.Target.host()):
        raise argparse.ArgumentTypeError(f"this machine can't run {text}, so it can't be timed here")
    return target


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench.py", description="Time lanewise against its peers.")
    parser.add_argument(
        "only",
        nargs="*",
        help="run the rows whose names hold any of these, such as q4, unforeseen, sweep, regret or cost",
    )
    parser.add_argument(
        "--target",
        type=_runnable_target,
        default="native",
        help="time a lesser tier, such as x86-64-v3, with the peers capped to it",
    )
    parser.add_argument("--rounds", type=int, default=15, help="turns that each contender gets (default: 15)")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the timed rows' ratios")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options
