"""The functions of `np.fft`. The length of each transform is compiled in."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lanewise.errors import ShapeError
from lanewise.ir.expr import Expr, const, guard
from lanewise.ir.index import as_index
from lanewise.ir.types import DType, complex64, part_type
from lanewise.trace.array import Array
from lanewise.trace.complex.functions import also_complex
from lanewise.trace.complex.pairs import pair, parts
from lanewise.trace.elements import checked_dtype
from lanewise.trace.fft import passes
from lanewise.trace.fft.passes import Signal
from lanewise.trace.indexing import WHOLE
from lanewise.trace.operands import as_array, cast_value, deliver, same_size
from lanewise.trace.recording import recording, sizes
from lanewise.trace.scalars import one_or_many, to_index
from lanewise.trace.source import located
from lanewise.trace.table import call, implements
from lanewise.trace.value import Place, compute, with_entry

Kind: TypeAlias = Literal["fft", "ifft", "rfft", "irfft"]

# The power of the length that a forward transform divides by. An inverse takes the rest.
_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _resized(signal: Signal, axis: int, length: int) -> Signal:
    """Cut short, or padded with zeros."""
    old, zero = signal.shape[axis], const(0, part_type(signal.dtype))

    def at(place: Place) -> Expr:
        return pair(*(guard(place[axis] - old, part, zero) for part in parts(signal.at(place))))

    return Signal(with_entry(signal.shape, axis, as_index(length)), signal.dtype, at)


def _step(signal: Signal, kind: Kind, axis: int, given: Any, norm: Any, *, final: bool) -> Signal:
    size = signal.shape[axis]
    usual = (size - 1) * 2 if kind == "irfft" else size
    length = sizes().specialise(usual if given is None else to_index(given))
    if length < 1:
        raise ShapeError(located(f"A Fourier transform needs at least one point, and this has {length}."))
    if norm not in _NORMS:
        raise ValueError('Its norm must be "backward", "ortho" or "forward".')
    if given is None:
        signal = signal._replace(shape=with_entry(signal.shape, axis, as_index(sizes().specialise(size))))
    scale = length ** -(1 - _NORMS[norm] if kind[0] == "i" else _NORMS[norm])
    signal = _resized(signal, axis, length // 2 + 1 if kind == "irfft" else length)
    if kind == "rfft":
        return passes.from_real(signal, axis, scale)
    if kind == "irfft":
        return passes.to_real(signal, axis, length, scale)
    return passes.transform(signal, axis, 1 if kind == "ifft" else -1, scale, final=final)


def _transformed(array: Array, steps: Sequence[tuple[Kind, Any, Any]], norm: Any, out: Any) -> Array:
    """Each step has an axis, and a length or None."""
    if not steps:
        return array
    dtype, recording().in_norm = checked_dtype(array.dtype), True
    for kind, _, _ in steps:
        dtype = checked_dtype(getattr(np.fft, kind)(np.ones(2, dtype)).dtype)
    wide: DType = np.promote_types(dtype, complex64)
    value = array.value
    signal = Signal(value.shape, wide, lambda place: value.at(place).cast(wide))
    for number, (kind, axis, length) in enumerate(steps, 1):
        along = normalize_axis_index(int(axis), array.ndim)
        signal = _step(signal, kind, along, length, norm, final=number == len(steps))
    result = Array(cast_value(compute("fft", signal.shape, signal.at), dtype), permuted=array.permuted)
    if out is not None:
        problem = "The shape of `out` isn't that of the transform."
        if out.ndim != result.ndim:
            raise ShapeError(located(problem))
        for own, wanted in zip(out.extents, result.extents, strict=True):
            same_size(own, wanted, problem)
    return deliver(result, out)


def _along_one(kind: Kind, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Array:
    return _transformed(as_array(a), [(kind, axis, n)], norm, out)


def _along_many(
    kind: Kind, usual: Any, a: Any, s: Any = None, axes: Any = ..., norm: Any = None, out: Any = None
) -> Array:
    array, axes = as_array(a), usual if axes is ... else axes
    if axes is None:
        axes = range(-(array.ndim if s is None else len(s)), 0)
    lengths = [None] * len(axes) if s is None else list(s)
    if len(lengths) != len(axes):
        raise ValueError("Its `s` and its `axes` must be equally long.")
    inner: Kind = "ifft" if kind[0] == "i" else "fft"
    steps: list[tuple[Kind, Any, Any]] = [
        (inner, axis, array.shape[axis] if length is not None and length == -1 else length)
        for axis, length in zip(axes, lengths, strict=True)
    ]
    if kind != inner:
        steps[-1] = (kind, *steps[-1][1:])
    return _transformed(array, steps if kind == "irfft" else steps[::-1], norm, out)


for _kind in ("fft", "ifft", "rfft", "irfft"):
    also_complex(getattr(np.fft, _kind))(functools.partial(_along_one, _kind))
    also_complex(getattr(np.fft, f"{_kind}2"))(functools.partial(_along_many, _kind, (-2, -1)))
    also_complex(getattr(np.fft, f"{_kind}n"))(functools.partial(_along_many, _kind, None))


def _swapped(norm: Any) -> Any:
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


@also_complex(np.fft.hfft)
def _hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Array:
    return _along_one("irfft", as_array(a).conj(), n, axis, _swapped(norm), out)


@also_complex(np.fft.ihfft)
def _ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return call(np.conjugate, _along_one("rfft", a, n, axis, _swapped(norm), out), out=out)


def _shifted(inverse: bool, x: Any, axes: Any = None) -> Any:
    array = as_array(x).copy()
    for axis in range(array.ndim) if axes is None else one_or_many(axes):
        before = [WHOLE] * normalize_axis_index(axis, array.ndim)
        cut = (array.shape[axis] + (not inverse)) // 2
        array = call(np.concatenate, [array[(*before, slice(cut, None))], array[(*before, slice(cut))]], axis)
    return array


also_complex(np.fft.fftshift)(functools.partial(_shifted, False))
also_complex(np.fft.ifftshift)(functools.partial(_shifted, True))


@implements(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    steps = call(np.arange, n)
    return call(np.where, steps < (n + 1) // 2, steps, steps - n) * (1.0 / (n * d))


@implements(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return call(np.arange, n // 2 + 1) * (1.0 / (n * d))
