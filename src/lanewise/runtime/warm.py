"""The warm call: a built-in function that tries native entries in turn, and last the slow call."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from lanewise.runtime.capsules import capsule_pointer
from lanewise.runtime.context import services
from lanewise.runtime.entry import HEAD, Entry
from lanewise.runtime.llvm import compile_glue, packaged

METH_FASTCALL, METH_KEYWORDS = 0x80, 0x2
NUMPY_FUNCTIONS = {"PyArray_Return": 76, "PyArray_NewFromDescr": 94}  # places in NumPy's C API table
HELPERS = ("append", "destination", "execute", "deliver")

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
Append = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class MethodDef(ctypes.Structure):
    _fields_ = (
        ("ml_name", ctypes.c_char_p),
        ("ml_meth", ctypes.c_void_p),
        ("ml_flags", ctypes.c_int),
        ("ml_doc", ctypes.c_char_p),
    )


class Link(ctypes.Structure):
    """warm.ll's %Link. Callers follow these with no lock, so none moves or dies before the built-in."""

    _fields_ = (("next", ctypes.c_void_p), ("entry", ctypes.c_void_p))


class Dispatcher:
    def __init__(self, slow_call: Callable[..., Any]) -> None:
        self._first = Link()  # it has no entry
        self._kept: list[object] = [self._first]  # all that the native code points to
        definition, self._imports = _shared_code()
        own = slow_call, ctypes.addressof(self._first), self._kept
        self.call: Callable[..., Any] = _new_builtin(ctypes.addressof(definition), own, None)

    def add(self, entry: Entry) -> None:
        """It is tried after those that were added before it."""
        library = compile_glue(entry.ir, ["attempt"], self._imports, cached=False)  # it holds addresses
        link = Link(None, library["attempt"])
        self._kept.append((link, library, entry))
        Append(self._imports["append"])(ctypes.byref(self._first), ctypes.byref(link))


@cache
def _shared_code() -> tuple[MethodDef, dict[str, int]]:
    """The definition of the built-in, and the symbols that entries use."""
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    table = ctypes.cast(capsule_pointer(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    imports = {name: table[place] for name, place in NUMPY_FUNCTIONS.items()}
    imports |= {"PyArray_Type": id(np.ndarray), "Py_Ellipsis": id(...), "enter": services()["enter"]}
    library = compile_glue(f"{HEAD}\n{packaged('runtime/warm.ll')}", ["dispatch", *HELPERS], imports)
    definition = MethodDef(b"kernel", library["dispatch"], METH_FASTCALL | METH_KEYWORDS, None)
    # A built-in reads its definition even as the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, definition)))
    return definition, imports | {name: library[name] for name in HELPERS}
