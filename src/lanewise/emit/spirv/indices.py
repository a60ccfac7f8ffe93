"""Index arithmetic. It is done in 32 bits, under limits that each call's sizes are checked against."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial, reduce

from lanewise.emit.spirv.code import WORD, Register
from lanewise.emit.spirv.operations import ROOM, Lane, Operations
from lanewise.ir.index import Atom, Axis, Index, Least, Quotient, Size, as_index, at_least, interval
from lanewise.ir.types import boolean, int64

LARGEST = 2**31 - 1
LARGE_FACTOR = 1 << 16  # an index with one is a value of the user's, as in an arange, and not a position


def split(index: Index) -> tuple[Index, int]:
    """What varies, and the constant."""
    constant = dict(index.terms[:1]).get((), 0)
    return index - constant, constant


class Indices:
    def __init__(self, operations: Operations, size: Callable[[Size], Register]) -> None:
        self._operations, self._code, self._size = operations, operations.code, size
        self.axes: dict[Atom, Register] = {}
        self.limited: dict[Index, None] = {}  # the indices that must fit in an int32

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = dict(self.axes)
        yield
        self.axes = outer

    def named(self, offset: Register) -> Index:
        """A byte offset that has been computed, as an index."""
        self.axes[axis := Axis("offset", as_index(LARGEST - LARGE_FACTOR))] = offset
        return axis.index

    def wrapped(self, index: Index) -> Register:
        """Its low 32 bits. The constant goes last, so that neighbouring accesses share the rest."""
        total = self._code.word(0)
        for atoms, factor in sorted(index.terms, key=lambda term: not term[0]):
            term = reduce(Register.__mul__, map(self._atom, atoms), self._code.word(1))
            total = total - term * -factor if factor < 0 else total + term * factor
        return total

    def exact(self, index: Index) -> Register:
        self.limited[index] = None
        return self.wrapped(index)

    def value(self, index: Index) -> Lane:
        """As an int64."""
        if index.value is not None:
            return self._operations.literal(index.value, int64)
        if not _may_be_long(index):
            self.limited |= dict.fromkeys([index - ROOM, index + ROOM])
            self._operations.roomy.add(word := self.wrapped(index))
            return word
        add, multiply = partial(self._long, "add"), partial(self._long, "mul")
        terms = (
            reduce(multiply, map(self._long_atom, atoms), self.value(as_index(factor)))
            for atoms, factor in index.terms
        )
        return reduce(add, terms)

    def _long(self, name: str, *lanes: Lane) -> Lane:
        return self._operations.apply(name, int64, int64, *lanes)

    def _atom(self, atom: Atom) -> Register:
        if not atom.operands:
            return self._size(atom) if isinstance(atom, Size) else self.axes[atom]
        return self._code.remembered((atom, *map(self.axes.get, atom.axes)), partial(self._computed, atom))

    def _computed(self, atom: Atom) -> Register:
        code = self._code
        match atom:
            case Least(left, right):
                return code.call("SMin", WORD, self.exact(left), self.exact(right))
            case Quotient(dividend, divisor):
                top, bottom = self.exact(dividend), self.exact(divisor)
                if divisor.value is None:
                    bottom = code.call("SMax", WORD, bottom, code.word(1))
                elif divisor.value.bit_count() == 1:
                    return top.shifted_with_sign(divisor.value.bit_length() - 1)
                # Flipping the bits before and after makes a negative quotient round down.
                sign = code.word(0) if _is_natural(dividend) else top.shifted_with_sign(31)
                return (top ^ sign) // bottom ^ sign
        raise AssertionError(f"{type(atom).__name__} isn't part of an index at the loop level")

    def _long_atom(self, atom: Atom) -> Lane:
        if not any(map(_may_be_long, atom.operands)):
            return self._atom(atom)
        first, second = map(self.value, atom.operands)
        if isinstance(atom, Least):
            return self._long("min", first, second)
        second = self._long("max", second, self._code.word(1))
        quotient = self._long("quot", first, second)
        rounded_up = self._long("lt", first, self._long("mul", quotient, second))
        return self._long("sub", quotient, self._operations.apply("cast", int64, boolean, rounded_up))


@lru_cache(maxsize=1024)
def _is_natural(index: Index) -> bool:
    return at_least(index, 0)


@lru_cache(maxsize=1024)
def _may_be_long(index: Index) -> bool:
    low, high = interval(index)
    if low - ROOM >= -LARGEST and high + ROOM <= LARGEST:
        return False
    parts = [index, *(operand for atom in index.atoms() for operand in atom.operands)]
    is_large = any(abs(factor) >= LARGE_FACTOR for part in parts for _, factor in part.terms)
    is_signed = any(isinstance(atom, Size) and atom.least is None for atom in index.atoms())
    return (
        is_large
        or is_signed
        or None in index.bounds
        or all(b is not None and b.value is not None for b in index.bounds)
    )
