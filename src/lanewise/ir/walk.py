"""Visiting and rewriting expressions. Shared nodes are handled once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from lanewise.ir.expr import DEEP, Computed, Const, Expr, Guard, Load, Position, Read, Scan, Tensor
from lanewise.ir.index import Atom, Axis, Index, as_index
from lanewise.ir.node import by_age
from lanewise.ir.program import Program

Change: TypeAlias = Callable[[Expr], Expr | None]


def nodes(*roots: Expr, into: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node once, parts before wholes. Only nodes that pass `into` are opened."""
    found: dict[Expr, None] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        expr, opened = pending.pop()
        if opened:
            found[expr] = None
        elif expr not in found:
            if (into is None or into(expr)) and (parts := expr.parts):
                pending.append((expr, True))
                pending += [(part, False) for part in parts[::-1]]
            else:
                found[expr] = None
    return list(found)


def loads(*roots: Expr) -> list[Load]:
    return [expr for expr in nodes(*roots) if isinstance(expr, Load)]


def reads(*exprs: Expr) -> list[Read]:
    return [part for part in nodes(*exprs) if isinstance(part, Read)]


def inner_axes(*exprs: Expr) -> set[Axis]:
    """Those that the expressions loop over themselves, in a reduction or a running sum."""
    parts = nodes(*exprs)
    return {axis for part in parts for axis in ((part.along,) if isinstance(part, Scan) else part.binds)}


def parts_of(tensor: Tensor) -> list[Expr]:
    """The nodes of its body, which are remembered."""
    if (known := getattr(tensor, "_parts", None)) is None:
        object.__setattr__(tensor, "_parts", known := nodes(tensor.body))
    return known


def all_tensors(program: Program) -> list[Tensor]:
    return tensors([*program.results, *(tensor for step in program.steps for tensor in step.tensors)])


def tensors(roots: Iterable[Tensor]) -> list[Tensor]:
    """These tensors and all that they load, producers first."""
    found = set(roots)
    pending = list(found)
    while pending:
        new = {part.tensor for part in parts_of(pending.pop()) if isinstance(part, Load)} - found
        found |= new
        pending.extend(new)
    return sorted(found, key=by_age)


def margins(guard: Guard) -> tuple[list[Index], Expr]:
    """The indices of guards in a row that fall back on the same thing, and what is left where none does."""
    indices, above = [guard.index], guard.above
    while isinstance(above, Guard) and above.below is guard.below and len(above.parts) == 2:
        indices.append(above.index)
        above = above.above
    return indices, above


def copies(root: Expr) -> dict[Expr, int]:
    """How often each node is written out, at most. Each side of a guard is a block of code of its own."""
    blocks: defaultdict[Expr, set[object]] = defaultdict(set, {root: {None}})
    for expr in reversed(nodes(root)):
        own, parts = blocks[expr], expr.parts
        if isinstance(expr, Guard):
            parts = parts[2:]
            for side in expr.below, margins(expr)[1]:
                blocks[side] |= {(expr, side, id(block)) for block in own}
        for part in parts:
            blocks[part] |= own
    return {expr: len(own) for expr, own in blocks.items()}


def rewrite(
    root: Expr,
    *,
    before: Change = lambda _: None,
    after: Change = lambda _: None,
    axes: Mapping[Axis, Index] | None = None,
) -> Expr:
    """Rebuild `root`. `before` may replace a node unopened; `after` sees it with its parts rebuilt."""
    rewriter = _Rewriter(before, after, axes or {})
    if root.depth > DEEP:
        for part in nodes(root, into=rewriter.opens):
            rewriter.on_expr(part)
    return rewriter.on_expr(root)


class _Rewriter:
    """Closures that call each other would be a cycle, and keep every node until the collector runs."""

    def __init__(self, before: Change, after: Change, moved: Mapping[Axis, Index]) -> None:
        self._before, self._after, self._moved = before, after, moved
        self._done: dict[Expr, Expr] = {}
        self._early: dict[Expr, Expr | None] = {}  # what `before` made of the deep nodes

    def on_atom(self, atom: Atom) -> Index | None:
        if isinstance(atom, Computed):
            value = self.on_expr(atom.value)
            if isinstance(value, Position):
                return value.index
            return (
                as_index(int(value.value)) if isinstance(value, Const) else Computed(value, atom.extent).index
            )
        return self._moved.get(atom) if isinstance(atom, Axis) else None

    def on_index(self, index: Index) -> Index:
        if (not self._moved or index.axes.isdisjoint(self._moved)) and (
            index.is_plain or not any(isinstance(atom, Computed) for atom in index.atoms())
        ):
            return index
        return index.replace(self.on_atom)

    def opens(self, expr: Expr) -> bool:
        if expr.depth > DEEP:
            self._early[expr] = self._before(expr)
        return expr.depth > DEEP and self._early[expr] is None

    def on_expr(self, expr: Expr) -> Expr:
        done = self._done
        if expr not in done:
            result = self._early[expr] if expr in self._early else self._before(expr)
            if result is None:
                rebuilt = expr.mapped(self.on_expr, self.on_index)
                # A guard can turn into one of its sides, which `after` has already seen.
                is_seen = rebuilt is not expr and any(done.get(part) is rebuilt for part in expr.parts)
                result = rebuilt if is_seen else self._after(rebuilt) or rebuilt
            done[expr] = result
        return done[expr]


def substitute(root: Expr, axes: Mapping[Axis, Index]) -> Expr:
    """`root` with indices in place of some of its free axes."""
    return rewrite(root, before=lambda expr: expr if expr.axes.isdisjoint(axes) else None, axes=axes)


def moved_read(read: Read, axes: Mapping[Axis, Index]) -> Read:
    moved = substitute(read, axes)
    assert isinstance(moved, Read)
    return moved


def replace(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return rewrite(root, before=replacements.get)


def move(index: Index, axes: Mapping[Axis, Index]) -> Index:
    """`substitute`, for an index that takes nothing from data."""
    return index.replace(lambda atom: axes.get(atom) if isinstance(atom, Axis) else None)


def inlined(load: Load) -> Expr:
    return substitute(load.tensor.body, dict(zip(load.tensor.axes, load.place, strict=True)))
