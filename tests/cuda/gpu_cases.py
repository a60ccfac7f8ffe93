"""The benchmark kernels compiled for a GPU, as the emulated tests and those on a device both use them."""

import os
import re
import subprocess
from functools import cache
from importlib.metadata import files

import lanewise as lw
from cases import CASES, specs_for

ODD, TINY = (13, 37, 70), (1, 1, 1)
EMPTY = [(0, 5, 8), (3, 0, 8), (3, 5, 0)]


def with_constant_weights(name, arguments):
    return [lw.constant(each) if place == CASES[name][2] else each for place, each in enumerate(arguments)]


def compile_for_all(name, calls, target):
    return lw.jit(CASES[name][0]).compile(*specs_for(name, calls), target=target)


@cache
def assemble(ptx):
    """What NVIDIA's assembler says of the PTX, for the chip that it names."""
    chip = re.search(r"\.target (\w+)", ptx)[1]
    (ptxas,) = (path.locate() for path in files("nvidia-cuda-nvcc") if path.name == "ptxas")
    command = [ptxas, "--verbose", f"--gpu-name={chip}", "--output-file", os.devnull, "-"]
    finished = subprocess.run(command, input=ptx, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stderr


def assert_assembles_cleanly(ptx):
    report = assemble(ptx)
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", report)
    assert frames == [("0", "0", "0")] * ptx.count(".entry"), report
    assert not re.search("warning|Performance Loss", report), report
