"""A transform along one axis, as Stockham's passes. Each is a tensor that holds the two parts apart."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.expr import Expr, const, guard, reduce
from lanewise.ir.index import ONE, ZERO, Axis, Index, as_index
from lanewise.ir.switches import switch
from lanewise.ir.types import DType, part_type
from lanewise.trace.complex.pairs import conjugate, pair, part_at, parts, product
from lanewise.trace.fft.butterflies import butterfly, roots
from lanewise.trace.value import Place, Shape, compute, make_tensor, of_data, with_entry

ODD_RADICES = (13, 11, 9, 7, 5, 3)
LONGEST_PRODUCT = 64  # what the radices leave is a matrix product up to here
TWO = as_index(2)


class Signal(NamedTuple):
    """An array that is no tensor, and so is never stored."""

    shape: Shape
    dtype: DType
    at: Callable[[Place], Expr]

    def along(
        self, axis: int, length: int, element: Callable[[Callable[[Index], Expr], Index], Expr]
    ) -> Signal:
        """`element` takes a line of this signal, and a position in the new line."""

        def at(place: Place) -> Expr:
            return element(lambda index: self.at(with_entry(place, axis, index)), place[axis])

        return Signal(with_entry(self.shape, axis, as_index(length)), self.dtype, at)

    def length(self, axis: int) -> int:
        length = self.shape[axis].value
        assert length is not None
        return length


def _radices(length: int) -> tuple[list[int], int]:
    """And the factor that is left. The first radix is how many lanes the second pass can fill."""
    twos = (length & -length).bit_length() - 1
    fours = 0 if twos == 1 else -twos % 3
    radices = [8] * ((twos - 2 * fours) // 3) + [4] * fours + [2] * (twos == 1)
    left = length >> twos
    for radix in ODD_RADICES:
        while left % radix == 0:
            radices.append(radix)
            left //= radix
    return sorted(radices, key=lambda radix: (radix == 8, radix), reverse=True), left


def _table(numbers: NDArray[Any], dtype: DType) -> Callable[..., Expr]:
    table = of_data(np.stack([numbers.real, numbers.imag]).astype(part_type(dtype)), "roots")
    return lambda *place: pair(table.at((ZERO, *place)), table.at((ONE, *place)))


def _scaled(z: Expr, scale: float) -> Expr:
    return z if scale == 1 else pair(*(part * scale for part in parts(z)))


def _stored(signal: Signal, axis: int) -> Signal:
    def part(place: Place) -> Expr:
        return switch(place[axis], parts(signal.at(with_entry(place, axis))))

    tensor = make_tensor("fft", with_entry(signal.shape, axis, TWO, signal.shape[axis]), part)
    return signal._replace(
        at=lambda place: pair(*(tensor.at(with_entry(place, axis, p, place[axis])) for p in (ZERO, ONE)))
    )


def transform(signal: Signal, axis: int, sign: int, scale: float, *, final: bool) -> Signal:
    """The `final` result of a call lies as NumPy's does, with each element's parts side by side."""
    radices, left = _radices(signal.length(axis))
    if left > LONGEST_PRODUCT:
        return _by_convolution(signal, axis, sign, scale)
    done = 1
    for radix in radices:
        is_last = done * radix == signal.length(axis)
        signal = _pass(signal, axis, sign, radix, done, scale if is_last else 1, final and is_last)
        done *= radix
    return signal if left == 1 and radices else _by_product(signal, axis, sign, left, scale)


def _pass(signal: Signal, axis: int, sign: int, radix: int, done: int, scale: float, final: bool) -> Signal:
    """`done` transforms lie interleaved. Each becomes `radix` shorter ones."""
    length, shape = signal.length(axis) // done // radix, signal.shape
    twiddles = _table(roots(sign * np.outer(range(radix), range(length)), length * radix), signal.dtype)

    def element(place: Place, part: Index, position: Index, output: Index, which: Index) -> Expr:
        starts = ((position + length * j) * done + which for j in range(radix))
        outputs = butterfly([signal.at(with_entry(place, axis, start)) for start in starts], sign)
        if length > 1:
            outputs[1:] = [product(outputs[k], twiddles(as_index(k), position)) for k in range(1, radix)]
        cases = zip(*(parts(_scaled(each, scale)) for each in outputs), strict=True)
        return switch(part, [switch(output, each) for each in cases])

    if final:
        both = make_tensor(
            "fft", (*shape, TWO), lambda at: element(at[:-1], at[-1], ZERO, at[axis] // done, at[axis] % done)
        )
        return signal._replace(at=lambda place: pair(both.at((*place, ZERO)), both.at((*place, ONE))))
    tensor = make_tensor(
        "fft",
        with_entry(shape, axis, TWO, *map(as_index, (length, radix, done))),
        lambda at: element((*at[: axis + 1], *at[axis + 4 :]), *at[axis : axis + 4]),
    )

    def read(place: Place) -> Expr:
        digits = place[axis] // done // radix, place[axis] // done % radix, place[axis] % done
        return pair(*(tensor.at(with_entry(place, axis, part, *digits)) for part in (ZERO, ONE)))

    return signal._replace(at=read)


def _by_product(signal: Signal, axis: int, sign: int, radix: int, scale: float) -> Signal:
    """The last pass, for a radix that is too long to write out."""
    done = signal.length(axis) // radix
    if radix == 1:
        return signal._replace(at=lambda place: _scaled(signal.at(place), scale))
    matrix = _table(roots(sign * np.outer(range(radix), range(radix)), radix) * scale, signal.dtype)

    def element(place: Place) -> Expr:
        over = Axis("r", as_index(radix))
        source = (*place[:axis], over.index * done + place[axis + 1], *place[axis + 2 :])
        return reduce("add", [over], matrix(over.index, place[axis]) * signal.at(source))

    result = compute("fft", with_entry(signal.shape, axis, as_index(radix), as_index(done)), element)
    return signal._replace(at=lambda at: result.at(with_entry(at, axis, at[axis] // done, at[axis] % done)))


def _by_convolution(signal: Signal, axis: int, sign: int, scale: float) -> Signal:
    """Bluestein's method: a chirp turns any length into a convolution, of a length that we choose."""
    length = signal.length(axis)
    padded = min(odd << math.ceil(math.log2((2 * length - 1) / odd)) for odd in (1, 3, 5, 9))
    chirp = roots(sign * np.arange(length) ** 2, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    turn, response = _table(chirp, signal.dtype), _table(np.fft.fft(kernel) * (scale / padded), signal.dtype)
    zero = const(0, part_type(signal.dtype))

    def chirped(line: Callable[[Index], Expr], at: Index) -> Expr:
        return pair(*(guard(at - length, part, zero) for part in parts(product(line(at), turn(at)))))

    signal = transform(_stored(signal.along(axis, padded, chirped), axis), axis, -1, 1, final=False)
    signal = signal.along(axis, padded, lambda line, at: product(line(at), response(at)))
    signal = transform(signal, axis, 1, 1, final=False)
    return signal.along(axis, length, lambda line, at: product(line(at), turn(at)))


def from_real(signal: Signal, axis: int, scale: float) -> Signal:
    """An even length takes a transform half as long, with the odd elements as imaginary parts."""
    length = signal.length(axis)
    half = length // 2
    if length % 2:
        whole = transform(signal, axis, -1, scale, final=False)
        return whole.along(axis, half + 1, lambda line, at: line(at))
    paired = signal.along(axis, half, lambda line, at: pair(*(parts(line(at * 2 + p))[0] for p in (0, 1))))
    turn = _table(roots(-np.arange(half), length) * -1j, signal.dtype)

    def element(line: Callable[[Index], Expr], at: Index) -> Expr:
        (even, odd), zero = parts(line(ZERO)), const(0, part_type(signal.dtype))
        middle = _scaled(_untangled(line(at), line(half - at), turn(at)), 0.5)
        ends = zip((even + odd, zero), parts(middle), (even - odd, zero), strict=True)
        return pair(*(guard(at - 1, first, guard(at - half, part, last)) for first, part, last in ends))

    return transform(paired, axis, -1, scale, final=False).along(axis, half + 1, element)


def _untangled(own: Expr, mirrored: Expr, turn: Expr) -> Expr:
    (a, b), (c, d) = parts(own), parts(mirrored)
    x, y = parts(product(pair(a - c, b + d), turn))
    return pair(a + c + x, b - d + y)


def to_real(signal: Signal, axis: int, length: int, scale: float) -> Signal:
    """From the first half of a spectrum. Elements that must be real are taken to be."""
    half, real_type = length // 2, part_type(signal.dtype)
    turn = _table(roots(np.arange(half), length) * 1j, signal.dtype)

    def guarded(index: Index, below: Expr, above: Expr) -> Expr:
        return pair(
            *itertools.starmap(lambda a, b: guard(index, a, b), zip(parts(below), parts(above), strict=True))
        )

    def mirrored(line: Callable[[Index], Expr], at: Index) -> Expr:
        first = pair(parts(line(ZERO))[0], const(0, real_type))
        return guarded(at - 1, first, guarded(at - half - 1, line(at), conjugate(line(length - at))))

    def paired(line: Callable[[Index], Expr], at: Index) -> Expr:
        first, last = parts(line(ZERO))[0], parts(line(as_index(half)))[0]
        return guarded(
            at - 1, pair(first + last, first - last), _untangled(line(at), line(half - at), turn(at))
        )

    if length % 2:
        whole = transform(_stored(signal.along(axis, length, mirrored), axis), axis, 1, scale, final=False)
        return Signal(whole.shape, real_type, lambda place: parts(whole.at(place))[0])
    is_innermost = axis == len(signal.shape) - 1
    both = transform(_stored(signal.along(axis, half, paired), axis), axis, 1, scale, final=is_innermost)
    reals = both.along(axis, length, lambda line, at: part_at(line(at // 2), at % 2))
    return reals._replace(dtype=real_type)
