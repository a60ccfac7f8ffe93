"""The warm call: a built-in function that tries native entries in turn, and last the slow call."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from lanewise.runtime.capsules import capsule_pointer
from lanewise.runtime.entry import HEAD, Entry
from lanewise.runtime.llvm import Library, compile_glue, packaged

METH_FASTCALL, METH_KEYWORDS = 0x80, 0x2
NUMPY_FUNCTIONS = {"PyArray_Return": 76, "PyArray_NewFromDescr": 94}  # places in NumPy's C API table
HELPERS = ("destination", "execute", "deliver")

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class MethodDef(ctypes.Structure):
    _fields_ = (
        ("ml_name", ctypes.c_char_p),
        ("ml_meth", ctypes.c_void_p),
        ("ml_flags", ctypes.c_int),
        ("ml_doc", ctypes.c_char_p),
    )


class _EntryAddress(int):
    """Keeps alive the code at this address, and the objects that the code refers to."""

    owners: tuple[Library, Entry]


class Dispatcher:
    def __init__(self, slow_call: Callable[..., Any]) -> None:
        self._candidates: list[object] = [slow_call]
        definition, self._imports = _shared_code()
        self.call: Callable[..., Any] = _new_builtin(ctypes.addressof(definition), self._candidates, None)

    def add(self, entry: Entry) -> None:
        """It is tried after those that were added before it."""
        library = compile_glue(entry.ir, ["attempt"], self._imports, cached=False)  # it holds addresses
        address = _EntryAddress(library["attempt"])
        address.owners = library, entry
        self._candidates.append(address)


@cache
def _shared_code() -> tuple[MethodDef, dict[str, int]]:
    """The definition of the built-in, and the symbols that entries use."""
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    table = ctypes.cast(capsule_pointer(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    imports = {name: table[place] for name, place in NUMPY_FUNCTIONS.items()}
    imports |= {"PyArray_Type": id(np.ndarray), "Py_Ellipsis": id(...)}
    library = compile_glue(f"{HEAD}\n{packaged('runtime/warm.ll')}", ["dispatch", *HELPERS], imports)
    definition = MethodDef(b"kernel", library["dispatch"], METH_FASTCALL | METH_KEYWORDS, None)
    # A built-in reads its definition even as the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, definition)))
    return definition, imports | {name: library[name] for name in HELPERS}
