"""Loading a kernel's code. A long module's tasks are shared out, so that several cores generate it."""

import base64
import json
import re
import zlib
from collections.abc import Sequence

from lanewise.cache import remembered
from lanewise.runtime.code import Code
from lanewise.runtime.cpu.cores import usable_cores
from lanewise.runtime.llvm import Library, object_codes
from lanewise.targets import llvm_machine

LEAST_LINES = 8_000  # of a share, which then takes longer than starting its process
MOST_SHARES = 8  # each process takes over 100 MB

TASK = re.compile(r"define internal void @(\w+)\(ptr %closure, i64 %task, i64 %worker\)")
CONSTANT = re.compile(r"@(\w+) = private constant ")
GLOBAL = re.compile(r"@(?!llvm\.)(\w+)")


def loaded(code: Code) -> Library:
    if (most := min(code.ir.count("\n") // LEAST_LINES, MOST_SHARES)) < 2:
        return Library(code.binary, code.entry_points)
    machine = llvm_machine(code.target)

    def generated() -> bytes:
        modules, exports = zip(*shared_out(code, min(most, usable_cores())), strict=True)
        objects = [base64.b64encode(each).decode() for each in object_codes(modules, machine)]
        return zlib.compress(json.dumps([*zip(objects, exports, strict=True)]).encode(), 1)

    main, *others = json.loads(zlib.decompress(remembered(["shares", code.ir, *machine], generated)))
    needs = [Library(base64.b64decode(binary), exports) for binary, exports in others]
    return Library(base64.b64decode(main[0]), main[1], needs=needs)


def shared_out(code: Code, count: int) -> list[tuple[str, Sequence[str]]]:
    """Modules of like lengths, each with what it exports. The first calls the others, which call nothing."""
    pieces = code.ir.split("\n\n")
    constants = {found[1]: piece for piece in pieces if (found := CONSTANT.match(piece))}
    tasks = {
        piece: found[1]
        for piece in pieces
        if (found := TASK.match(piece)) and set(GLOBAL.findall(piece, found.end())) <= constants.keys()
    }
    shares: list[list[str]] = [[] for _ in range(count)]
    for task in sorted(tasks, key=len, reverse=True):  # the rest has few loops, and takes little time
        min(reversed(shares), key=lambda share: sum(map(len, share))).append(task)
    shares[0] += [piece for piece in pieces if piece not in tasks]

    modules: list[tuple[str, Sequence[str]]] = []
    for share in filter(None, shares[1:]):
        named = {name for task in share for name in GLOBAL.findall(task)}
        own = [text for name, text in constants.items() if name in named]
        own += [task.replace("define internal", "define", 1) for task in share]
        modules.append(("\n\n".join(own), [tasks[task] for task in share]))
        shares[0] += [f"declare dllimport void @{tasks[task]}(ptr, i64, i64) nounwind" for task in share]
    return [("\n\n".join(shares[0]), code.entry_points), *modules]
