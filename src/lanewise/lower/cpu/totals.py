"""What a reduction's accumulators are emptied into."""

from lanewise.frozen import frozen
from lanewise.ir.loops import Type, Value, Variable
from lanewise.ir.ops import identity
from lanewise.ir.types import is_float
from lanewise.lower.builder import Builder


@frozen
class Total:
    """A float sum that takes many parts keeps the errors of adding them, so that it doesn't drift."""

    builder: Builder
    operation: str
    variable: Variable
    lost: Variable | None

    @staticmethod
    def empty(builder: Builder, operation: str, kind: Type, *, many_parts: bool) -> "Total":
        nothing = builder.literal(identity(operation, kind.dtype), kind)
        drifts = many_parts and operation == "add" and is_float(kind.dtype)
        return Total(
            builder, operation, builder.variable(nothing), builder.variable(nothing) if drifts else None
        )

    def take(self, part: Value) -> None:
        build, apply = self.builder, self.builder.apply
        before = build.get(self.variable)
        build.set(self.variable, after := apply(self.operation, before, part))
        if self.lost is not None:  # Knuth's TwoSum
            taken = apply("sub", after, before)
            error = apply("add", apply("sub", before, apply("sub", after, taken)), apply("sub", part, taken))
            build.set(self.lost, apply("add", build.get(self.lost), error))

    def value(self) -> Value:
        build, total = self.builder, self.builder.get(self.variable)
        if self.lost is None:
            return total
        lost = build.get(self.lost)  # NaN if the total isn't finite
        return build.apply("select", build.apply("eq", lost, lost), build.apply("add", total, lost), total)
