"""Index arithmetic: integer polynomials over axes and run-time sizes, kept in a canonical form.

There is no remainder: `x % n` is `x - n * (x // n)`, so a reshape and its inverse cancel by themselves.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeAlias

from lanewise.ir.node import Numbered, Shared, by_age, lazy, node

MOST_ANCESTORS = 100  # of a local


class Atom(Numbered):
    """A factor in an `Index`."""

    @lazy
    def index(self) -> Index:
        return Index({(self,): 1})

    @lazy
    def rank(self) -> tuple[Any, ...]:
        """Its place among others. A shared atom's age would depend on what the process compiled before."""
        return max(map(by_age, self.axes), default=-1), *self._identity()

    def _identity(self) -> tuple[Any, ...]:
        forms = [[(_ranks(term), term[1]) for term in operand.terms] for operand in self.operands]
        return 2, type(self).__name__, forms, self.serial

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset()

    @property
    def operands(self) -> tuple[Index, ...]:
        return ()

    def rebuilt(self, *operands: Index) -> Index:
        return self.index

    def bounds(self) -> tuple[Index | None, Index | None]:
        """Its least and greatest values, in run-time sizes alone; None where there is no bound."""
        raise NotImplementedError


Monomial: TypeAlias = tuple[Atom, ...]


_by_rank: Callable[[Atom], tuple[Any, ...]] = attrgetter("rank")


def _ranks(term: tuple[Monomial, int]) -> list[tuple[Any, ...]]:
    return [*map(_by_rank, term[0])]


class Index:
    """A sum of integer multiples of products of atoms. `==` compares the form, with ints too."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        kept = [term for term in terms.items() if term[1]] if 0 in terms.values() else [*terms.items()]
        if len(kept) > 1:
            kept.sort(key=_ranks)
        self.terms = tuple(kept)  # a constant term comes first
        self.value: int | None = None if kept and kept[-1][0] else terms.get((), 0)
        self._hash = hash(self.terms if self.value is None else self.value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Index):
            return self.terms == other.terms
        return self.value is not None and self.value == other

    def __add__(self, other: IndexLike) -> Index:
        return self._plus(as_index(other), 1) if self.terms else as_index(other)

    def _plus(self, other: Index, sign: int) -> Index:
        if not other.terms:
            return self
        if self.value is not None and other.value is not None:
            return _number(self.value + sign * other.value)
        total = dict(self.terms)
        for atoms, factor in other.terms:
            total[atoms] = total.get(atoms, 0) + sign * factor
        return Index(total)

    def __mul__(self, other: IndexLike) -> Index:
        other = as_index(other)
        if other.value is not None:
            return self._times(other.value)
        if self.value is not None:
            return other._times(self.value)
        total: dict[Monomial, int] = {}
        for right, scale in other.terms:
            for left, factor in self.terms:
                atoms = tuple(sorted(left + right, key=_by_rank))
                total[atoms] = total.get(atoms, 0) + factor * scale
        return Index(total)

    def _times(self, scale: int) -> Index:
        if scale == 1:
            return self
        if self.value is not None:
            return _number(self.value * scale)
        return Index({atoms: factor * scale for atoms, factor in self.terms})

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: IndexLike) -> Index:
        return self._plus(as_index(other), -1)

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, divisor: IndexLike) -> Index:
        """Rounds down. The divisor isn't negative, and counts as 1 when it is 0 (an empty array)."""
        return _divide(self, as_index(divisor))

    def __mod__(self, divisor: IndexLike) -> Index:
        return self - self // divisor * divisor

    @lazy
    def axes(self) -> frozenset[Axis]:
        return frozenset().union(*[atom.axes for atoms, _ in self.terms for atom in atoms])

    @lazy
    def is_plain(self) -> bool:
        """Whether it has only axes and sizes."""
        return all(isinstance(atom, (Axis, Size)) for atoms, _ in self.terms for atom in atoms)

    def atoms(self) -> Iterator[Atom]:
        """Every atom, those inside other atoms too."""
        for atoms, _ in self.terms:
            for atom in atoms:
                yield atom
                for operand in atom.operands:
                    yield from operand.atoms()

    def has_more_atoms_than(self, count: int) -> bool:
        """Each reshape of a transposed array can double them."""
        return next(itertools.islice(self.atoms(), count, None), None) is not None

    def replace(self, replacement: Callable[[Atom], Index | None]) -> Index:
        """Rebuild from `replacement(atom)`. Where that is None, the atom's operands are rebuilt."""

        def replaced(atom: Atom) -> Index:
            found = replacement(atom)
            if found is not None:
                return found
            operands = atom.operands
            return atom.rebuilt(*[each.replace(replacement) for each in operands]) if operands else atom.index

        if self.value is not None:
            return self
        if len(self.terms) == 1 and len(self.terms[0][0]) == 1:
            return replaced(self.terms[0][0][0])._times(self.terms[0][1])
        terms: dict[Monomial, int] = {}
        for atoms, factor in self.terms:
            for new, scale in (
                replaced(atoms[0]) if len(atoms) == 1 else product(map(replaced, atoms))
            ).terms:
                terms[new] = terms.get(new, 0) + factor * scale
        return Index(terms)

    def evaluate(self, values: Mapping[Atom, int]) -> int:
        def value(atom: Atom) -> int:
            match atom:
                case Quotient(dividend, divisor):
                    return dividend.evaluate(values) // max(divisor.evaluate(values), 1)
                case Least(left, right):
                    return min(left.evaluate(values), right.evaluate(values))
            return values[atom]

        return sum(factor * math.prod(map(value, atoms)) for atoms, factor in self.terms)

    def stride(self, axis: Axis) -> Index | None:
        """How much this grows for each step along `axis`, or None if it doesn't grow evenly."""
        growth: dict[Monomial, int] = {}
        for atoms, factor in self.terms:
            varying = [atom for atom in atoms if axis in atom.axes]
            if varying == [axis]:
                growth[tuple(atom for atom in atoms if atom is not axis)] = factor
            elif varying:
                return None
        return Index(growth)

    @lazy
    def bounds(self) -> tuple[Index | None, Index | None]:
        """The least and greatest values over all axes, in run-time sizes; None where unknown."""
        if self.value is not None:
            return self, self
        ranges = [_term_bounds(atoms, factor) for atoms, factor in self.terms]
        return _total_if_known(low for low, _ in ranges), _total_if_known(high for _, high in ranges)


