"""Which of NumPy's functions take complex operands, and what they do with them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.ir.expr import Expr, op
from lanewise.ir.types import COMPLEX_TYPES, is_complex, part_type
from lanewise.trace.array import Array
from lanewise.trace.complex import elementary
from lanewise.trace.complex.elementary import is_nan, precedes, scaled
from lanewise.trace.complex.pairs import conjugate, pair, parts
from lanewise.trace.operands import as_array, deliver, elementwise, sample
from lanewise.trace.scalars import Number
from lanewise.trace.source import unsupported
from lanewise.trace.table import FOR_COMPLEX, FUNCTIONS, Function, call, implements
from lanewise.trace.ufuncs import UFUNCS, Build
from lanewise.trace.value import Place, Value, compute


def _extreme(first_wins: Callable[[Expr, Expr], Expr], nan_wins: bool) -> Build:
    return lambda a, b: op("select", is_nan(a if nan_wins else b) | first_wins(a, b), a, b)


_at_most = functools.partial(precedes, False)

_NAMED_ALIKE = (
    "sqrt exp expm1 log log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
)
_ROWS: dict[np.ufunc, Build] = {
    np.conjugate: conjugate,
    np.absolute: elementary.absolute,
    np.sign: elementary.sign,
    np.rint: lambda z: pair(*(op("rint", part) for part in parts(z))),
    np.isnan: is_nan,
    np.isinf: elementary.is_infinite,
    np.isfinite: elementary.is_finite,
    np.less: functools.partial(precedes, True),
    np.less_equal: _at_most,
    np.greater: lambda a, b: precedes(True, b, a),
    np.greater_equal: lambda a, b: _at_most(b, a),
    np.minimum: _extreme(_at_most, True),
    np.maximum: _extreme(lambda a, b: _at_most(b, a), True),
    np.fmin: _extreme(_at_most, False),
    np.fmax: _extreme(lambda a, b: _at_most(b, a), False),
    np.power: elementary.power,
    np.float_power: elementary.power,
    np.exp2: lambda z: elementary.exp(scaled(z, math.log(2))),
    np.log2: lambda z: scaled(elementary.log(z), math.log2(math.e)),
    np.log10: lambda z: scaled(elementary.log(z), math.log10(math.e)),
    **{getattr(np, name): getattr(elementary, name) for name in _NAMED_ALIKE.split()},
}

# What is written for real numbers means the same for complex ones in these, given the rows above.
_ALIKE = """
    add subtract multiply divide negative positive square reciprocal equal not_equal logical_and logical_or
    logical_xor logical_not where select isclose allclose array_equal array_equiv sum nansum mean average
    cumsum cumulative_sum any all count_nonzero trace diff ediff1d gradient trapezoid matmul matvec dot
    inner outer tensordot einsum kron cross convolve polyval array asarray asanyarray ascontiguousarray
    asfortranarray astype copy copyto result_type shape ndim size zeros_like ones_like empty_like full
    full_like linspace meshgrid diag diagflat diagonal tril triu reshape ravel squeeze expand_dims
    atleast_1d atleast_2d atleast_3d transpose swapaxes moveaxis rollaxis matrix_transpose flip fliplr
    flipud rot90 roll broadcast_to broadcast_arrays repeat tile pad resize concatenate stack hstack vstack
    dstack column_stack block append insert delete unstack split array_split hsplit vsplit dsplit take
    take_along_axis put put_along_axis putmask place choose compress extract nonzero flatnonzero argwhere
    fill_diagonal ndarray.astype ndarray.view ndarray.copy lib.stride_tricks.sliding_window_view
    linalg.matmul linalg.matrix_transpose linalg.outer linalg.tensordot linalg.trace linalg.diagonal
    linalg.cross add.reduce add.accumulate add.reduceat logical_and.reduce logical_or.reduce
    correlate vecmat cov nancumsum nanprod nancumprod nanmean vander polyder polynomial.polynomial.polyval
    ndarray.compress ndarray.flat ndarray.nonzero ndarray.put polyadd polysub apply_along_axis
    linalg.multi_dot sinc ndarray.choose ndarray.diagonal ndarray.trace ndarray.item ndarray.tolist
    subtract.reduce subtract.accumulate polyint polyadd polysub trim_zeros piecewise apply_along_axis
    vectorize.__call__
