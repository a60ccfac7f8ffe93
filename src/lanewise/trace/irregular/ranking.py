"""Orders along the last axis, all made of one primitive that sorts integers.

A key and its position share a word, so that the order is stable.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.errors import UnsupportedError
from lanewise.ir.expr import SORTED_BLOCK, Computed, Expr, Reorder, Tensor, const, guard, position, reduce
from lanewise.ir.index import Axis, Index, as_index, at_least, interval, least, round_up
from lanewise.ir.types import DType, bits, int32, int64, limits
from lanewise.trace.recording import recording, sizes
from lanewise.trace.source import unsupported, user_line
from lanewise.trace.value import Place, Shape, Value, compute, fresh_axes, place_of

LONGEST_RANKED = 2**31
SHORTEST_GROUP, LONGEST_GROUP = 8, 256
USUAL_LENGTH = 1 << 14

Row = Callable[[Place], Expr]


def sorted_rows(shape: Shape, element: Row) -> Row:
    """Of signed integers."""
    if not recording().lessons.branches:
        raise unsupported("For a GPU, a sort", "Return its operand, and sort that outside the kernel.")
    *outer, length = shape
    longest = interval(length)[1]
    padded = round_up(length, SORTED_BLOCK)
    if longest <= SORTED_BLOCK:
        padded = as_index(max(1 << int(longest - 1).bit_length(), 4))
    axes = fresh_axes((*outer, padded))
    inside = element(place_of(axes))
    kind = int64 if inside.dtype == int64 else int32
    body = guard(axes[-1].index - length, inside.cast(kind), const(limits(kind)[1], kind))
    rows = Tensor("sort", axes, Reorder(axes[-1], body, kind, "sort"), str(user_line()))
    return lambda place: rows.at(place).cast(inside.dtype)


def look_up(rows: Value, place: Place, at: Expr) -> Expr:
    """In the row of `place`. `at` is sure to be inside it."""
    return rows.at((*place[:-1], Computed(at.cast(int64), rows.shape[-1]).index))


def _by_words(shape: Shape, key: Row, label: Row, kind: DType, labels: Index) -> Value:
    """The labels in order of keys, and then of their own. Keys have up to 32 bits."""
    word = int32 if bits(kind) < 32 and at_least(1 << 32 - bits(kind), labels) else int64
    shift = 32 if word == int64 else 32 - bits(kind)
    words = sorted_rows(shape, lambda at: key(at).cast(word) << shift | label(at).cast(word))
    return compute("argsort", shape, lambda at: (words(at) & (1 << min(shift, 31)) - 1).cast(int64))


def ranked(keys: Value, among: Value | None = None) -> Value:
    """Positions in each row, by rising key and then position: all of them, or those `among` has."""
    shape, length = (among or keys).shape, keys.shape[-1]
    if not sizes().within(length, LONGEST_RANKED):
        problem = "The order of more than 2**31 elements can't be compiled."
        sizes().require(LONGEST_RANKED - length, ">=", problem, UnsupportedError)

    def own(place: Place) -> Expr:
        return position(place[-1])

    def key(place: Place) -> Expr:
        return look_up(keys, place, among.at(place)) if among else keys.at(place)

    label = among.at if among else own
    if keys.dtype != int64:
        return _by_words(shape, key, label, keys.dtype, length)
    first = _by_words(shape, lambda at: key(at).cast(int32) ^ limits(int32)[0], label, int32, length)
    second = _by_words(shape, lambda at: look_up(keys, at, first.at(at)) >> 32, own, int32, length)
    return compute("argsort", shape, lambda at: look_up(first, at, second.at(at)))


def at_one_end(keys: Value, count: int, *, is_last: bool) -> Value:
    """The first or last entries of `ranked(keys)`, `count` of them if there are so many, and some more.

    They lie in the `count` groups of neighbours whose own extremes are best, or in the odd group at the end.
    """
    *outer, length = keys.shape
    usual = sizes().hint(length) or USUAL_LENGTH
    width = min(max(1 << (usual // count).bit_length() // 2, SHORTEST_GROUP), LONGEST_GROUP)
    groups, within = length // width, Axis("r", as_index(width))
    extremes = compute(
        "extremes",
        (*outer, groups),
        lambda at: reduce(
            "max" if is_last else "min", [within], keys.at((*at[:-1], at[-1] * width + within.index))
        ),
    )
    best, taken = ranked(extremes), least(groups, count)
    skipped = groups - taken if is_last else 0

    def candidate(place: Place) -> Expr:
        *row, at = place
        grouped = best.at((*row, skipped + at // width)) * width + position(at % width)
        return guard(at - taken * width, grouped, position(at + (groups - taken) * width))

    return ranked(keys, compute("candidates", (*outer, length - (groups - taken) * width), candidate))
