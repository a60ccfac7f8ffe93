"""Evaluating an expression in the lanes of the current loop."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce

from lanewise.combine import simplify
from lanewise.frozen import frozen
from lanewise.ir import loops
from lanewise.ir.expr import Computed, Const, Expr, Guard, Op, Position, Read, Scan
from lanewise.ir.index import ONE, ZERO, Atom, Axis, Index, Least, Quotient, at_least
from lanewise.ir.loops import Address, Type, Value
from lanewise.ir.ops import scan_start
from lanewise.ir.types import boolean, int64
from lanewise.ir.walk import inner_axes, margins, move, nodes
from lanewise.isa.shuffles import lane_offsets
from lanewise.isa.tables import Permute, Table, table_of
from lanewise.lower.builder import Builder
from lanewise.lower.lanes import Lanes
from lanewise.lower.quotients import quotient, quotient_in_floats
from lanewise.plan.cpu.lane_dots import LaneDot


def _is_lazy(expr: Expr) -> bool:
    return isinstance(expr, Guard) or (isinstance(expr, Op) and expr.name == "rarely")


@frozen
class Scope:
    """What is already computed in this block and round it. What doesn't vary by lane stays a scalar."""

    builder: Builder
    reduce: Callable[[Scope, Sequence[Expr]], list[Value]]  # lowers reductions that may share loops
    lanes: Lanes
    known: ChainMap[Expr, Value]
    permutes: tuple[Permute, ...] = ()
    is_cpu: bool = False

    def inner(self, lanes: Lanes | None = None) -> Scope:
        return replace(self, lanes=lanes or self.lanes, known=self.known.new_child())

    def count(self, axes: frozenset[Axis]) -> Index:
        return self.lanes.count if self.lanes.axis in axes else ONE

    def value(self, expr: Expr) -> Value:
        self.compute(expr)
        return self.known[expr]

    def vector(self, expr: Expr) -> Value:
        return self.builder.splat(self.value(expr), self.lanes.count)

    def compute(self, *exprs: Expr) -> None:
        needed = nodes(*exprs, into=lambda part: not (part in self.known or part.binds or _is_lazy(part)))
        reductions = [part for part in needed if part.binds and part not in self.known]
        if reductions:
            self.known.update(zip(reductions, self.reduce(self, reductions), strict=True))
        self._unzip([part for part in needed if isinstance(part, Read) and part not in self.known])
        for part in needed:
            if part not in self.known:
                self.known[part] = self._compute(part)

    def _unzip(self, reads: Sequence[Read]) -> None:
        """Both members of pairs, such as a complex number's parts, come from the same two whole vectors."""
        build, axis, count = self.builder, self.lanes.axis, self.lanes.count
        if axis is None or count == 1 or self.lanes.mask is not None:
            return
        for first in reads:
            size, buffer = first.dtype.itemsize, first.buffer
            if size < 4 or first.parts or first in self.known or first.offset.stride(axis) != 2 * size:
                continue
            if (second := Read(buffer, first.offset + size, first.dtype)) in reads:
                starts = (first.offset + (self.lanes.shift * 2 + count * half) * size for half in (0, 1))
                low, high = (build.fetch(Type(first.dtype, count), Address(buffer, at)) for at in starts)
                self.known.update({first: build.unzip(low, high, 0), second: build.unzip(low, high, 1)})

    def lift(self, exprs: Iterable[Expr], varying: Iterable[Axis]) -> None:
        """Compute now the largest parts that the loops over `varying` don't change."""
        exprs = list(exprs)
        changing = {*varying, *inner_axes(*exprs)}

        def opens(part: Expr) -> bool:
            entered = all(at_least(axis.extent, 1) for axis in part.binds)
            is_settled = part in self.known or part.axes.isdisjoint(changing)
            return entered and not (isinstance(part, Guard) or is_settled)

        self.compute(*(part for part in nodes(*exprs, into=opens) if part.axes.isdisjoint(changing)))

    def store(self, destination: Read, value: Value) -> None:
        spread = self.builder.splat(value, self.count(destination.axes))
        mask = None if spread.type.is_scalar else self.lanes.mask
        self.builder.add(loops.Store(self.address(destination), spread, mask))

    def address(self, read: Read) -> Address:
        axis = self.lanes.axis
        plain, from_data = _split(read.offset, lambda atom: isinstance(atom, Computed))
        if axis is None or axis not in read.axes:
            return Address(read.buffer, plain, self._extra(from_data))
        if axis not in from_data.axes and plain.stride(axis) == read.dtype.itemsize:
            return Address(
                read.buffer, plain + self.lanes.shift * read.dtype.itemsize, self._extra(from_data)
            )
        shared, own = _split(read.offset, lambda atom: isinstance(atom, Computed) or axis in atom.axes)
        step, count = own.stride(axis), self.lanes.count.value
        known = lane_offsets(own, axis, count) if count and from_data == 0 and self.is_cpu else None
        if from_data != 0 or (step is None and not known):
            return Address(read.buffer, shared, self.index(own))
        if step is None:  # the lanes are the whole axis
            start = move(own, {axis: ZERO})
            return Address(read.buffer, shared + start, self.index(own - start), known)
        apart = self.builder.apply(
            "mul", self.builder.iota(Type(int64, self.lanes.count)), self.builder.index(step)
        )
        return Address(read.buffer, move(read.offset, {axis: axis.index + self.lanes.shift}), apart, known)

    def _extra(self, index: Index) -> Value | None:
        return None if index == 0 else self.index(index)

    def index(self, index: Index) -> Value:
        shared, own = _split(index, lambda atom: isinstance(atom, Computed) or self.lanes.axis in atom.axes)
        result = self.builder.index(shared)
        for atoms, factor in own.terms:
            values = [self.builder.index(factor), *map(self._atom, atoms)]
            term = reduce(lambda a, b: self.builder.apply("mul", a, b), values)
            result = self.builder.apply("add", result, term)
        return result

    def _atom(self, atom: Atom) -> Value:
        build = self.builder
        match atom:
            case Computed(value):
                return self.value(value)
            case Least(left, right):
                return build.apply("min", self.index(left), self.index(right))
            case Quotient(dividend, divisor):
                top, bottom = self.index(dividend), build.apply("max", self.index(divisor), build.index(1))
                by_size = divisor.value is None and bottom.type.is_scalar and not top.type.is_scalar
                if by_size and self.is_cpu:
                    if (key := Position(atom.index)) not in self.known:
                        self.known[key] = quotient_in_floats(build, top, bottom)
                    return self.known[key]
                return quotient(build, top, bottom, may_be_negative=not at_least(dividend, 0))
        if atom is not self.lanes.axis:
            return build.index(atom.index)
        return build.apply(
            "add", build.index(atom.index + self.lanes.shift), build.iota(Type(int64, self.lanes.count))
        )

    def _compute(self, expr: Expr) -> Value:
        build = self.builder
        match expr:
            case Const(number, dtype):
                return build.literal(number, Type(dtype))
            case Position(index):
                return self.index(index)
            case Read() if table := self._table(expr):
                first, indices = self.address(table.first), self.vector(simplify(table.index))
                found = Value(Type(expr.dtype, indices.type.lanes))
                build.add(loops.Lookup(found, first, table.entries, indices))
                return found
            case Read():
                kind = Type(expr.dtype, self.count(expr.axes))
                return build.fetch(kind, self.address(expr), None if kind.is_scalar else self.lanes.mask)
            case Guard():
                return self._guard(expr)
            case Op("rarely", (condition, rare, usual)):
                return self._rarely(self.value(condition), rare, usual)
            case Op(name, operands, dtype):
                return build.apply(name, *(self.known[operand] for operand in operands), dtype=dtype)
            case LaneDot():
                return self._lane_dot(expr)
        raise AssertionError(f"{type(expr).__name__} isn't a value at the loop level")

    def _table(self, read: Read) -> Table | None:
        is_vector = read.parts and self.count(read.axes) != 1
        return table_of(read, self.lanes.axis, self.permutes) if is_vector else None

    def _lane_dot(self, dot: LaneDot) -> Value:
        build, row, count = self.builder, dot.instruction, self.count(dot.axes)
        total, *words = (
            build.splat(self.known[part], row.lanes if count == 1 else count) for part in dot.parts
        )
        sums = build.accumulate(row, total, *map(build.bitcast, words, row.operands))
        return build.extract(sums, 0) if count == 1 else sums

    def _rarely(self, condition: Value, rare: Expr, usual: Expr) -> Value:
        build = self.builder
        lanes = self.count(rare.axes | usual.axes) if condition.type.is_scalar else condition.type.lanes
        default = self.value(usual)
        result = build.variable(build.splat(default, lanes))
        with build.inside(build.branch(build.horizontal("max", condition)).then):
            build.set(result, build.apply("select", condition, self.inner().value(rare), default))
        return build.get(result)

    def _guard(self, guard: Guard) -> Value:
        build = self.builder
        # Nested guards can skip a vector's work with a scalar test, but each repeats what they fall back on.
        is_nested = any(isinstance(part, Guard) for part in nodes(guard.below))
        indices, above = margins(guard) if is_nested else ([guard.index], guard.above)
        tests = (build.apply("lt", self.index(index), build.index(0)) for index in indices)
        negative = reduce(lambda a, b: build.apply("or", a, b), tests)
        result = build.variable(build.literal(0, Type(guard.dtype, self.count(guard.axes))))
        if negative.type.is_scalar:
            for block, side in zip(build.branch(negative).blocks, (guard.below, above), strict=True):
                with build.inside(block):
                    build.set(result, self.inner().value(side))
            return build.get(result)
        other = build.apply("xor", negative, build.literal(1, Type(boolean)))
        for taken, side in (negative, guard.below), (other, above):
            mask = taken if self.lanes.mask is None else build.apply("and", taken, self.lanes.mask)
            with build.inside(build.branch(build.horizontal("max", mask)).then):
                value = self.inner(replace(self.lanes, mask=mask)).value(side)
                build.set(result, build.apply("select", mask, value, build.get(result)))
        return build.get(result)


def assign(scope: Scope, destinations: Sequence[Read], values: Sequence[Expr]) -> None:
    """All are computed before any is stored. If one is a scan, all are."""
    build, scans = scope.builder, [value for value in values if isinstance(value, Scan)]
    if not scans:
        scope.compute(*values)
        for destination, value in zip(destinations, values, strict=True):
            scope.store(destination, scope.value(value))
        return
    first = scans[0]
    nothing = scan_start(first.operation, first.dtype)
    totals = [
        build.variable(build.literal(nothing, Type(each.dtype, scope.count(each.axes)))) for each in scans
    ]
    for _ in build.loop(first.along, 0, first.along.extent):
        (inner := scope.inner()).compute(*(each.body for each in scans))
        for destination, each, total in zip(destinations, scans, totals, strict=True):
            build.set(total, build.apply(each.operation, build.get(total), inner.value(each.body)))
            inner.store(destination, build.get(total))


def _split(index: Index, is_special: Callable[[Atom], bool]) -> tuple[Index, Index]:
    """The terms without a special atom anywhere in them, and the others."""
    special = Index(
        {atoms: factor for atoms, factor in index.terms if any(map(is_special, Index({atoms: 1}).atoms()))}
    )
    return index - special, special
