"""Control flow. The threads at the earliest instruction run together, so those that part meet again."""

import numpy as np

from lanewise.emulate.ptx.arithmetic import MEANINGS
from lanewise.emulate.ptx.matrices import WARP
from lanewise.emulate.ptx.memory import EmulationError, Integers
from lanewise.emulate.ptx.parse import Instruction
from lanewise.emulate.ptx.threads import Threads
from lanewise.emulate.ptx.transfers import EFFECTS
from lanewise.emulate.ptx.warpgroups import WARPGROUP
from lanewise.runtime.memory import Array

TOGETHER = {"shfl": WARP, "ldmatrix": WARP, "mma": WARP, "wgmma": WARPGROUP}


def run_to_completion(threads: Threads) -> None:
    end = len(threads.entry.instructions)
    counters = np.zeros(threads.count, np.int64)
    with np.errstate(all="ignore"):
        while waiting := [int(place) for place in np.unique(counters) if place < end]:
            ready = ((place, _ready(threads, place, counters == place)) for place in waiting)
            found = next(((place, running) for place, running in ready if running.any()), None)
            if found is None:
                stuck = threads.entry.instructions[waiting[0]]
                raise EmulationError(f"In {threads.entry.name}, only some threads reach {stuck}.")
            _run(threads, counters, *found)


def _together(threads: Threads, instruction: Instruction) -> int:
    """How many threads must come to it before any goes on."""
    return threads.entry.threads if instruction.opcode == "bar" else TOGETHER.get(instruction.opcode, 1)


def _ready(threads: Threads, place: int, arrived: Array) -> Array:
    count = _together(threads, threads.entry.instructions[place])
    ready: Array = arrived.reshape(-1, count).all(axis=1).repeat(count)
    return ready


def _run(threads: Threads, counters: Integers, start: int, running: Array) -> None:
    """As far as a branch or, unless all the threads are running, a place where others may join them."""
    entry, everyone = threads.entry, bool(running.all())
    joins = () if everyone else set(entry.labels.values())
    for place in range(start, len(entry.instructions)):
        instruction = entry.instructions[place]
        if not everyone and place > start and (place in joins or _together(threads, instruction) > 1):
            counters[running] = place
            return
        taking = running if instruction.guard is None else running & threads.get(instruction.guard, "pred")
        if instruction.opcode in ("bra", "ret"):
            counters[running] = place + 1
            goal = (
                entry.labels[str(instruction.operands[0])]
                if instruction.operands
                else len(entry.instructions)
            )
            counters[taking] = goal
            return
        threads.running = None if everyone and instruction.guard is None else taking
        _execute(threads, instruction)
    counters[running] = len(entry.instructions)


def _execute(threads: Threads, instruction: Instruction) -> None:
    try:
        if instruction.opcode in EFFECTS:
            EFFECTS[instruction.opcode](threads, instruction)
        else:
            threads.set(instruction.operands[0], MEANINGS[instruction.opcode](threads, instruction))
    except KeyError:
        raise EmulationError(f"The emulator doesn't know {instruction}.") from None
    except EmulationError as error:
        raise EmulationError(f"{instruction} in {threads.entry.name}: {error}") from None
