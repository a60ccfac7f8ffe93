"""The table from NumPy's functions to their traced versions, and the operators that look them up."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.exceptions import AxisError

from lanewise.errors import LanewiseError, ShapeError, UnsupportedError
from lanewise.ir.expr import Expr
from lanewise.ir.failures import RangeError
from lanewise.trace.source import located, unsupported

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

FUNCTIONS: dict[Function, Function] = {}
FOR_COMPLEX: dict[Function, Function | None] = {}  # those that take complex operands; None if as they stand
SUBSCRIPTED: dict[type, Function] = {}  # for the objects that make arrays of subscripts, such as np.mgrid

COMPUTE_OUTSIDE = "Return its operands from the kernel, and do that step outside it."


class BadAxisError(ShapeError, AxisError):
    """A kernel may catch it as NumPy's."""


def implements(*functions: Function) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def name_of(function: Function) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"np.{owner.__name__}.{function.__name__}"
    if function is np.vectorize.__call__:
        return "np.vectorize"
    module = getattr(function, "__module__", None) or "numpy"
    name = getattr(function, "__qualname__", function.__name__)
    return f"{module.replace('numpy', 'np', 1)}.{name}".removeprefix("_operator.")


def call(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    """Trace a NumPy function. One that isn't in the table can still be applied to constants."""
    try:
        if (result := _intercepted(function, arguments, keywords)) is not NotImplemented:
            return result
        if function in FUNCTIONS and has_complex([*arguments, *keywords.values()]):
            if function in FOR_COMPLEX:
                return (FOR_COMPLEX[function] or FUNCTIONS[function])(*arguments, **keywords)
            return _fold(function, arguments, keywords, " of complex numbers", "Work on .real and .imag.")
        if function in FUNCTIONS:
            return FUNCTIONS[function](*arguments, **keywords)
        return _fold(function, arguments, keywords)
    except LanewiseError:
        raise
    except AxisError as error:
        raise BadAxisError(located(f"{name_of(function)}: {error}.")) from None
    except OverflowError as error:
        raise RangeError(located(f"{error}.")) from None
    except (TypeError, ValueError) as error:
        raise unsupported(f"This use of {name_of(function)}", _reason(error)) from error


def _intercepted(function: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    for item in (*arguments, *keywords.values()):
        for part in item if type(item) in (list, tuple) else (item,):
            if isinstance(part, Traceable) and part.intercept:
                return part.intercept(function, arguments, keywords)
    return NotImplemented


def _reason(error: Exception) -> str:
    # Python's complaints about a signature start with the name of our function, not NumPy's.
    before, found, after = str(error).partition("() ")
    return f"It {after}." if found and " " not in before else str(error)


def _fold(
    function: Function,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    of: str = "",
    fix: str = COMPUTE_OUTSIDE,
) -> Any:
    if function.__name__ == "at":  # writes even to read-only arrays
        raise unsupported(name_of(function), COMPUTE_OUTSIDE)
    known, named = constants_of((arguments, keywords), name_of(function) + of, fix)
    return function(*known, **named)


def constants_of(item: Any, use: str, fix: str = COMPUTE_OUTSIDE) -> Any:
    if isinstance(item, Traceable):
        return item.constant(use, fix)
    if type(item) is dict:
        return dict(constants_of(list(item.items()), use, fix))
    return type(item)(constants_of(part, use, fix) for part in item) if type(item) in (list, tuple) else item


def has_complex(items: Iterable[Any]) -> bool:
    for item in items:
        if isinstance(item, Traceable):
            if item.is_complex:
                return True
        elif has_complex(item) if type(item) in (list, tuple) else _is_known_complex(item):
            return True
    return False


def _is_known_complex(item: Any) -> bool:
    return item.dtype.kind == "c" if isinstance(item, np.ndarray | np.generic) else isinstance(item, complex)


def is_traced(item: Any) -> bool:
    return isinstance(item, Traceable) or (isinstance(item, list | tuple) and any(map(is_traced, item)))


def _unary(ufunc: Function) -> Callable[[Any], Any]:
    return lambda self: self.operate(ufunc, self)


def _forward(ufunc: Function) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.operate(ufunc, self, other)


def _binary(ufunc: Function) -> tuple[Callable[[Any, Any], Any], ...]:
    return (
        _forward(ufunc),
        lambda self, other: self.operate(ufunc, other, self),
        lambda self, other: self.update(ufunc, other),
    )


class Traceable:
    """Stands for an array or a Python number whose value comes at run time."""

    intercept: Any = None  # for one whose type depends on the data: it sees each `call` first

    @property
    def is_complex(self) -> bool:
        return False

    def constant(self, use: str, fix: str) -> Any:
        """The real thing, if it is known when compiling. If not, raise that `use` can't be compiled."""
        raise NotImplementedError

    def as_integer(self) -> Expr | None:
        """Its value, if it can serve as an index and isn't known when compiling."""
        return None

    def operate(self, ufunc: Function, *operands: Any) -> Any:
        return call(ufunc, *operands)

    def update(self, ufunc: Function, other: Any) -> Any:
        return self.operate(ufunc, self, other)

    __add__, __radd__, __iadd__ = _binary(np.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract)
    __mul__, __rmul__, __imul__ = _binary(np.multiply)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power)
    __lshift__, __rlshift__, __ilshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _binary(np.right_shift)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __lt__, __le__, __gt__, __ge__ = map(_forward, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_forward, (np.equal, np.not_equal))
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (np.negative, np.positive, np.absolute, np.invert))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return bool(self.constant("A branch on a run-time value", "Use np.where(condition, a, b)."))

    def __index__(self) -> int:
        known = self.constant("Using a run-time value as a Python int", "Pass it as an int argument.")
        if not hasattr(known, "__index__"):
            raise UnsupportedError(located(f"An integer is needed here, and this is {known!r}."))
        return int(known.__index__())

    def __int__(self) -> int:
        return int(self.constant("Using a run-time value as a Python int", "Use .astype(np.int64)."))

    def __float__(self) -> float:
        return float(
            self.constant("Using a run-time value as a Python float", "Use NumPy's functions on it.")
        )

    def __complex__(self) -> complex:
        return complex(
            self.constant("Using a run-time value as a Python complex", "Use NumPy's functions on it.")
        )

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.constant("round() of a run-time value", "Use np.round."), digits)

    def __repr__(self) -> str:
        return repr(self._shown())

    def __str__(self) -> str:
        return str(self._shown())

    def __format__(self, style: str) -> str:
        return format(self._shown(), style)

    def _shown(self) -> Any:
        return self.constant("Formatting a run-time value", "Return it, and format it outside the kernel.")

    # Code that the tracer didn't copy, such as a method, reaches the table through NumPy's own protocols.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        return call(ufunc if method == "__call__" else getattr(ufunc, method), *operands, **keywords)

    def __array_function__(self, function: Function, types: Any, arguments: Any, keywords: Any) -> Any:
        return call(function, *arguments, **keywords)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        use = "Handing a run-time value to code that needs a real array"
        return np.array(self.constant(use, "Write that step as a plain function of NumPy calls."), dtype)
