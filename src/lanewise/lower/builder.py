"""Writing loop-level statements one after another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lanewise.ir import loops
from lanewise.ir.expr import Buffer, unravel
from lanewise.ir.index import ONE, ZERO, Axis, Index, IndexLike, as_index, at_least, least, product
from lanewise.ir.loops import Address, Block, Statement, Type, Value, Variable
from lanewise.ir.ops import result_type
from lanewise.ir.types import DType, int64, is_float


class Builder:
    def __init__(self) -> None:
        self.block: Block = []

    def add(self, statement: Statement) -> None:
        self.block.append(statement)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer

    def literal(self, number: int | float, kind: Type) -> Value:
        self.add(loops.Literal(result := Value(kind), number))
        return result

    def index(self, index: IndexLike) -> Value:
        self.add(loops.Evaluate(result := Value(Type(int64)), as_index(index)))
        return result

    def iota(self, kind: Type) -> Value:
        self.add(loops.Iota(result := Value(kind)))
        return result

    def splat(self, value: Value, lanes: Index) -> Value:
        if value.type.lanes == lanes:
            return value
        self.add(loops.Splat(result := Value(Type(value.type.dtype, lanes)), value))
        return result

    def apply(self, operation: str, *operands: Value, dtype: DType | None = None) -> Value:
        """Scalars among vectors are splat."""
        lanes = next((operand.type.lanes for operand in operands if not operand.type.is_scalar), ONE)
        kind = Type(result_type(operation, operands[-1].type.dtype) if dtype is None else dtype, lanes)
        spread = tuple(self.splat(operand, lanes) for operand in operands)
        self.add(loops.Apply(result := Value(kind), operation, spread))
        return result

    def multiply_add(self, total: Value, a: Value, b: Value) -> Value:
        if is_float(total.type.dtype):
            return self.apply("muladd", a, b, total)
        return self.apply("add", total, self.apply("mul", a, b))

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.type.dtype == dtype else self.apply("cast", value, dtype=dtype)

    def bitcast(self, value: Value, dtype: DType) -> Value:
        if value.type.dtype == dtype:
            return value
        lanes = value.type.lanes * value.type.dtype.itemsize // dtype.itemsize
        self.add(loops.Apply(result := Value(Type(dtype, lanes)), "bitcast", (value,)))
        return result

    def extract(self, source: Value, part: int, lanes: Index = ONE) -> Value:
        self.add(loops.Extract(result := Value(Type(source.type.dtype, lanes)), source, part))
        return result

    def unzip(self, low: Value, high: Value, part: int) -> Value:
        self.add(loops.Unzip(result := Value(low.type), low, high, part))
        return result

    def interleave(self, sources: Sequence[Value]) -> Value:
        result = Value(Type(sources[0].type.dtype, sources[0].type.lanes * len(sources)))
        self.add(loops.Interleave(result, tuple(sources)))
        return result

    def shuffle(self, sources: Sequence[Value], lanes: Sequence[int]) -> Value:
        self.add(loops.Shuffle(result := Value(sources[0].type), tuple(sources), tuple(lanes)))
        return result

    def horizontal(self, operation: str, source: Value) -> Value:
        if source.type.is_scalar:
            return source
        self.add(loops.Horizontal(result := Value(Type(source.type.dtype)), operation, source))
        return result

    def horizontal_each(self, operation: str, sources: Sequence[Value]) -> Value:
        result = Value(Type(sources[0].type.dtype, as_index(len(sources))))
        self.add(loops.HorizontalEach(result, operation, tuple(sources)))
        return result

    def accumulate(self, instruction: loops.Instruction, accumulator: Value, a: Value, b: Value) -> Value:
        self.add(loops.Accumulate(result := Value(accumulator.type), instruction, accumulator, a, b))
        return result

    def fetch(self, kind: Type, address: Address, mask: Value | None = None) -> Value:
        self.add(loops.Fetch(result := Value(kind), address, mask))
        return result

    def variable(self, initial: Value) -> Variable:
        self.set(variable := Variable(initial.type), initial)
        return variable

    def get(self, variable: Variable) -> Value:
        self.add(loops.Get(result := Value(variable.type), variable))
        return result

    def set(self, variable: Variable, value: Value) -> None:
        self.add(loops.Set(variable, self.splat(value, variable.type.lanes)))

    def let(self, axis: Axis, index: IndexLike) -> None:
        self.add(loops.Let(axis, as_index(index)))

    def locate(self, name: str, value: Value, limit: IndexLike) -> Index:
        """An int64 in `range(limit)`, as an index for the rest of the block."""
        self.add(loops.Locate(axis := Axis(name, as_index(limit)), value))
        return axis.index

    def loop(self, axis: Axis, start: IndexLike, stop: IndexLike, step: IndexLike = 1) -> Iterator[None]:
        """Yields once, inside the loop, or never if the loop is sure to be empty."""
        if at_least(start, stop):
            return
        self.add(loop := loops.For(axis, as_index(start), as_index(stop), as_index(step), []))
        with self.inside(loop.body):
            yield

    def each(self, axes: tuple[Axis, ...]) -> Iterator[None]:
        if not axes:
            yield
            return
        for _ in self.loop(axes[0], 0, axes[0].extent):
            yield from self.each(axes[1:])

    def branch(self, condition: Value) -> loops.If:
        self.add(statement := loops.If(condition, [], []))
        return statement

    def when_below(self, left: Index, right: Index) -> Iterator[None]:
        """Yields where `left < right`, with a branch only if that is unsure."""
        if at_least(right, left + 1):
            yield
        elif not at_least(left, right):
            with self.inside(self.branch(self.apply("lt", self.index(left), self.index(right))).then):
                yield

    def unless_empty(self, axes: tuple[Axis, ...]) -> Iterator[None]:
        """What is lifted out of a loop may be out of bounds when the loop has no turns."""
        if not axes:
            yield
            return
        for _ in self.when_below(ZERO, axes[0].extent):
            yield from self.unless_empty(axes[1:])

    def share(self, axes: Sequence[Axis], tasks: Index, private: Sequence[Buffer]) -> Iterator[None]:
        """Yields inside a loop over `axes` that is cut into at most `tasks` tasks."""
        extents = [axis.extent for axis in axes]
        unit = Axis("unit", product(extents))
        task = Axis("task", least(tasks, unit.extent))
        self.add(parallel := loops.Parallel(task, tuple(private), []))
        first, last = (ZERO, unit.extent)
        if task.extent != 1:
            first, last = (number * unit.extent // task.extent for number in (task.index, task.index + 1))
        with self.inside(parallel.body):
            for _ in self.loop(unit, first, last):
                for axis, index in zip(axes, unravel(unit.index, extents), strict=True):
                    self.let(axis, index)
                yield
