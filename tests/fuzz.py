"""`make fuzz`: random kernels, programs, shapes, strides, targets and sequences of calls against NumPy."""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from importlib import import_module
from itertools import count
from multiprocessing.connection import wait

import differential
import kernelgen
import lanewise as lw
import programgen
import random_calls
import random_layers
import random_programs
from lanewise.cli.check import default_targets
from lanewise.runtime.cpu.cores import usable_cores

CASE_SECONDS = 120
REPORT_SECONDS = 30
# Taken in turn, by seed.
KINDS = [
    random_layers,
    *[differential] * 5,
    *[random_calls] * 2,
    *[random_programs] * 8,
    *[random_layers] * 3,
]
MOST_FAILURES = 20  # more are likely the same fault again
# Loaded once, and not again in each case.
PRELOADED = ("api.kernel", "pipeline", "backends.cpu", "backends.nvidia", "emulate.qemu", "emulate.ptx")


def run_case(seed, target):
    """In a process of its own, so that a crash or a hang is a finding like any other."""
    signal.alarm(CASE_SECONDS)
    with tempfile.TemporaryDirectory(prefix="lanewise-fuzz-") as cache:
        os.environ["LANEWISE_CACHE_DIR"] = cache
        try:
            KINDS[seed % len(KINDS)].check(seed, target)
        except Exception:
            print(f"\n{traceback.format_exc(limit=-3)}", flush=True)
            sys.exit(1)


def report_failure(seed, target, status):
    if status < 0:
        cause = "Timed out" if -status == signal.SIGALRM else f"Died of {signal.Signals(-status).name}"
        kind = KINDS[seed % len(KINDS)]
        generator = {differential: kernelgen, random_programs: programgen}.get(kind)
        print(f"\n{cause}:\n{generator.generate(seed) if generator else kind.__name__}")
    print(f"FAILED. Repeat it with: make fuzz SEED={seed} CASES=1 TARGETS={target}", flush=True)


def fuzz(seeds, targets, seconds, jobs):
    """How many cases ran, and how many of them failed."""
    start = reported = time.monotonic()
    running, done, failed = {}, 0, 0
    while True:
        while len(running) < jobs and failed < MOST_FAILURES and time.monotonic() - start < seconds:
            if (seed := next(seeds, None)) is None:
                break
            case = seed, random.Random(f"target {seed}").choice(targets)
            process = multiprocessing.get_context("fork").Process(target=run_case, args=case)
            process.start()
            running[process.sentinel] = process, case
        if not running:
            return done, failed
        for sentinel in wait(list(running)):
            process, case = running.pop(sentinel)
            process.join()
            done += 1
            if process.exitcode:
                failed += 1
                report_failure(*case, process.exitcode)
        if time.monotonic() - reported > REPORT_SECONDS:
            reported = time.monotonic()
            print(f"{(reported - start) / 60:.1f} minutes: {done} cases, {failed} failed", flush=True)


def known_target(text):
    lw.Target(text)
    return text


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", type=known_target, help="default: those of `lanewise check`")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of the first case")
    parser.add_argument("--cases", type=int, help="stop after this many")
    parser.add_argument("--jobs", type=int, default=usable_cores())
    options = parser.parse_args(arguments)
    for name in PRELOADED:
        import_module(f"lanewise.{name}")
    seeds = iter(range(options.seed, options.seed + options.cases)) if options.cases else count(options.seed)
    print(f"Seeds from {options.seed}, for up to {options.minutes:g} minutes", flush=True)
    with multiprocessing.get_context("fork").Pool(1) as other:  # Vulkan, once opened, doesn't survive a fork
        targets = options.targets or other.apply(default_targets)
    done, failed = fuzz(seeds, targets, 60 * options.minutes, options.jobs)
    print(f"{done} cases, {failed} failed")
    return int(failed > 0 or done == 0)


if __name__ == "__main__":
    sys.exit(main())
