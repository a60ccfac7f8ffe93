"""`make accuracy`: each math function's largest error, over every value where that is possible.

NumPy would take an hour over every float32. So a kernel finds the worst argument in each chunk, against
lanewise's own float64 function, and NumPy then judges that one and a sample of the rest.
"""

import argparse
import sys

import numpy as np
from expansions import BINARY, REFERENCES, arguments, ulp_errors

import lanewise as lw
from lanewise.ir.types import HALVES, float32, float64

NAMES = [name for name in REFERENCES if name != "erfc"]  # which only `math` has, for one number
LIMIT = 4
CHUNK, SAMPLE_STEP = 1 << 20, 4099
SAMPLES = 300_000
TARGETS = ["x86-64", "x86-64-v3"] if lw.Target.host().arch == "x86_64" else ["native"]


def kernel(name, target="native"):
    function = lw.erf if name == "erf" else REFERENCES[name]
    return lw.jit(lambda *operands: function(*operands), target=target, threads=1)


@lw.jit(threads=1)
def rough_errors(got, exact):
    """In units of 2^23 ULP, and infinite for a wrong sign, zero or NaN."""
    rounded = exact.astype(np.float32)
    bits, wanted = got.view(np.int32), rounded.view(np.int32)
    exponent = np.clip(wanted >> 23 & 0xFF, 1, 254).astype(np.int64)
    error = (np.abs(got - exact) * (1023 + 127 - exponent << 52).view(np.float64)).astype(np.float32)
    is_same = (bits == wanted) | (np.isnan(got) & np.isnan(rounded))
    return np.where(
        is_same, 0, np.where(((bits ^ wanted) < 0) | (exact == 0) | np.isnan(error), np.inf, error)
    )


def over_every_half(name, dtype, target):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    return ulp_errors(name, kernel(name, target)(x), x).max()


def over_float32(name, starts, kernels, step=1):
    """For each kernel, over a chunk of bit patterns, `step` apart, from each start."""
    reference, largest = kernel(name), [0.0] * len(kernels)
    wide = lw.jit(lambda x: reference(x.astype(np.float64)), threads=1)
    offsets, bits = np.arange(CHUNK, dtype=np.uint32) * step, np.empty(CHUNK, np.uint32)
    sample, errors = np.arange(0, CHUNK, SAMPLE_STEP), np.empty(CHUNK, float32)
    x, got, exact = bits.view(float32), np.empty(CHUNK, float32), np.empty(CHUNK, float64)
    for start in starts:
        np.add(offsets, np.uint32(start), out=bits)
        wide(x, out=exact)
        for number, each in enumerate(kernels):
            places = np.append(sample, rough_errors(each(x, out=got), exact, out=errors).argmax())
            largest[number] = max(largest[number], ulp_errors(name, got[places], x[places]).max())
    return largest


def over_a_sample(name, dtype, target):
    operands = arguments(name, dtype, SAMPLES)
    return ulp_errors(name, kernel(name, target)(*operands), *operands).max()


def errors_of(name, step):
    """The table's row. A function of two has too many pairs of arguments to try them all."""
    if name in BINARY:
        halves, singles = [np.nan] * 2, [over_a_sample(name, float32, target) for target in TARGETS]
    else:
        halves = [max(over_every_half(name, dtype, target) for target in TARGETS) for dtype in HALVES]
        kernels = [kernel(name, target) for target in TARGETS]
        singles = over_float32(name, range(0, 1 << 32, CHUNK * step), kernels, step)
    return [*halves, *singles, *(over_a_sample(name, float64, target) for target in TARGETS)]


def main():
    parser = argparse.ArgumentParser(description="Measure the math functions' errors.")
    parser.add_argument("--only", action="append", choices=NAMES, help="repeat for each function")
    parser.add_argument("--step", type=int, default=1, help="try one float32 in this many; make it odd")
    options = parser.parse_args()
    columns = [*map(str, HALVES), *(f"{dtype}, `{each}`" for dtype in (float32, float64) for each in TARGETS)]
    print("| Function |", *(f"{column} |" for column in columns))
    print("| --- " * (1 + len(columns)) + "|", flush=True)
    largest = 0
    for name in options.only or NAMES:
        errors = errors_of(name, options.step)
        print(f"| `{name}` |", *("|" if np.isnan(each) else f"{each:.2f} |" for each in errors), flush=True)
        largest = np.nanmax([largest, *errors])
    return int(largest > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