"""


def _by_type(real: Build, on_complex: Build) -> Build:
    return lambda *operands: (on_complex if is_complex(operands[0].dtype) else real)(*operands)


def allow(*functions: Function) -> None:
    """Let these take complex operands as they stand."""
    FOR_COMPLEX.update(dict.fromkeys(functions))


def also_complex(*functions: Function) -> Callable[[Function], Function]:
    """`implements`, for real and complex operands alike."""
    allow(*functions)
    return implements(*functions)


def _only_complex(*functions: Function) -> Callable[[Function], None]:
    return lambda implementation: FOR_COMPLEX.update(dict.fromkeys(functions, implementation))


UFUNCS.update({ufunc: _by_type(UFUNCS[ufunc], row) for ufunc, row in _ROWS.items() if ufunc in UFUNCS})
allow(*_ROWS, len, pow, sum, operator.getitem, operator.setitem, *(dtype.type for dtype in COMPLEX_TYPES))
for _name in _ALIKE.split():
    if hasattr(np, _name.partition(".")[0]):  # older NumPy lacks a few
        allow(operator.attrgetter(_name)(np))
for _ufunc in [function for function in FOR_COMPLEX if isinstance(function, np.ufunc)]:
    allow(_ufunc.outer, _ufunc.at)


def _part(value: Value, which: int) -> Value:
    dtype = part_type(value.dtype)
    if value.raw:
        *outer, start = value.place
        return replace(value, place=(*outer, start + which * dtype.itemsize), dtype=dtype)
    return compute("imag" if which else "real", value.shape, lambda place: parts(value.at(place))[which])


def _part_view(array: Array, which: int) -> Array:
    def write(parent: Value, new: Value) -> Value:
        def element(place: Place) -> Expr:
            real, imag = parts(parent.at(place))
            return pair(real, new.at(place)) if which else pair(new.at(place), imag)

        return compute("assign", parent.shape, element)

    if array.scalar:
        return Array(_part(array.value, which), scalar=True)
    return array.viewed(lambda value: _part(value, which), write, strided=True)


@also_complex(np.real)
def _real(val: Any) -> Any:
    if isinstance(val, Number):
        return val.real
    array = as_array(val)
    return _part_view(array, 0) if is_complex(array.dtype) else array


@also_complex(np.imag)
def _imag(val: Any) -> Any:
    if isinstance(val, Number):
        return val.imag
    array = as_array(val)
    if is_complex(array.dtype):
        return _part_view(array, 1)
    zeros = call(np.zeros_like, array).value
    return Array(zeros, scalar=array.scalar, frozen="the imaginary part of a real array")


@also_complex(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate_method(array: Array) -> Any:
    return call(np.conjugate, array) if is_complex(array.dtype) else array


def joined(real: Any, imag: Any) -> Array:
    """The complex array with these parts, which have one float type."""
    return elementwise("complex", pair, [real, imag], [real.dtype] * 2)


@also_complex(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    array = as_array(z)
    turn = call(np.arctan2, array.imag if is_complex(array.dtype) else 0, array.real)
    return turn * (180 / math.pi) if deg else turn


also_complex(np.iscomplexobj)(lambda x: np.iscomplexobj(sample(x)))
also_complex(np.isrealobj)(lambda x: np.isrealobj(sample(x)))
also_complex(np.iscomplex)(lambda x: as_array(x).imag != 0)
also_complex(np.isreal)(lambda x: call(np.imag, x) == 0)


@also_complex(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return call(np.dot, as_array(a).ravel().conj(), as_array(b).ravel())


def _conjugating_first(function: Function, /, first: Any, *others: Any, **keywords: Any) -> Any:
    return FUNCTIONS[function](as_array(first).conj(), *others, **keywords)


FOR_COMPLEX.update(
    {each: functools.partial(_conjugating_first, each) for each in (np.vecdot, np.linalg.vecdot)}
)


@_only_complex(np.round, np.around)
def _round(a: Any, decimals: int = 0, out: Any = None) -> Array:
    array = as_array(a)
    return deliver(joined(array.real.round(decimals), array.imag.round(decimals)), out)


@_only_complex(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, *others: Any, **keywords: Any) -> Array:
    array = as_array(x)
    real, imag = (call(np.nan_to_num, part, True, *others, **keywords) for part in (array.real, array.imag))
    return deliver(joined(real, imag), None if copy or array.scalar else array)


def _spread(
    root: bool, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *others: Any, **keywords: Any
) -> Array:
    if dtype is not None:
        raise unsupported("A variance of complex numbers with a dtype", "Convert the array first.")
    array = as_array(a)
    real, imag = (part.var(axis, None, None, *others, **keywords) for part in (array.real, array.imag))
    return deliver(call(np.sqrt, real + imag) if root else real + imag, out, "unsafe")


FOR_COMPLEX.update({np.var: functools.partial(_spread, False), np.std: functools.partial(_spread, True)})


@_only_complex(np.linalg.vector_norm)
def _vector_norm(x: Any, *, ord: Any = 2, **keywords: Any) -> Any:
    """The usual norm needs no root of each element."""
    array = as_array(x)
    if ord != 2:
        return call(np.linalg.vector_norm, abs(array), ord=ord, **keywords)
    return call(np.sqrt, (array.real * array.real + array.imag * array.imag).sum(**keywords))