IndexLike: TypeAlias = Index | int


def as_index(value: IndexLike) -> Index:
    return value if isinstance(value, Index) else _number(int(value))


@lru_cache(maxsize=4096)
def _number(value: int) -> Index:
    return Index({(): value})


ZERO, ONE = as_index(0), as_index(1)


@node
class Axis(Atom):
    """A position in `range(extent)`. Each `Axis(...)` is a new axis, whatever its name."""

    name: str
    extent: Index

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset([self])

    def _identity(self) -> tuple[Any, ...]:
        return ()

    def bounds(self) -> tuple[Index | None, Index | None]:
        return ZERO, (self.extent - 1).bounds[1]


@node
class Size(Atom, metaclass=Shared):
    """An integer known at run time. `least` is None for one of either sign, such as a stride."""

    name: str
    least: int | None

    def _identity(self) -> tuple[Any, ...]:
        return 0, self.name, self.serial

    def bounds(self) -> tuple[Index | None, Index | None]:
        return self.index, self.index


VSCALE = Size("vscale", 1)  # a scalable vector's length, in units of 128 bits
WORKERS = Size("workers", 1)  # how many threads the caller offers


@node
class Classed(Size):
    """A size from `least` to `most`, which each call checks."""

    most: int


@node
class Local(Size):
    """A size that the program itself sets, with a `Bind`. Wherever it is read, it lies in `low` to `high`.

    Those may name only older locals, which have smaller numbers.
    """

    number: int
    low: Index | None
    high: Index | None

    def __post_init__(self) -> None:
        """Each slice of a slice doubles what a proof walks through, so a long chain is cut short."""
        super().__post_init__()
        if _ancestors(self) > MOST_ANCESTORS:
            vars(self).update(low=_loosened(self.low, upward=False), high=_loosened(self.high, upward=True))

    @lazy
    def ancestors(self) -> int:
        return _ancestors(self)

    def _identity(self) -> tuple[Any, ...]:
        return 1, self.number, self.serial


def _ancestors(local: Local) -> int:
    """The locals that its bounds lead to, each counted for every way there."""
    atoms = (atom for end in (local.low, local.high) if end for atom in end.atoms())
    return sum(1 + atom.ancestors for atom in atoms if isinstance(atom, Local))


def _loosened(end: Index | None, *, upward: bool) -> Index | None:
    """A bound that names only the locals which it can't do without."""
    kept: set[Local] = set()
    while end and (others := [local for local in locals_in(end) if local not in kept]):
        kept.add(others[-1])
        end = _without(end, others[-1], upward=upward) or end
    return end


