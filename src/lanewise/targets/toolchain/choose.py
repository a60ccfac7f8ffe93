"""The best flags that a compiler can build and a machine can run."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from lanewise.errors import TargetError
from lanewise.targets.essential import runnable_levels
from lanewise.targets.selection import armv8_level
from lanewise.targets.sizes import SCALABLE_BITS, vector_bits
from lanewise.targets.table import table
from lanewise.targets.target import Target, selection_of
from lanewise.targets.toolchain.compiler import Compiler
from lanewise.targets.toolchain.probes import PROBES, probe_source


@dataclass
class Choice:
    flags: list[str]
    found: dict[str, bool]  # every feature that has a probe
    lost: dict[str, str]  # what the machine has and the flags don't, and why


@dataclass
class _Attempt:
    """What survives on one level. A feature's spelling is "" if the level implies it."""

    level: str
    spellings: dict[str, str] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)


def choose_flags(compiler: Compiler, machine: Target, fixed_bits: int | None = None) -> Choice:
    if machine.arch not in PROBES:
        raise TargetError(f"{machine} is a GPU target, and C flags are for x86-64 and AArch64.")
    if fixed_bits is not None:
        _check_length(machine, fixed_bits)
    if compiler.arch != machine.arch:
        raise TargetError(
            f"`{compiler.name}` builds for {compiler.arch}, and the machine is {machine.arch}. "
            "Give a compiler and a --target that agree."
        )

    prober = _Prober(compiler, machine)
    best, refused = prober.step_down()
    flags, lost = prober.flags(best.level, best.spellings), refused | best.lost

    if fixed_bits is not None:
        flags.append(f"-msve-vector-bits={fixed_bits}")
        if error := lost.get("sve") or prober.objection(flags, ["sve"]):
            raise TargetError(f"`{compiler.name}` can't fix the SVE length: {error}")
    if not machine.cpu.startswith(("generic", "x86-64")):
        tune = f"-mtune={machine.cpu}"
        if error := prober.objection([*flags, tune], []):
            lost[tune] = error
        else:
            flags.append(tune)
    return Choice(flags, {name: name in best.spellings for name in PROBES[machine.arch]}, lost)


def _check_length(machine: Target, bits: int) -> None:
    if bits not in SCALABLE_BITS:
        raise TargetError(f"An SVE length is one of {', '.join(map(str, SCALABLE_BITS))} bits, not {bits}.")
    if "sve" not in machine.features:
        raise TargetError(f"--vector-bits fixes the SVE length, and {machine} has no SVE.")
    if (known := vector_bits(machine)) not in (None, bits):
        raise TargetError(f"The machine's SVE vectors have {known} bits, so code for {bits} would go wrong.")


def _levels(machine: Target) -> list[str]:
    """The -march names to try, best first."""
    selection = selection_of(machine)
    levels = runnable_levels(machine.arch, selection.enabled)
    if not levels:
        raise TargetError(f"{machine} lacks NEON or SSE2, which every level of its architecture has.")
    if machine.arch == "x86_64":
        return levels
    # A later version may bring instructions that no OS reports, so the core's own is the limit.
    own = selection.architecture.replace("armv8-r", "armv8.4-a")  # the version that it grew from
    return [level for level in levels if level[:5] <= own[:5] and armv8_level(level) <= armv8_level(own)]


class _Prober:
    def __init__(self, compiler: Compiler, machine: Target) -> None:
        self.compiler, self.machine = compiler, machine
        self.wanted = [name for name in PROBES[machine.arch] if name in machine.features]

    def step_down(self) -> tuple[_Attempt, dict[str, str]]:
        """The highest level that keeps the most features, and why each above it wasn't taken."""
        levels, best, refused = _levels(self.machine), None, {}
        for level in levels:
            if best and not best.lost:
                break
            if error := self.objection(self.flags(level, {}), []):
                refused[level] = error
                continue
            if best and not self._probe_each(level, best.lost).spellings:
                continue
            attempt = self._attempt(level)
            # The level's own macros would promise a feature that doesn't work.
            if broken := [name for name in attempt.lost if name in self._implied(level)]:
                refused[level] = f"it implies {broken[0]}: {attempt.lost[broken[0]]}"
            elif not best:
                best = attempt
            elif len(attempt.lost) < len(best.lost):
                refused[best.level] = f"it loses {', '.join(sorted(best.lost.keys() - attempt.lost.keys()))}"
                best = attempt
        if not best:
            raise TargetError(f"`{self.compiler.name}` builds nothing safe for the machine: {refused[level]}")
        return best, {
            level: refused[level] for level in levels[: levels.index(best.level)] if level in refused
        }

    def flags(self, level: str, spellings: Mapping[str, str]) -> list[str]:
        names = list(dict.fromkeys(filter(None, spellings.values())))
        if self.machine.arch == "x86_64":
            return [f"-march={level}", *(f"-m{name}" for name in names)]
        # From Armv8.4 on, fp16 may bring fp16fml with it.
        if armv8_level(level) >= 4 and self.machine.features & {"fp16", "fp16fml"} == {"fp16"}:
            names.append("nofp16fml")
        return ["+".join([f"-march={level}", *names])]

    def objection(self, flags: list[str], features: Iterable[str]) -> str:
        return self.compiler.objection(
            flags, probe_source(self.machine.arch, features, self.machine.features)
        )

    def _attempt(self, level: str) -> _Attempt:
        hopeful = {name: self._spellings(level, name)[0] for name in self.wanted}
        if not self._objection_to(level, hopeful):
            return _Attempt(level, hopeful)
        singly = self._probe_each(level, self.wanted)
        if not self._objection_to(level, singly.spellings):
            return singly

        # Features that work alone clash, so add them one by one.
        together = _Attempt(level, lost=singly.lost)
        for name, spelling in singly.spellings.items():
            if error := self._objection_to(level, together.spellings | {name: spelling}):
                together.lost[name] = error
            else:
                together.spellings[name] = spelling
        return together

    def _probe_each(self, level: str, features: Iterable[str]) -> _Attempt:
        def probe(name: str) -> tuple[str, str, str]:
            errors = []
            for spelling in self._spellings(level, name):
                errors.append(self._objection_to(level, {name: spelling}))
                if not errors[-1]:
                    return name, spelling, ""
            return name, "", errors[0]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(probe, features))
        return _Attempt(
            level,
            {name: spelling for name, spelling, error in results if not error},
            {name: error for name, _, error in results if error},
        )

    def _objection_to(self, level: str, spellings: Mapping[str, str]) -> str:
        return self.objection(self.flags(level, spellings), spellings)

    def _spellings(self, level: str, name: str) -> tuple[str, ...]:
        spellings = PROBES[self.machine.arch][name].spellings or (name,)
        return ("", *spellings) if name in self._implied(level) else spellings

    def _implied(self, level: str) -> frozenset[str]:
        return table(self.machine.arch).bases[level].features
