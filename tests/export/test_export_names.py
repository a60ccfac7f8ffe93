"""An export takes no name of the C library's: not a symbol, a macro, a header or a library."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.exporter.names import require_function_name

needs_linux = pytest.mark.skipif(
    platform.system() != "Linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)


def export(folder, name, kernel=lambda x: x + 1, spec=None):
    spec = spec or lw.Spec((4,), np.float32)
    return lw.export(kernel, spec, targets=[lw.Target.host()], directory=folder, name=name)


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (
            "sleep clone truncate y0 j1 cabsf expf128 pthread_create dlopen environ optarg",
            "replace the C library's",
        ),
        ("fgetln issetugid strlcpy rsqrt sinpif free_sized end main", "replace the C library's"),
        ("pthread stdc", r"replace the C library's \w+_variant"),
        ("FILE va_arg EDOM isless __udivti3 _Unwind_Resume", "is reserved"),
        ("math stdint features string omp immintrin arm_neon", r"hide the system's <\w+\.h>"),
        ("m c dl rt util mvec gcc gcc_s atomic", r"gives lib\w+\.a"),
    ],
)
def test_a_name_of_the_systems_is_refused(tmp_path, names, complaint):
    for name in names.split():
        with pytest.raises(lw.ArgumentError, match=f"'{name}' .*{complaint}.* name= or --name"):
            export(tmp_path, name)
    assert not list(tmp_path.iterdir())


def test_the_functions_own_name_is_refused_too(tmp_path):
    def truncate(x):
        return np.trunc(x)

    with pytest.raises(lw.ArgumentError, match="C library's truncate"):
        export(tmp_path, None, truncate)


def test_ordinary_names_are_free():
    for name in [
        "f",
        "g",
        "add",
        "linear",
        "softmax",
        "gelu",
        "norm",
        "topk",
        "total",
        "stride",
        "quantize",
        "mean",
        "run",
        "prepare",
        "sleep2",
    ]:
        assert require_function_name(name) == name


def defined_in(path, *options):
    listing = subprocess.check_output(["nm", "--defined-only", "--extern-only", *options, path], text=True)
    return set(re.findall(r"(?m)^\w+ [B-Za-z] ([\w.]+)", listing))


@needs_linux
def test_every_symbol_of_this_machines_c_library_is_refused():
    paths = set(re.findall(r"/\S*/(?:lib[cm]\.so|ld-)\S*", Path("/proc/self/maps").read_text()))
    symbols = {symbol for path in paths for symbol in defined_in(path, "--dynamic")}
    assert {"sleep", "cos"} <= symbols
    for symbol in symbols:
        with pytest.raises(lw.ArgumentError):
            require_function_name(symbol)


@needs_linux
def test_a_library_defines_only_the_names_that_are_checked(tmp_path):
    table = np.arange(1 << 14, dtype=np.float32).reshape(-1, 4)
    _, library = export(tmp_path, "run", lambda w: table @ w.T, lw.Spec((4, 4), np.float32, constant=True))
    in_c = {symbol for symbol in defined_in(library) if "." not in symbol}
    assert in_c == {"run", "run_variant", "run_pack", "run_packed_size"}


@needs_linux
def test_a_parameter_may_have_a_macros_name(tmp_path):
    header, _ = export(tmp_path, "shift", lambda EDOM: EDOM + 1, lw.Spec(("BUFSIZ",), np.float32))
    includes = ["-include", "errno.h", "-include", "stdio.h"]
    subprocess.run(["cc", "-fsyntax-only", "-Werror", *includes, "-x", "c", header], check=True)
