"""The memory of a list whose length changes while the kernel runs."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.errors import ShapeError, UnsupportedError
from lanewise.ir.expr import Buffer, dense_strides, op, position
from lanewise.ir.index import ZERO, Index, as_index, locals_in, product
from lanewise.ir.types import DType, float64, int64
from lanewise.trace.array import Array
from lanewise.trace.binding import bind
from lanewise.trace.checks import check_not
from lanewise.trace.flow.scalars import Kind, Scalars, element, kinds_of
from lanewise.trace.lessons import Retrace
from lanewise.trace.memory import Move, laid_out, load
from lanewise.trace.operands import broadcast_value
from lanewise.trace.recording import recording, sizes
from lanewise.trace.source import unsupported
from lanewise.trace.table import Function, call
from lanewise.trace.value import Shape, Value, fresh_axes, of_data, of_scalar

RAGGED = "ragged"
ITEM = "an item of a list whose length changes while the kernel runs"


class Length(NamedTuple):
    items: Index
    rows: tuple[Index, ...]  # for each column, how many its arrays have together
    gone: Index = ZERO  # from the front of a queue


def misfit() -> UnsupportedError:
    return unsupported(
        "A list whose length changes while the kernel runs, and whose items aren't alike,",
        "Give them one dtype, and one shape after the first axis.",
    )


class Column:
    """One part of each item. `key` names it to the next trace, which may have to make it more general."""

    def __init__(self, key: Hashable) -> None:
        self.key = key

    def _learn(self, lessons: Sequence[Hashable]) -> None:
        known = recording().lessons.columns[self.key]
        if not known.issuperset(lessons):
            known.update(lessons)
            raise Retrace
        if lessons:
            raise misfit()

    def another(self) -> Column:
        """For the same items, with memory of its own."""
        raise NotImplementedError

    def appended(self, item: Any, count: Index, rows: Index) -> tuple[list[Move], Index]:
        raise NotImplementedError

    def extended(self, items: Sequence[Any], count: Index, rows: Index) -> tuple[list[Move], Index]:
        moves: list[Move] = []
        for number, item in enumerate(items):
            recording().count_operation()
            more, rows = self.appended(item, count + number, rows)
            moves += more
        return moves, rows

    def copied(self, other: Column, count: Index, rows: Index) -> list[Move]:
        raise NotImplementedError

    def item(self, at: Index) -> Any:
        raise NotImplementedError

    def rows_before(self, at: Index) -> Index:
        return ZERO

    def stacked(self, count: Index, rows: Index, dtype: DType | None) -> Array:
        raise NotImplementedError

    def as_result(self, count: Index, rows: Index) -> tuple[Function, list[Array]]:
        raise NotImplementedError


def _pieces(rows: NDArray[Any], ends: NDArray[np.int64]) -> list[NDArray[Any]]:
    return np.split(rows, ends)[:-1]


def _of_kinds(are_python: Sequence[bool], *columns: NDArray[Any]) -> list[Any]:
    values = [
        column.tolist() if is_python else column
        for column, is_python in zip(columns, are_python, strict=False)
    ]
    return [values[tag][at] for at, tag in enumerate(columns[-1])] if len(values) > 1 else list(values[0])


def _copy(target: Buffer, source: Buffer, shape: Shape, dtype: DType) -> Move:
    size = product(shape) * dtype.itemsize
    return Move(target, size, laid_out(target, shape, dtype), load(laid_out(source, shape, dtype)))


class Numbers(Column):
    def __init__(self, key: Hashable, kinds: Sequence[Kind]) -> None:
        super().__init__(key)
        self.scalars = Scalars([*kinds, *recording().lessons.columns[key]])
        self.dtype = np.result_type(*(kind.dtype for kind in self.scalars.kinds))

    def another(self) -> Column:
        return Numbers(self.key, self.scalars.kinds)

    def _take(self, kinds: Sequence[Kind]) -> None:
        if not kinds:
            raise misfit()
        self._learn([kind for kind in kinds if kind not in self.scalars.kinds])

    def appended(self, item: Any, count: Index, rows: Index) -> tuple[list[Move], Index]:
        self._take(kinds_of(item))
        return self.scalars.moves(item, count), rows

    def extended(self, items: Sequence[Any], count: Index, rows: Index) -> tuple[list[Move], Index]:
        """Known numbers go as one array."""
        samples = {type(item): item for item in items}
        if (
            len(items) < 2
            or not samples.keys() <= {bool, int, float}
            or (int in samples and max(abs(each) for each in items if type(each) is int) >= 2**63)
        ):
            return super().extended(items, count, rows)
        own, kinds = self.scalars, {kind: kinds_of(item)[0] for kind, item in samples.items()}
        self._take(list(kinds.values()))
        tags = [own.kinds.index(kinds[type(item)]) for item in items]
        arrays = [
            [item if tag == number else 0 for item, tag in zip(items, tags, strict=True)]
            for number in range(len(own.kinds))
        ]
        shape, moves = (as_index(len(items)),), []
        for buffer, dtype, numbers in zip(own.buffers, own.dtypes, [*arrays, tags], strict=False):
            data = np.array(numbers, dtype)
            is_fill = data.tobytes() == data[:1].tobytes() * len(data)
            value = broadcast_value(of_data(data[0]), shape) if is_fill else of_data(data)
            location = laid_out(buffer, shape, dtype)
            location = replace(location, place=(location.place[0] + count * dtype.itemsize,))
            moves.append(Move(buffer, (count + len(items)) * dtype.itemsize, location, value))
        return moves, rows

    def copied(self, other: Column, count: Index, rows: Index) -> list[Move]:
        if not isinstance(other, Numbers):
            raise misfit()
        self._take(other.scalars.kinds)
        other._take(self.scalars.kinds)
        triples = zip(self.scalars.buffers, other.scalars.buffers, self.scalars.dtypes, strict=True)
        return [_copy(target, source, (count,), dtype) for target, source, dtype in triples]

    def item(self, at: Index) -> Any:
        return self.scalars.get(at)

    def as_result(self, count: Index, rows: Index) -> tuple[Function, list[Array]]:
        pairs = zip(self.scalars.buffers, self.scalars.dtypes, strict=True)
        arrays = [Array(load(laid_out(buffer, (count,), dtype))) for buffer, dtype in pairs]
        return functools.partial(_of_kinds, [kind.is_python for kind in self.scalars.kinds]), arrays

    def stacked(self, count: Index, rows: Index, dtype: DType | None) -> Array:
        own, arrays = self.scalars, self.as_result(count, rows)[1]
        common = self.dtype
        tests = [arrays[-1] == tag for tag in range(len(own.kinds))] if len(own.kinds) > 1 else []
        if dtype is None:
            self._require_type(common, count, tests)
        dtype = common if dtype is None else dtype
        result: Array = arrays[0].astype(dtype)
        for test, array in zip(tests[1:], arrays[1:], strict=False):
            result = call(np.where, test, array.astype(dtype), result)
        return result

    def _require_type(self, common: DType, count: Index, tests: Sequence[Array]) -> None:
        """NumPy takes the type from the items that are there, and float64 if there are none."""
        problem = "An array of a list that is empty, or that lacks its widest type, can't be compiled."
        problem += " Pass dtype=."
        if not tests and common != float64:
            sizes().require(count - 1, ">=", problem, UnsupportedError)
        widest = [test for test, kind in zip(tests, self.scalars.kinds, strict=False) if kind.dtype == common]
        for test in [functools.reduce(operator.or_, widest)] if widest else tests:
            lacks = ~test.any().value.at(())
            check_not(
                lacks & (position(count) > 0) if common == float64 else lacks, problem, UnsupportedError
            )


class Arrays(Column):
    """If it is ragged, their first axes may differ, and `ends` has where each stops."""

    def __init__(self, key: Hashable, sample: Array, first_local: int) -> None:
        super().__init__(key)
        varies = [any(local.number >= first_local for local in locals_in(size)) for size in sample.extents]
        if any(varies[1:]):
            raise misfit()
        self.is_ragged = any(varies) or RAGGED in recording().lessons.columns[key]
        self.dtype, self.shape = sample.dtype, sample.extents[self.is_ragged :]
        self.buffer, self.ends = Buffer("list"), Buffer("ends")

    def another(self) -> Column:
        other = copy.copy(self)
        other.buffer, other.ends = Buffer("list"), Buffer("ends")
        return other

    def _take(self, dtype: DType, shape: Shape, *, is_ragged: bool = False) -> None:
        """`shape` lacks the first axis if that `is_ragged`."""
        ndim = len(self.shape) + self.is_ragged
        if dtype != self.dtype or len(shape) + is_ragged != ndim:
            raise misfit()
        if not self.is_ragged and ndim and (is_ragged or not sizes().proved(shape[0] - self.shape[0], "==")):
            self._learn([RAGGED])
        for own, other in zip(reversed(self.shape), reversed(shape), strict=False):
            sizes().require(own - other, "==", str(misfit()).partition("\n")[0], UnsupportedError)

    def _located(self, first: Index, leading: Shape) -> Value:
        axes = fresh_axes((*leading, *self.shape))
        strides = dense_strides([axis.extent for axis in axes], self.dtype.itemsize)
        offset = first * product(self.shape) * self.dtype.itemsize
        offset += sum((axis.index * stride for axis, stride in zip(axes, strides, strict=True)), ZERO)
        return Value(self.buffer, axes, (offset,), self.dtype, raw=True)

    def appended(self, item: Any, count: Index, rows: Index) -> tuple[list[Move], Index]:
        if not isinstance(item, Array):
            raise misfit()
        self._take(item.dtype, item.extents)
        size = product(self.shape) * self.dtype.itemsize
        if not self.is_ragged:
            return [Move(self.buffer, (count + 1) * size, self._located(count, ()), item.value)], rows
        end = rows + item.extents[0]
        return [
            Move(self.buffer, end * size, self._located(rows, item.extents[:1]), item.value),
            Move(self.ends, (count + 1) * 8, element(self.ends, count, int64), of_scalar(position(end))),
        ], end

    def copied(self, other: Column, count: Index, rows: Index) -> list[Move]:
        if not isinstance(other, Arrays):
            raise misfit()
        self._take(other.dtype, other.shape, is_ragged=other.is_ragged)
        other._take(self.dtype, self.shape, is_ragged=self.is_ragged)
        elements = _copy(
            self.buffer, other.buffer, (rows if self.is_ragged else count, *self.shape), self.dtype
        )
        return [elements, *[_copy(self.ends, other.ends, (count,), int64)] * self.is_ragged]

    def rows_before(self, at: Index) -> Index:
        if not self.is_ragged or at == 0:
            return ZERO
        previous = bind(op("max", position(at - 1), 0), 0, None)
        end = load(element(self.ends, previous, int64)).at(())
        return bind(end * (position(at) > 0).cast(int64), 0, None)

    def item(self, at: Index) -> Any:
        if not self.is_ragged:
            return Array(load(self._located(at, ())), frozen=ITEM)
        first = self.rows_before(at)
        length = bind(load(element(self.ends, at, int64)).at(()) - position(first), 0, None)
        return Array(load(self._located(first, (length,))), frozen=ITEM)

    def as_result(self, count: Index, rows: Index) -> tuple[Function, list[Array]]:
        if not self.is_ragged:
            return list, [self.stacked(count, rows, None)]
        return _pieces, [self.joined(count, rows), Array(load(laid_out(self.ends, (count,), int64)))]

    def joined(self, count: Index, rows: Index) -> Array:
        """Along their first axis."""
        whole = Array(load(self._located(ZERO, (rows if self.is_ragged else count,))))
        if self.is_ragged:
            return whole
        joined: Array = whole.reshape(whole.shape[0] * whole.shape[1], *whole.shape[2:])
        return joined

    def stacked(self, count: Index, rows: Index, dtype: DType | None) -> Array:
        if not self.is_ragged:
            whole = Array(load(self._located(ZERO, (count,))))
        else:
            each = bind(load(element(self.ends, ZERO, int64)).at(()), 0, None)
            ends = Array(load(laid_out(self.ends, (count,), int64)))
            expected = (call(np.arange, ends.shape[0]) + 1) * Array(of_scalar(position(each)))
            check_not(
                (ends != expected).any().value.at(()), "The arrays of this list differ in shape.", ShapeError
            )
            whole = Array(load(self._located(ZERO, (count, each))))
        return whole if dtype is None else whole.astype(dtype)
