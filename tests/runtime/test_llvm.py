import ctypes
import sys
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.runtime.llvm import assembly, compile_glue
from lanewise.targets import llvm_machine


def test_loaded_code_runs():
    library = compile_glue("define i64 @answer() { ret i64 42 }", ["answer"])
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library["answer"])() == 42


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_is_freed_after_its_library():
    def is_mapped(address):
        lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [[int(end, 16) for end in span.split("-")] for span, mode, *_ in lines if "r" in mode]
        return any(start <= address < stop for start, stop in spans)

    # Too long for the next library to take all of its place.
    padding = "@padding = constant [1000000 x i8] zeroinitializer"
    library = compile_glue(f"{padding}\ndefine void @nothing() {{ ret void }}", ["padding"])
    address = library["padding"] + 500_000
    assert is_mapped(address)
    del library
    compile_glue("define void @nothing() { ret void }", ["nothing"])
    assert not is_mapped(address)


def test_an_undefined_symbol_is_an_error():
    with pytest.raises(lw.LanewiseError, match="can't be loaded"):
        compile_glue("declare void @absent()\ndefine void @f() { call void @absent() ret void }", ["f"])


def test_nvptx_gives_ptx():
    ir = "define ptx_kernel void @one(ptr addrspace(1) %p) { store i32 1, ptr addrspace(1) %p ret void }"
    ptx = assembly(ir, llvm_machine(lw.Target("sm_80")))
    assert ".target sm_80" in ptx
    assert ".entry one" in ptx
