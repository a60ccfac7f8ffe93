"""Which divisions become a product and two fused multiply-adds."""

from lanewise.combine.reductions import as_integer
from lanewise.ir.expr import Expr, Guard, Op
from lanewise.ir.index import shortest
from lanewise.ir.walk import inner_axes, nodes
from lanewise.plan.machine import Machine
from lanewise.plan.sizes import nominal
from lanewise.plan.stages import Nest


def reciprocal_divisors(nest: Nest, machine: Machine) -> frozenset[Expr]:
    """Those that the lanes' loop doesn't change. Nothing is lifted out of a guard, so those in one stay."""
    target, fewest, lanes = machine.target, machine.costs.reciprocal_registers, nest.schedule.lanes
    if not (target.arch == "aarch64" or "fma" in target.features) or fewest is None or lanes is None:
        return frozenset()
    if any(loop.kind in ("horizontal", "transpose") for loop in nest.schedule.loops):
        return frozenset()
    has_masks = target.arch == "aarch64" or machine.registers.predicated  # AVX2's check costs what it saves
    checks_cheaply = has_masks and machine.costs.checks_quotients
    changing, found = {lanes.axis, *inner_axes(nest.value)}, set()
    for part in nodes(nest.value, into=lambda part: not isinstance(part, Guard)):
        match part:
            case Op("div", (dividend, divisor), dtype) if divisor.axes.isdisjoint(changing):
                is_long = nominal(lanes.axis.extent) >= fewest * shortest(machine.registers.lanes(dtype))
                if (is_long or not divisor.axes) and (checks_cheaply or as_integer(dividend)):
                    found.add(divisor)
    return frozenset(found)
