"""Constants that several contractions pack alike, as an unrolled loop's do, are packed once."""

from collections.abc import Hashable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from lanewise.ir.expr import Buffer, Expr, Read
from lanewise.ir.printer import Printer
from lanewise.ir.walk import reads, rewrite
from lanewise.plan.printer import format_stage
from lanewise.plan.stages import Contraction, FusionGroup, LoopNest, Stage, expressions_of


def without_copies(stages: Sequence[Stage]) -> list[Stage]:
    firsts: dict[Hashable, Buffer] = {}
    moved: dict[Buffer, Buffer] = {}
    kept: list[Stage] = []
    for stage in stages:
        if isinstance(stage, LoopNest) and stage.purpose == "pack":
            panels = [nest.destination.buffer for nest in stage.nests if nest.destination.buffer.constant]
            if panels and (first := firsts.setdefault(_recipe(stage, panels[0]), panels[0])) is not panels[0]:
                moved[panels[0]] = first
                continue
        kept.append(
            _reading(stage, moved) if moved and isinstance(stage, Contraction | FusionGroup) else stage
        )
    return kept


def _recipe(pack: LoopNest, panels: Buffer) -> Hashable:
    touched = dict.fromkeys(read.buffer for read in reads(*expressions_of(pack)))
    sources = tuple(buffer for buffer in touched if buffer is not panels and buffer not in pack.private)
    return format_stage(Printer(), pack), panels.size, sources


def _reading(part: Any, moved: dict[Buffer, Buffer]) -> Any:
    """A stage, or anything in one, with other buffers."""

    def move(expr: Expr) -> Expr | None:
        if isinstance(expr, Read) and expr.buffer in moved:
            return Read(moved[expr.buffer], expr.offset, expr.dtype)
        return None

    if isinstance(part, Expr):
        return rewrite(part, after=move)
    if isinstance(part, tuple):
        return tuple(_reading(each, moved) for each in part)
    if is_dataclass(part) and not isinstance(part, type) and type(part).__module__ == LoopNest.__module__:
        changed = {each.name: _reading(getattr(part, each.name), moved) for each in fields(part)}
        return replace(part, **changed)
    return part
