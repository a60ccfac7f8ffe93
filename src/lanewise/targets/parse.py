"""From a target's text to its base and features."""

import os
from collections.abc import Iterable
from functools import cache

from lanewise.errors import TargetError
from lanewise.targets.detect.host import detect
from lanewise.targets.essential import lacking
from lanewise.targets.products import DEVICES, OLD_EXTENSION_NAMES, PRODUCTS, WITHDRAWN_EXTENSIONS
from lanewise.targets.selection import Selection
from lanewise.targets.table import table, tables

MAX_LENGTH = 4096

# Words that people try, whose nearest spelling would mislead.
_MEANT = {
    **dict.fromkeys(["cpu", "host", "auto"], "native"),
    **dict.fromkeys(["aarch64", "arm64", "arm", "neon"], "armv8-a"),
    **dict.fromkeys(["amd64", "x64", "x86"], "x86-64"),
    "avx2": "x86-64-v3",
    "avx512": "x86-64-v4",
    "sve": "armv8.2-a+sve",
    "gpu": "cuda or vulkan",
}


def parse(text: str) -> Selection:
    if len(text) > MAX_LENGTH:
        raise TargetError(f"A target's name has at most {MAX_LENGTH} characters, not {len(text)}.")
    return _parse(text, lowered_to=os.environ.get("LANEWISE_TARGET", "").strip())


def _parse(text: str, lowered_to: str = "") -> Selection:
    tidy = text.strip().lower().removeprefix("-march=").removeprefix("-mcpu=")
    base, *modifiers = (part.strip() for part in tidy.split("+"))
    selection = _host(lowered_to) if base == "native" else _base(base)
    for modifier in modifiers:
        selection = _modify(selection, modifier)
    return selection


@cache
def _host(lowered_to: str) -> Selection:
    real = detect()
    if not lowered_to:
        return real
    try:
        lesser = _parse(lowered_to)
    except TargetError as error:
        raise TargetError(f"LANEWISE_TARGET: {error}") from None
    refusal = f"LANEWISE_TARGET={lowered_to} can only lower the host, and this one"
    if lesser.arch != real.arch:
        raise TargetError(f"{refusal} is {real.arch}.")
    if missing := lacking(lesser, real):
        raise TargetError(f"{refusal} lacks {', '.join(sorted(missing))}.")
    return lesser._replace(enabled=table(real.arch).without_orphans(lesser.enabled & real.enabled))


def _base(name: str) -> Selection:
    if name in DEVICES:
        return Selection(DEVICES[name], name, frozenset())
    if name in PRODUCTS:
        return _parse(PRODUCTS[name])
    for arch, rows in tables():
        if name in rows.bases:
            return Selection.of(arch, name)

    known = [*DEVICES, *PRODUCTS, *(base for _, rows in tables() for base in rows.bases)]
    # "Raspberry Pi 4", "Graviton 3", "armv8.2a" and "x86_64" each have one meaning.
    for candidate in known:
        if _letters(candidate) == _letters(name.replace("v8.0", "v8").replace("v9.0", "v9")):
            return _base(candidate)
    nearest = f" Did you mean {_MEANT[name]}?" if name in _MEANT else _nearest(name, ["native", *known])
    raise TargetError(f"Unknown target {name!r}.{nearest} `lanewise target --list` shows every name.")


def _modify(selection: Selection, modifier: str) -> Selection:
    if selection.base in DEVICES:
        raise TargetError(
            f"{selection.base!r} is the device present and takes no +{modifier}. "
            "Name a version, as in sm_80+ptx70 or vulkan1.3+int8."
        )
    if not modifier:
        raise TargetError(f"A '+' after {selection.base} has no extension behind it.")
    rows = table(selection.arch)
    name = modifier.removeprefix("no")
    name = rows.extension_aliases.get(name) or OLD_EXTENSION_NAMES.get(name, name)
    if selection.arch == "aarch64" and name in WITHDRAWN_EXTENSIONS:
        return selection
    if name not in rows.extensions:
        raise TargetError(f"{selection.base} has no extension {name!r}.{_nearest(name, rows.extensions)}")
    if modifier.startswith("no"):
        return selection.remove(name)

    if selection.base < (since := rows.extensions[name].since):
        raise TargetError(f"{name} needs {since} or later, not {selection.base}.")
    if selection.arch == "nvptx":
        lowest = rows.bases[selection.base].lowest_ptx
        if int(name.removeprefix("ptx")) < int(lowest.removeprefix("ptx")):
            raise TargetError(f"{selection.base} doesn't exist in {name}: it needs {lowest} or later.")
        return selection._replace(enabled=frozenset({name}))
    return selection.add(name)


def _letters(name: str) -> str:
    return "".join(character for character in name if character not in " -_")


def _nearest(name: str, known: Iterable[str]) -> str:
    import difflib

    matches = difflib.get_close_matches(name, list(known), n=3, cutoff=0.5)
    return f" Did you mean {', '.join(matches)}?" if matches else ""
