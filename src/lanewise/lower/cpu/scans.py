"""A scan whose own axis fills the lanes: a register's prefixes in log steps, and then the total so far."""

from collections.abc import Sequence

from lanewise.ir.expr import Expr, Read, Scan
from lanewise.ir.index import shortest
from lanewise.ir.loops import Type
from lanewise.ir.ops import scan_start
from lanewise.isa import Registers
from lanewise.lower.lanes import sweep
from lanewise.lower.values import Scope
from lanewise.plan.schedule import Loop


def scan_in_lanes(
    scope: Scope, registers: Registers, loop: Loop, destinations: Sequence[Read], values: Sequence[Expr]
) -> None:
    build, count, scans = scope.builder, shortest(loop.factor), [v for v in values if isinstance(v, Scan)]
    operation, dtype = scans[0].operation, scans[0].dtype
    nothing = build.literal(scan_start(operation, dtype), Type(dtype, loop.factor))
    totals = [build.variable(nothing) for _ in scans]
    for lanes in sweep(build, registers, loop):
        (inner := scope.inner(lanes)).compute(*(each.body for each in scans))
        for destination, each, total in zip(destinations, scans, totals, strict=True):
            prefixes = inner.vector(each.body)
            for step in (1 << bit for bit in range(count.bit_length() - 1)):
                earlier = build.shuffle([nothing, prefixes], range(count - step, 2 * count - step))
                prefixes = build.apply(operation, prefixes, earlier)
            inner.store(destination, build.apply(operation, build.get(total), prefixes))
            last = build.shuffle([prefixes], [count - 1] * count)
            build.set(total, build.apply(operation, build.get(total), last))
