"""Computing once a reduction that a kernel asks for twice, as `x.mean()` beside `x.var()` does."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache

from lanewise.combine.rules import roots, with_tensors
from lanewise.ir.expr import Expr, Load, Reduce, Tensor
from lanewise.ir.index import Axis, Index
from lanewise.ir.program import Program
from lanewise.ir.steps import Check
from lanewise.ir.walk import nodes, rewrite, substitute, tensors


def merge_duplicates(program: Program) -> Program:
    required = roots(program)
    renewed: dict[Tensor, Tensor] = {}
    first: dict[Hashable, Tensor] = {}

    @cache
    def standard(number: int, extent: Index) -> Axis:
        return Axis(f"a{number}", extent)

    def meaning(tensor: Tensor) -> Hashable:
        """Equal for tensors that differ only in which axes they have chosen to run over."""
        sums = [part for part in nodes(tensor.body) if part.binds]
        if len(sums) != 1 or not isinstance(only := sums[0], Reduce):
            return tensor
        axes = {axis: standard(at, axis.extent) for at, axis in enumerate((*tensor.axes, *only.over))}
        moves = {axis: renamed.index for axis, renamed in axes.items()}
        alike = Reduce(
            only.operation, tuple(map(axes.__getitem__, only.over)), substitute(only.body, moves), only.dtype
        )
        return tensor.shape, rewrite(
            tensor.body, before=lambda part: alike if part is only else None, axes=moves
        )

    def repoint(expr: Expr) -> Expr | None:
        return renewed[expr.tensor].at(expr.place) if isinstance(expr, Load) else None

    for tensor in tensors(required):
        new = replace(tensor, body=rewrite(tensor.body, after=repoint))
        renewed[tensor] = new if tensor in required else first.setdefault(meaning(new), new)
    program = with_tensors(program, renewed)
    checks: dict[Hashable, Check] = {}  # of two alike, the second can never fail
    for check in program.checks:
        checks.setdefault(meaning(check.failed), check)
    return replace(program, steps=tuple(checks.values()))
