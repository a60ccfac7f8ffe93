"""The warm call: a built-in function that tries native entries in turn, and last the slow call."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from lanewise.runtime.call.entry import Entry
from lanewise.runtime.call.state_guards import LAYOUTS
from lanewise.runtime.capsules import capsule_pointer
from lanewise.runtime.cpu.context import services
from lanewise.runtime.cuda.arrays import DeviceArray
from lanewise.runtime.llvm import Library, compile_glue, packaged
from lanewise.trace.state import ABSENCES, MISSING

METH_FASTCALL, METH_KEYWORDS = 0x80, 0x2
# Places in NumPy's C API table.
NUMPY_FUNCTIONS = {"PyArray_Return": 76, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
HELPERS = (
    "destination",
    "overlap",
    "take_over",
    "absence",
    "apart",
    "laid",
    "view_of",
    "take_attribute",
    "take_entry",
    "take_item",
    "passes",
    "same_items",
    "release",
    "device_array",
    "borrowed",
    "facade",
    "waiting",
)
SLOT_NAMES = {"WordsName": "_words", "DtypeName": "dtype", "OwnerName": "owner"}  # of a DeviceArray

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


class Link(ctypes.Structure):
    """warm.ll's %Link. Callers follow these with no lock, so none changes or dies before the built-in."""

    _fields_ = (("next", ctypes.c_void_p), ("entry", ctypes.c_void_p))


class Loaded(NamedTuple):
    library: Library
    entry: Entry  # keeps alive the objects that the code refers to


def loaded(entry: Entry) -> Loaded:
    return Loaded(compile_glue(entry.ir, ["attempt"], {**_shared_code().symbols, **entry.imports}), entry)


def dispatcher(slow_call: Callable[..., Any], entries: Sequence[Loaded]) -> Callable[..., Any]:
    links = (Link * (len(entries) + 1))()  # the first has no entry
    for number, each in enumerate(entries, 1):
        links[number - 1].next = ctypes.addressof(links[number])
        links[number].entry = each.library["attempt"]
    own = slow_call, ctypes.addressof(links), links, entries
    call: Callable[..., Any] = _new_builtin(ctypes.addressof(_shared_code().dispatch), own, None)
    return call


def binder(method: type) -> Any:
    """A `__get__` that gives `method(kernel, instance)`."""
    return _new_builtin(ctypes.addressof(_shared_code().bind), method, None)


class _Shared(NamedTuple):
    dispatch: MethodDef
    bind: MethodDef
    symbols: dict[str, int]  # that entries use


@cache
def _shared_code() -> _Shared:
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    table = ctypes.cast(capsule_pointer(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    imports = {name: table[place] for name, place in NUMPY_FUNCTIONS.items()}
    imports |= {"PyArray_Type": id(np.ndarray), "Py_None": id(None), "enter": services()["enter"]}
    imports |= {"Missing": id(MISSING), "Absences": id(ABSENCES)}
    imports |= {"DeviceArray": id(DeviceArray), "Py_False": id(False)}
    imports |= {symbol: id(name) for symbol, name in SLOT_NAMES.items()}
    ir = "\n".join([LAYOUTS, *(packaged(f"runtime/call/{name}.ll") for name in ("warm", "state", "device"))])
    library = compile_glue(ir, ["dispatch", "bind", *HELPERS], imports, optimise=True)
    dispatch, bind = (
        MethodDef(name, library[symbol], METH_FASTCALL | METH_KEYWORDS, None)
        for name, symbol in [(b"kernel", "dispatch"), (b"__get__", "bind")]
    )
    # A built-in reads its definition even as the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, dispatch, bind, MISSING, ABSENCES, SLOT_NAMES)))
    return _Shared(dispatch, bind, imports | {name: library[name] for name in HELPERS})
