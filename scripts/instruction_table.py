"""Prints the table in docs/arm.md: the instruction that each target gets for each kind of work."""

import re

import numpy as np
from ml_dtypes import bfloat16

import lanewise as lw

TARGETS = ["cortex-a72", "neoverse-n1", "a64fx", "neoverse-v1", "neoverse-v2", "armv9-a", "apple-m4"]


def product(rows, a, b, into):
    specs = lw.Spec((rows, 256), a), lw.Spec((256, 256), b, constant=True)
    return lambda x, w: x.astype(into) @ w.astype(into).T, specs


def total(dtype, into):
    return lambda x: x.sum(dtype=into), [lw.Spec((4096,), dtype)]


WORK = {
    "int8 GEMM": product(256, np.int8, np.int8, np.int32),
    "uint8 GEMM": product(256, np.uint8, np.uint8, np.int32),
    "uint8 x int8 GEMM": product(256, np.uint8, np.int8, np.int32),
    "int8 GEMV": product(1, np.int8, np.int8, np.int32),
    "uint8 x int8 GEMV": product(1, np.uint8, np.int8, np.int32),
    "int16 GEMM into int64": product(256, np.int16, np.int16, np.int64),
    "bfloat16 GEMM": product(256, bfloat16, bfloat16, np.float32),
    "bfloat16 GEMV": product(1, bfloat16, bfloat16, np.float32),
    "float16 GEMM": product(256, np.float16, np.float16, np.float32),
    "float16 GEMV": product(1, np.float16, np.float16, np.float32),
    "float32 GEMM": product(256, np.float32, np.float32, np.float32),
    "uint8 sum": total(np.uint8, np.int32),
    "int16 sum": total(np.int16, np.int32),
    "byte distance": (lambda a, b: np.abs(a.astype(np.int32) - b).sum(), [lw.Spec((4096,), np.uint8)] * 2),
}


def cell(function, specs, target):
    explained = lw.jit(function).compile(*specs, target=target).explain().partition("At each call")[2]
    name, size = re.search(r"instruction: (\w+) \(.*, (.*)\)", explained).groups()
    return f"`{name}`" + {"scalable": " (SVE)", "in ZA's vector groups": " (ZA)"}.get(size, "")


def table():
    rows = [["Work", *TARGETS], ["---"] * (1 + len(TARGETS))]
    rows += [[name, *(cell(*work, target) for target in TARGETS)] for name, work in WORK.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(table())
