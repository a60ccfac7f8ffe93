"""Calls as rows of a constant table, so that the code doesn't grow with their number."""

from collections.abc import Callable
from importlib.resources import files

import numpy as np

from lanewise.emit.cpu.body import CpuBody
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import ZERO, Index, as_index


def calling_support() -> str:
    return files("lanewise.emit.cpu").joinpath("calls.ll").read_text(encoding="utf-8")


def run_calls(body: CpuBody, calls: loops.Calls, spare: str, name_of: Callable[[loops.Call], str]) -> str:
    """Gives their status. calls.ll describes the table."""
    text, places = body.text, {buffer: place for place, buffer in enumerate(body.unit.module.buffers)}
    words: dict[Buffer | Index | str, int] = {ZERO: 0}  # what only this function knows

    def word(item: Buffer | Index | str) -> int:
        return words.setdefault(item, len(words))

    def term(base: Buffer | str | None, offset: Index) -> list[int]:
        first = places[base] if isinstance(base, Buffer) and base in places else ~word(base or ZERO)
        number = dict(offset.terms).get((), 0)
        return [first, word(offset - number), number]

    table = []
    for call in calls.calls:
        is_optional = call.function is call.module.prepare
        needed = len(call.buffers) - len(call.module.packed) + 1 if is_optional else 0
        table += [1 + len(call.buffers) + len(call.sizes), 1 + len(call.buffers), needed, call.first_code]
        table += term(name_of(call), ZERO)
        for address in call.buffers:
            table += term(address.buffer, address.offset) if address else term(None, ZERO)
        for size in call.sizes:
            table += term(None, size)
    data = np.array([*table, 0], np.int64)

    known = text.slot(f"[{len(words)} x i64]")
    for item, place in words.items():
        if isinstance(item, Index):
            typed = f"i64 {body.index(item)}"
        else:
            typed = f"ptr {item if isinstance(item, str) else body.pointer(item)}"
        text.do(f"store {typed}, ptr {text.value(f'getelementptr i64, ptr {known}, i64 {place}')}")
    gathered = text.slot(f"[{max(1 + len(call.buffers) + len(call.sizes) for call in calls.calls)} x i64]")
    rows = body.pointer(Buffer("calls", as_index(data.nbytes), constant=True, data=data))
    arguments = ", ".join(f"ptr {each}" for each in (rows, "%buffers", known, gathered, "%context", spare))
    return text.value(f"call i32 @run_calls({arguments})")
