"""A contraction whose rows each pick a slice of a stack, as tokens do their experts."""

from lanewise.ir import loops
from lanewise.ir.index import WORKERS, ZERO, Axis, Index, ceil_div, greatest, least, product
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.types import int64
from lanewise.ir.walk import substitute
from lanewise.lower.cpu.contraction import lower_block, named
from lanewise.lower.cpu.nests import Cpu
from lanewise.plan.stages import Contraction, Routing


def lower_routed(cpu: Cpu, stage: Contraction, routing: Routing) -> None:
    """A unit of work is all the rows of one slice, by a span of panels."""
    build, at_once = cpu.builder, max(form.panels_at_once for form in stage.forms)
    panels = ceil_div(stage.width, stage.lane.extent)
    groups, tasks = ceil_div(panels, at_once), stage.tasks.count
    turn = Axis("turn", least(stage.height, routing.slice.extent))
    others = product(axis.extent for axis in (*stage.batch, turn))
    # One slice may have all the rows, so each has a span for every worker.
    span = Axis("span", least(greatest(ceil_div(tasks, others), least(tasks, WORKERS.index)), groups))
    most_tasks = (tasks - 1) * others * span.extent + 1
    for _ in build.share((*stage.batch, turn, span), most_tasks, stage.private):
        count = _list_rows(cpu, stage, routing, turn.index)
        start, stop = (number * groups // span.extent * at_once for number in (span.index, span.index + 1))
        stop = named(cpu, "stop", least(stop, panels), stage.panel.extent)
        for _ in build.loop(stage.first_row, 0, count, stage.blocking.rows):
            rows = least(count - stage.first_row.index, stage.blocking.rows)
            lower_block(cpu, stage, named(cpu, "rows", rows, stage.slot.extent), start, stop)


def _list_rows(cpu: Cpu, stage: Contraction, routing: Routing, turn: Index) -> Index:
    """Sets the slice, and counts its rows. With fewer rows than slices, a slice's turn is its first row's."""
    build, row, value = cpu.builder, routing.row, cpu.legal(routing.picked)

    def picked(at: Index) -> Value:
        return cpu.scope().value(substitute(value, {row: at}))

    is_sparse = build.apply("lt", build.index(stage.height), build.index(routing.slice.extent))
    wanted = build.apply("select", is_sparse, picked(turn), build.index(turn))
    count = build.variable(build.index(0))
    for _ in build.loop(row, 0, stage.height):
        offset = build.apply("mul", build.get(count), build.index(int64.itemsize))
        build.add(loops.Store(Address(routing.listed, ZERO, offset), build.index(row.index)))
        is_wanted = build.cast(build.apply("eq", picked(row.index), wanted), int64)
        build.set(count, build.apply("add", build.get(count), is_wanted))
    is_later = build.apply("ne", build.fetch(Type(int64), Address(routing.listed, ZERO)), build.index(turn))
    own = build.apply("select", build.apply("and", is_sparse, is_later), build.index(0), build.get(count))
    build.add(loops.Locate(routing.slice, wanted))
    build.add(loops.Locate(rows := Axis("listed", stage.height + 1), own))
    return rows.index
