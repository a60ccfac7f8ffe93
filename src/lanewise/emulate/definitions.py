"""Writing an intrinsic's definition in generic IR."""

from itertools import count

BITS = {"i8": 8, "i16": 16, "i32": 32, "i64": 64, "half": 16, "bfloat": 16, "float": 32}
EXTENSIONS = {"s": "sext", "u": "zext"}


class Definition:
    """A function being written. Every value has the result's number of lanes."""

    def __init__(self, lanes: int, element: str, parameters: list[str]) -> None:
        self.lanes, self.element = lanes, element
        self.width = lanes * BITS[element]
        self.parameters = parameters
        self.lines: list[str] = []
        self._numbers = count()

    def vector(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def apply(self, operation: str, element: str, left: str, right: str) -> str:
        return self.let(f"{operation} {self.vector(element)} {left}, {right}")

    def call(self, name: str, element: str, *operands: str) -> str:
        typed = ", ".join(f"{self.vector(element)} {operand}" for operand in operands)
        return self.let(f"call {self.vector(element)} @llvm.{name}({typed})")

    def convert(self, operation: str, value: str, source: str, result: str) -> str:
        return self.let(f"{operation} {self.vector(source)} {value} to {self.vector(result)}")

    def parts(self, parameter: int, element: str, extension: str, wide: str) -> list[str]:
        """Part n holds, in each lane, the nth of the operand's elements that lie within that lane."""
        total = self.width // BITS[element]
        whole = f"<{total} x {element}>"
        cast = self.let(f"bitcast {self.parameters[parameter]} %p{parameter} to {whole}")
        parts = []
        for first in range(total // self.lanes):
            picks = ", ".join(f"i32 {index}" for index in range(first, total, total // self.lanes))
            part = self.let(f"shufflevector {whole} {cast}, {whole} poison, {self.vector('i32')} <{picks}>")
            parts.append(self.convert(extension, part, element, wide))
        return parts

    def products(self, first: int, element: str, signs: str, wide: str) -> list[str]:
        """Of two operands in a row. `signs` has an s or a u for each."""
        left, right = (
            self.parts(at, element, EXTENSIONS[sign], wide) for at, sign in enumerate(signs, first)
        )
        return [self.apply("mul", wide, a, b) for a, b in zip(left, right, strict=True)]

    def total(self, element: str, first: str, *others: str) -> str:
        for other in others:
            first = self.apply("add", element, first, other)
        return first

    def flushed(self, bits: str) -> str:
        """The float with these bits, but a zero of its sign for a denormal."""
        exponent = self.apply("and", "i32", bits, "splat (i32 u0x7F800000)")
        is_tiny = self.apply("icmp eq", "i32", exponent, "zeroinitializer")
        sign, words = self.apply("and", "i32", bits, "splat (i32 u0x80000000)"), self.vector("i32")
        kept = self.let(f"select {self.vector('i1')} {is_tiny}, {words} {sign}, {words} {bits}")
        return self.convert("bitcast", kept, "i32", "float")

    def rounded(self, value: str) -> str:
        """A float result, flushed."""
        return self.flushed(self.convert("bitcast", value, "float", "i32"))

    def bfloats(self, parameter: int) -> list[str]:
        """As `parts`, in floats. Denormals count as zero."""
        halves = self.parts(parameter, "i16", "zext", "i32")
        return [self.flushed(self.apply("shl", "i32", half, "splat (i32 16)")) for half in halves]

    def function(self, name: str, result: str) -> str:
        kind = self.vector(self.element)
        parameters = ", ".join(f"{each} %p{number}" for number, each in enumerate(self.parameters))
        header = f"define internal {kind} @{name}({parameters}) alwaysinline nounwind {{"
        return "\n".join([header, *self.lines, f"ret {kind} {result}", "}"])
