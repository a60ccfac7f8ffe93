"""A convolution that is written as a sum of products, one for each tap, as one deeper product."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, reduce
from itertools import takewhile
from operator import add

from lanewise.combine.magnitudes import stays_in_range
from lanewise.combine.reductions import has_reduction, plain_sum
from lanewise.costs.cpu import USUAL
from lanewise.ir.expr import Const, Expr, Op, PartialReduce, const, flat, guard
from lanewise.ir.index import Axis, as_index
from lanewise.ir.types import is_float
from lanewise.ir.walk import reads, rewrite, substitute


def join_taps(value: Expr, is_contraction: Callable[[Expr], bool]) -> Expr:
    joined = cache(_joined)  # a sum that is used twice stays one

    def again(terms: Sequence[Expr]) -> list[Expr]:
        return [rewrite(term, before=join) for term in terms]

    @cache
    def join(expr: Expr) -> Expr | None:
        if not isinstance(expr, Op):
            return expr
        if expr.name != "add" or not has_reduction(expr):
            return None
        if is_float(expr.dtype):
            taps, rest = _leading(_terms(expr))
            is_joined = taps and is_contraction(total := _in_order(joined(taps)))
            return reduce(add, again(rest), total) if is_joined else None
        alike: defaultdict[Hashable, list[Expr]] = defaultdict(list)
        for term in _terms(expr):
            alike[_kind(term)].append(term)
        most = max(alike.values(), key=len)
        products = tuple(tap for tap in most if isinstance(tap, PartialReduce))
        if len(products) < USUAL.fewest_taps:
            return None
        others = [term for group in alike.values() if group is not most for term in group]
        return reduce(add, again(others), joined(products))

    return rewrite(value, before=join)


def _leading(terms: list[Expr]) -> tuple[tuple[PartialReduce, ...], list[Expr]]:
    """The taps that a sum of floats starts with, if they are enough, and the terms that follow."""
    terms = [term for term in terms if not (isinstance(term, Const) and term.value == 0)]  # no sum is -0.0
    first = int(not has_reduction(*terms[:1]))  # after a bias
    leading = takewhile(lambda term: _kind(term) == _kind(terms[first]), terms[first:])
    taps = [term for term in leading if isinstance(term, PartialReduce)]
    if len(taps) < USUAL.fewest_taps:
        return (), terms
    taps = _with_bias(terms[0], taps) if first else taps
    return tuple(taps), terms[len(taps) :]


def _in_order(deep: PartialReduce) -> Expr:
    """Floats are added where they were. So each tap is a block, and a contraction adds those in order."""
    if stays_in_range(deep.parts, deep.over, deep.dtype):
        return deep
    return plain_sum(deep.over[:1], PartialReduce(deep.over[1:], deep.a, deep.b, deep.dtype), deep.dtype)


def _with_bias(bias: Expr, taps: list[PartialReduce]) -> list[PartialReduce]:
    """After one more, whose only term is the bias. There are none if the bias varies along both sides."""
    over, dtype, sides = taps[0].over, taps[0].dtype, taps[0].parts
    alone, one = guard(flat(over) - 1, bias, const(0, dtype)), const(1, dtype)
    for own, pair in zip(sides, [(alone, one), (one, alone)], strict=True):
        if bias.axes <= own.axes and all(side.dtype == dtype for side in sides):
            return [PartialReduce(over, *pair, dtype), *taps]
    return []


def _terms(expr: Expr, depth: int = 64) -> list[Expr]:
    """Only the left side is opened, as a loop's running total is."""
    is_sum = depth and isinstance(expr, Op) and expr.name == "add"
    return [*_terms(expr.parts[0], depth - 1), expr.parts[1]] if is_sum else [expr]


def _kind(term: Expr) -> Hashable:
    """Equal for matrix products whose sides read the same arrays along the same axes."""
    if not isinstance(term, PartialReduce) or has_reduction(*term.parts):
        return term
    free = [side.axes - set(term.over) for side in term.parts]
    if free[0] <= free[1] or free[1] <= free[0]:
        return term
    arrays = (frozenset(read.buffer for read in reads(side)) for side in term.parts)
    return *(axis.extent for axis in term.over), *free, *arrays


def _joined(taps: Sequence[PartialReduce]) -> PartialReduce:
    first, tap = taps[0], Axis("tap", as_index(len(taps)))

    def picked(side: int, start: int, stop: int) -> Expr:
        if stop - start == 1:
            shared = {old: new.index for old, new in zip(taps[start].over, first.over, strict=True)}
            own = substitute(taps[start].parts[side], shared)
            return own if len({each.parts[side].dtype for each in taps}) == 1 else own.cast(first.dtype)
        middle = (start + stop) // 2
        return guard(tap.index - middle, picked(side, start, middle), picked(side, middle, stop))

    return PartialReduce((tap, *first.over), picked(0, 0, len(taps)), picked(1, 0, len(taps)), first.dtype)