@node
class Quotient(Atom, metaclass=Shared):
    dividend: Index
    divisor: Index

    @property
    def axes(self) -> frozenset[Axis]:
        return self.dividend.axes | self.divisor.axes

    @property
    def operands(self) -> tuple[Index, ...]:
        return self.dividend, self.divisor

    def rebuilt(self, *operands: Index) -> Index:
        return self.index if operands == self.operands else operands[0] // operands[1]

    def bounds(self) -> tuple[Index | None, Index | None]:
        if self.divisor.axes:
            return None, None
        if not self.axes:
            return self.index, self.index
        low, high = (None if bound is None else bound // self.divisor for bound in self.dividend.bounds)
        return low, high


@node
class Least(Atom, metaclass=Shared):
    left: Index
    right: Index

    @property
    def axes(self) -> frozenset[Axis]:
        return self.left.axes | self.right.axes

    @property
    def operands(self) -> tuple[Index, ...]:
        return self.left, self.right

    def rebuilt(self, *operands: Index) -> Index:
        return self.index if operands == self.operands else least(*operands)

    def bounds(self) -> tuple[Index | None, Index | None]:
        if not self.axes and self.left.bounds[0] == self.left and self.right.bounds[0] == self.right:
            return self.index, self.index
        lows = [bound for side in self.operands if (bound := side.bounds[0]) is not None]
        highs = [bound for side in self.operands if (bound := side.bounds[1]) is not None]
        return least(*lows) if len(lows) == 2 else None, least(*highs) if highs else None


def total(terms: Iterable[IndexLike]) -> Index:
    sums: dict[Monomial, int] = {}
    for term in terms:
        for atoms, factor in as_index(term).terms:
            sums[atoms] = sums.get(atoms, 0) + factor
    return Index(sums)


def product(factors: Iterable[IndexLike]) -> Index:
    result = ONE
    for factor in factors:
        result *= factor
    return result


def least(first: IndexLike, *others: IndexLike) -> Index:
    result = as_index(first)
    for other in map(as_index, others):
        if at_least(result, other):
            result = other
        elif not at_least(other, result):
            result = Least(result, other).index
    return result


def greatest(first: IndexLike, *others: IndexLike) -> Index:
    return -least(-first, *(-other for other in others))


def ceil_div(dividend: IndexLike, divisor: IndexLike) -> Index:
    return (as_index(dividend) + divisor - 1) // divisor


def round_up(value: IndexLike, multiple: IndexLike) -> Index:
    return ceil_div(value, multiple) * multiple


def shortest(index: Index) -> int:
    """With the shortest scalable vector."""
    return index.evaluate({VSCALE: 1})


def every_place(axes: Sequence[Axis]) -> list[dict[Axis, Index]]:
    """In C order, for axes of known extents."""
    places = itertools.product(*(map(as_index, range(shortest(axis.extent))) for axis in axes))
    return [dict(zip(axes, place, strict=True)) for place in places]


@lru_cache(maxsize=1024)  # each layer of a model asks the same of its sizes
def at_least(left: IndexLike, right: IndexLike) -> bool:
    """True if `left >= right` is proved for every position and size. False only means unproved."""
    margin = as_index(left) - right
    if margin.value is not None:
        return margin.value >= 0
    low = margin.bounds[0]
    while low is not None and _interval(low)[0] < 0:
        low = _without_last_local(low, upward=False) if locals_in(low) else None
    return low is not None


def locals_in(*indices: Index) -> list[Local]:
    """The oldest first."""
    found = {atom for index in indices if index.value is None for atom in index.atoms()}
    return sorted((atom for atom in found if isinstance(atom, Local)), key=lambda local: local.number)


def extreme(index: Index, *, upward: bool) -> Index | None:
    """A bound over all axes and locals, in the sizes that a call brings. None if there is none."""
    bound = index.bounds[upward]
    while bound is not None and locals_in(bound):
        bound = _without_last_local(bound, upward=upward)
    return bound


def _without_last_local(index: Index, *, upward: bool) -> Index | None:
    return _without(index, locals_in(index)[-1], upward=upward)


@lru_cache(maxsize=4096)
def _without(index: Index, local: Local, *, upward: bool) -> Index | None:
    """A bound that doesn't name `local`. Its linear terms go together, so that they can cancel."""

    def end_of(atom: Atom, upward: bool) -> Index | None:
        if atom is local:
            return local.high if upward else local.low
        if not any(local in operand.atoms() for operand in atom.operands):
            return atom.index
        if isinstance(atom, Quotient) and local in atom.divisor.atoms():
            return None
        ends = [_without(operand, local, upward=upward) for operand in atom.operands]
        known = [end for end in ends if end is not None]
        if isinstance(atom, Least) and upward and known:
            return least(*known)
        return atom.rebuilt(*known) if len(known) == len(ends) else None

    parts: list[Index | None] = []
    slope = ZERO
    for atoms, factor in index.terms:
        holders = [atom for atom in atoms if local in atom.index.atoms()]
        others = Index({tuple(atom for atom in atoms if atom not in holders): factor})
        if holders == [local]:
            slope += others
        elif not holders:
            parts.append(others)
        elif len(atoms) == 1 or all(_atom_interval(atom)[0] >= 0 for atom in atoms):
            ends = [end_of(atom, upward == (factor > 0)) for atom in holders]
            known = [end for end in ends if end is not None and (len(atoms) == 1 or _interval(end)[0] >= 0)]
            parts.append(others * product(known) if len(known) == len(ends) else None)
        else:
            return None
    least_slope, most_slope = _interval(slope)
    if slope != 0:
        end = end_of(local, upward == (least_slope >= 0)) if least_slope >= 0 or most_slope <= 0 else None
        parts.append(None if end is None else slope * end)
    return _total_if_known(parts)


def interval(index: Index) -> tuple[float, float]:
    """Numeric bounds, infinite where a run-time size leaves them open."""
    low, high = index.bounds
    return -math.inf if low is None else _interval(low)[0], math.inf if high is None else _interval(high)[1]


def _interval(sizes_only: Index) -> tuple[float, float]:
    if sizes_only.value is not None:
        return sizes_only.value, sizes_only.value
    low: float = 0
    high: float = 0
    for atoms, factor in sizes_only.terms:
        corners: list[float] = [factor]
        for atom in atoms:
            ends = min(corners), max(corners)
            corners = [a * b if a and b else 0 for a in ends for b in _atom_interval(atom)]
        low, high = low + min(corners), high + max(corners)
    return low, high


@lru_cache(maxsize=1024)
def _atom_interval(atom: Atom) -> tuple[float, float]:
    match atom:
        case Local(_, smallest, _, lowest, highest):
            bottom = -math.inf if lowest is None else _interval(lowest)[0]
            top = math.inf if highest is None else _interval(highest)[1]
            return bottom if smallest is None else max(bottom, smallest), top
        case Classed(_, smallest, most):
            return smallest or 0, most
        case Size(_, smallest):
            return -math.inf if smallest is None else smallest, math.inf
        case Least(left, right):
            (a, b), (c, d) = interval(left), interval(right)
            return min(a, c), min(b, d)
        case Quotient(dividend, divisor):
            low, high = interval(dividend)
            if divisor.value is None:
                return min(low, 0), max(high, 0)
            low, high = (end if math.isinf(end) else end // divisor.value for end in (low, high))
            return low, high
    return -math.inf, math.inf


def _total_if_known(terms: Iterable[Index | None]) -> Index | None:
    result = ZERO
    for term in terms:
        if term is None:
            return None
        result += term
    return result


@lru_cache(maxsize=1024)
def _term_bounds(atoms: Monomial, factor: int) -> tuple[Index | None, Index | None]:
    ranges = [atom.bounds() for atom in atoms]
    if all(low is not None and low == high for low, high in ranges):
        exact = product(low for low, _ in ranges if low is not None) * factor
        return exact, exact
    if len(ranges) > 1 and not all(low is not None and _interval(low)[0] >= 0 for low, _ in ranges):
        return None, None
    lows, highs = ([end for end in ends if end is not None] for ends in zip(*ranges, strict=True))
    low, high = (product(ends) * factor if len(ends) == len(atoms) else None for ends in (lows, highs))
    return (low, high) if factor > 0 else (high, low)


def _is_below(value: Index, limit: IndexLike) -> bool:
    return at_least(value, 0) and at_least(limit, value + 1)


def _multiples_of(dividend: Index, atoms: Monomial, factor: int) -> Index:
    """The terms that `factor * atoms` divides, divided by it."""
    found: dict[Monomial, int] = {}
    for own, scale in dividend.terms:
        if scale % factor == 0 and all(own.count(atom) >= atoms.count(atom) for atom in atoms):
            left = list(own)
            for atom in atoms:
                left.remove(atom)
            found[tuple(left)] = scale // factor
    return Index(found)


def _divide(dividend: Index, divisor: Index) -> Index:
    if divisor.value is not None:
        return _divide_by_number(dividend, max(divisor.value, 1))
    whole = _multiples_of(dividend, *max(divisor.terms, key=lambda term: len(term[0])))
    rest = dividend - whole * divisor
    return whole if rest == 0 or _is_below(rest, divisor) else Quotient(dividend, divisor).index


def _divide_by_number(dividend: Index, divisor: int) -> Index:
    if dividend.value is not None:
        return as_index(dividend.value // divisor)
    if divisor == 1:
        return dividend
    whole = _multiples_of(dividend, (), divisor)
    whole += dict((dividend - whole * divisor).terms).get((), 0) // divisor
    rest = dividend - whole * divisor
    low, high = interval(rest)
    if math.isfinite(low) and math.isfinite(high) and low // divisor == high // divisor:
        return whole + int(low // divisor)
    # (16 * a + b) // 32 is a // 2 when b is below 16.
    for common in sorted({math.gcd(factor, divisor) for _, factor in rest.terms} - {1}, reverse=True):
        coarse = _multiples_of(rest, (), common)
        if _is_below(rest - coarse * common, common):
            return whole + coarse // (divisor // common)
    return whole + Quotient(rest, as_index(divisor)).index
