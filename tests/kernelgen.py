"""Seeded random kernels, with their inputs and NumPy's results. `str(generate(seed))` is a repro.

A kernel grows a line at a time, and a line is kept if NumPy runs it. Its conditioning doesn't matter, since
the oracle knows how far each element may be from NumPy's. So a mismatch is a fault.
"""

import linecache
import random
import re
import warnings
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

import lanewise as lw
from kernel_steps import (
    ACROSS,
    ARITHMETIC,
    DEQUANTISED,
    EPILOGUES,
    JUMPS,
    MOVES,
    PRODUCTS,
    QUANTISED,
    ROWS,
    SIGNALS,
    STEPS,
    SUMS,
    WIDENED,
)
from lanewise.agreement import Reference
from lanewise.ir.types import ELEMENT_TYPES, HALVES, INTEGERS, bfloat16, float32, float64, is_float, limits

NAMESPACE = {
    "np": np,
    "lw": lw,
    "bfloat16": ml_dtypes.bfloat16,
    "windows": np.lib.stride_tricks.sliding_window_view,
    "TABLE": np.arange(16, dtype=np.int8) ** 2 - 99,
}
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 40, 64, 67]
LENGTHS = [16, 17, 28, 32, 48, 60, 64, 80, 100, 130, 320, 8400]
STRETCHED = {"M": 11, "N": 13, "K": 19, "B": 10}  # none is in SIZES, or another size stretched
MAX_ELEMENTS = 100_000
FLAVOURS = ["normal"] * 6 + ["spread", "tiny", "huge", "any", "special", "few", "offset", "equal"]


@dataclass
class Kernel:
    seed: int
    source: str
    arguments: tuple
    dynamic: dict  # an argument's position -> for each axis, the name of its run-time size or None

    @cached_property
    def reference(self):
        return Reference(self.function, self.arguments)

    @cached_property
    def function(self):
        path = f"kernel_{self.seed}.py"
        linecache.cache[path] = (len(self.source), None, self.source.splitlines(keepends=True), path)
        namespace = dict(NAMESPACE)
        exec(compile(self.source, path, "exec"), namespace)
        return namespace["kernel"]

    def resized(self, choose):
        """The arguments, cut or repeated to new run-time sizes."""
        names = sorted({name for axes in self.dynamic.values() for name in axes if name})
        sizes = {name: choose.choice([None, *SIZES[:13]]) for name in names}
        arguments = list(self.arguments)
        for place, axes in self.dynamic.items():
            shape = [sizes.get(name) or size for name, size in zip(axes, arguments[place].shape, strict=True)]
            arguments[place] = np.resize(arguments[place], shape)
        return arguments

    def __str__(self):
        described = [
            f"# {value.dtype}{list(value.shape)} strides={value.strides} run-time={self.dynamic.get(at)}"
            for at, value in enumerate(self.arguments)
        ]
        return "\n".join([f"# kernelgen.generate({self.seed})", *described, self.source])


def spelled(dtype):
    return "bfloat16" if dtype == bfloat16 else f"np.{np.dtype(dtype)}"


def floats(rng, flavour, dtype, shape):
    info, normal = ml_dtypes.finfo(dtype), rng.standard_normal(shape)
    least = info.minexp - info.nmant

    def scaled(low, high):
        return np.ldexp(normal, rng.integers(low, high, shape if rng.random() < 0.5 else ()))

    def with_specials():
        specials = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, float(info.max), float(info.tiny), 2.0**least]
        chosen = rng.choice(rng.choice(specials, 3), shape)
        return np.where(rng.random(shape) < rng.choice([0.02, 0.2, 1]), chosen, normal)

    make = {
        "normal": lambda: normal * rng.choice([0.5, 1, 3, 40]),
        "spread": lambda: np.ldexp(normal, rng.integers(-12, 12, shape)),
        "tiny": lambda: scaled(least, info.minexp + 8),
        "huge": lambda: scaled(info.maxexp - 8, info.maxexp - 1),
        "any": lambda: scaled(least, info.maxexp - 1),
        "special": with_specials,
        "few": lambda: rng.choice([-2, -1, -0.5, -0.0, 0.0, 0.1, 0.5, 1, 3, 49], shape),
        "offset": lambda: normal + rng.choice([100, -3000]),
        "equal": lambda: np.full(shape, rng.standard_normal()),
    }
    with np.errstate(all="ignore"):
        return np.asarray(make[flavour]()).astype(dtype)


class Builder:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.sizes = {name: self.random.choice(SIZES) for name in "MNK"} | {"B": self.random.randint(1, 3)}
        chance = self.random.choice([0.2, 0.2, 0.8])
        self.run_time = {name for name in self.sizes if self.random.random() < chance}
        self.flavours = self.random.choice([["normal"], FLAVOURS, FLAVOURS, FLAVOURS[5:]])
        self.values = {}
        self.parameters, self.dynamic, self.lines = [], {}, []
        self.stretched = {}

    @property
    def stretches(self):
        """A run-time size that comes to 1 doesn't broadcast, so each line must also run at larger ones."""
        factors = {2: 7, 3: 7}  # to well past the ends of any slice
        return {
            name: (factors | {1: STRETCHED[name]}).get(self.sizes[name] or 1, 3) for name in self.run_time
        }

    def argument(self, dtype, *axes):
        """An axis is a number or the name of a size."""
        name = f"x{len(self.parameters)}"
        value = self.laid_out(self.data(np.dtype(dtype), [self.sizes.get(axis, axis) for axis in axes]))
        if self.run_time.intersection(axes):
            self.dynamic[len(self.parameters)] = tuple(a if a in self.run_time else None for a in axes)
        self.parameters.append(name)
        self.values[name] = value
        shape = [size or int(axis in self.run_time) for axis, size in zip(axes, value.shape, strict=True)]
        whole = value if value.size else np.ones(shape, value.dtype)
        self.stretched[name] = np.tile(whole, [self.stretches.get(axis, 1) for axis in axes])
        return name

    def data(self, dtype, shape):
        if dtype.names:
            records = np.empty(shape, dtype)
            for name in dtype.names:
                records[name] = self.data(dtype[name].base, records[name].shape)
            return records
        alike = [each for each in self.values.values() if (each.dtype, each.shape) == (dtype, tuple(shape))]
        if alike and self.random.random() < 0.2:
            return np.array(self.random.choice(alike), order="C")
        if is_float(dtype):
            return floats(self.rng, self.random.choice(self.flavours), dtype, shape)
        low, high = limits(dtype)
        if self.random.random() < 0.2:
            return np.asarray(self.rng.choice(np.array([low, high], dtype), shape))
        if self.random.random() < 0.3:
            middle = self.random.choice([0, 0, (low + high + 1) // 2])  # near a usual zero point
            low, high = max(low, middle - 9), min(high, middle + 9)
        return self.rng.integers(low, high, shape, dtype, endpoint=True)

    def laid_out(self, value):
        layout = self.random.choice(["dense"] * 6 + ["transposed", "strided", "reversed", "unaligned"])
        if layout == "dense" or not value.ndim:
            return value
        if layout == "unaligned":
            result = np.ndarray(value.shape, value.dtype, np.zeros(value.nbytes + 1, np.uint8), offset=1)
        elif layout == "transposed":
            result = np.empty_like(value, order="F")
        else:
            step = 2 if layout == "strided" else -1
            axis = self.random.randrange(value.ndim)
            result = np.repeat(value, abs(step), axis)[(slice(None),) * axis + (slice(None, None, step),)]
        result[...] = value
        return result

    def pick(self, latest):
        """Values for a step's placeholders."""
        choose, names = self.random.choice, list(self.values)
        rank = max(self.values[latest].ndim, 1)
        return {
            "a": latest,
            "b": choose(names),
            "c": choose(names),
            "axis": self.random.randrange(-rank, rank),
            "axes": choose([None, -1, -1, 0, rank - 1, (0, -1)]),
            "keep": choose([True, False]),
            "n": choose([1, 2, 3, 5]),
            "i": self.random.randint(-4, 4),
            "j": self.random.randint(-4, 9),
            "f": choose([0.5, -1.25, 3.0, 0.1]),
            "type": spelled(choose(ELEMENT_TYPES)),
            "int": spelled(choose(INTEGERS)),
        }

    def add(self, step, latest, **given):
        """Try to add a line. Returns the name of its result, or `latest` if it wasn't kept."""
        name = f"t{len(self.lines)}"
        fields = self.pick(latest) | given | {"t": name}
        template = step if "{t}" in step else "{t} = " + step
        line = template.format(**fields)
        operands = set(re.findall(r"\b[xt]\d+\b", line)) - {name}
        result = self.attempt(line, name, self.values)
        if result is None or not self.is_usable(result):
            return latest
        stretched = self.attempt(line, name, self.stretched) if self.stretches else result
        if stretched is None or stretched.ndim != result.ndim:  # as after a squeeze
            return latest
        if {(0, 1), (1, 0)} & set(zip(result.shape, stretched.shape, strict=True)):  # as x[-1:] of nothing
            return latest
        if stretched.size > max(10 * MAX_ELEMENTS, sum(self.stretched[each].size for each in operands)):
            return latest
        self.values[name], self.stretched[name] = result, stretched
        self.lines.append(line)
        return name

    def is_usable(self, result):
        return result.size <= MAX_ELEMENTS and (result.dtype in ELEMENT_TYPES or result.dtype.names)

    def attempt(self, line, name, values):
        scope = NAMESPACE | values
        try:
            with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
                exec(line, scope)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, Warning):
            return None
        return scope[name] if isinstance(scope[name], np.ndarray | np.generic) else None

    def grow(self, latest, steps, count):
        for _ in range(count * 12):
            name = self.add(self.random.choice(steps), latest)
            count -= name != latest
            latest = name
            if not count:
                break
        return latest

    def mixed(self):
        dtype = self.random.choice(ELEMENT_TYPES)
        axes = self.random.choice(["K", "MK", "MK", "BMK", "KK"])
        first = self.argument(dtype, *axes)
        for _ in range(self.random.randint(0, 2)):
            own = [axis if self.random.random() < 0.8 else 1 for axis in axes[self.random.randint(0, 1) :]]
            self.argument(self.random.choice([dtype, self.random.choice(ELEMENT_TYPES)]), *own)
        return self.grow(first, STEPS, self.random.randint(1, 7))

    def views(self):
        """Index arithmetic upon index arithmetic, often under a sum."""
        latest = self.argument(
            self.random.choice([np.int32, np.uint8, float32]), *self.random.choice(["MK", "BMK", "KK"])
        )
        latest = self.grow(latest, MOVES, self.random.randint(2, 4))
        return self.grow(latest, SUMS, 1) if self.random.random() < 0.5 else latest

    def factor(self, floats, *axes):
        if floats:
            source = self.argument(self.random.choice([*HALVES, float32]), *axes)
            return self.add("{a}.astype(np.float32)", source)
        source = self.argument(self.random.choice([np.int8, np.uint8] * 3 + [np.int16, np.uint16]), *axes)
        step = self.random.choice(WIDENED)
        zero = self.argument(self.values[source].dtype, *axes[:-1], 1) if "{b}" in step else source
        return self.add(step, source, b=zero)

    def contraction(self):
        floats = self.random.random() < 0.3
        batch = "B" * (self.random.random() < 0.25)
        left = self.factor(floats, *batch, "M", "K")
        right = self.factor(floats, *self.random.choice(["", batch]), "N", "K")
        return self.finished(self.add(self.random.choice(PRODUCTS), left, b=right))

    def dequantised(self, rows):
        source = self.argument(self.random.choice([np.uint8, np.uint8, np.int8, np.int16]), rows, "K")
        axes = self.random.choice([(rows, 1), (rows, 1), (), ("K",)])
        scale = self.argument(self.random.choice([float32, float32, np.float16]), *axes)
        zero = self.argument(self.random.choice([self.values[source].dtype, float32]), *axes)
        return self.add(self.random.choice(DEQUANTISED), source, b=scale, c=zero)

    def scaled(self):
        left = self.dequantised("M") if self.random.random() < 0.6 else self.factor(True, "M", "K")
        return self.finished(self.add(self.random.choice(PRODUCTS), left, b=self.dequantised("N")))

    def arithmetic(self):
        """Floats of one type, where only rounding can go wrong."""
        dtype, axes = (
            self.random.choice([*HALVES, float32, float32, float64]),
            self.random.choice(["K", "MK"]),
        )
        for own in [axes, self.random.choice([axes, "K", ""]), axes]:
            latest = self.argument(dtype, *own)
        latest = self.grow(latest, ARITHMETIC, self.random.randint(1, 4))
        return self.grow(latest, self.random.choice([SUMS, JUMPS]), self.random.randint(0, 1))

    def across(self):
        self.sizes |= {"K": self.random.choice([3, 9, 27, 33, 67]), "N": self.random.choice(LENGTHS[:-1])}
        floats = self.random.random() < 0.2
        left, right = self.factor(floats, *self.random.choice(["KN", "BKN"])), self.factor(floats, "K", "N")
        return self.finished(self.add(self.random.choice(ACROSS), left, b=right))

    def finished(self, product):
        shape = self.values[product].shape
        for step in self.random.sample(EPILOGUES, self.random.randint(0, 3)):
            scale = self.argument(float32, *shape[-1:]) if "{b}" in step else product
            product = self.add(step, product, b=scale)
        return product

    def blocks(self):
        width = self.random.choice([4, 8, 16, 16])
        packed = np.dtype([("d", np.float16), ("qs", np.uint8, width)])
        plain = np.dtype([("d", self.random.choice([np.float16, np.float32])), ("qs", np.int8, 2 * width)])
        weights, values = self.argument(packed, "N", "B"), self.argument(plain, "M", "B")
        unpack, multiply = (self.random.choice(steps) for steps in QUANTISED)
        return self.finished(self.add(multiply, self.add(unpack, weights), b=weights, c=values))

    def rows(self):
        source = self.argument(
            self.random.choice([*HALVES, float32, float32]), *self.random.choice(["MK", "BMK"])
        )
        wide = self.add("{a}.astype(np.float32)", source)
        result = self.add(self.random.choice(ROWS), wide, b=self.argument(float32, "K"))
        return self.grow(result, STEPS, 1) if self.random.random() < 0.4 else result

    def signals(self):
        self.sizes |= {"M": self.random.choice([1, 2, 3, 5]), "K": self.random.choice(LENGTHS)}
        dtype = self.random.choice([*ELEMENT_TYPES, np.uint8, float32, float32])
        latest = self.argument(dtype, *self.random.choice(["K", "MK", "MK", "BMK"]))
        for steps in self.random.choice([[SIGNALS], [SIGNALS, STEPS], [STEPS, SIGNALS], [SIGNALS, SIGNALS]]):
            latest = self.grow(latest, steps, 1)
        return latest

    def kernel(self, result):
        extra = [name for name in self.values if name != result and self.random.random() < 0.08]
        results = [result, *extra]
        body = [
            *(part for line in self.lines for part in line.split("; ")),
            f"return ({', '.join(results)},)",
        ]
        source = f"def kernel({', '.join(self.parameters)}):\n" + "".join(f"    {line}\n" for line in body)
        arguments = tuple(self.values[name] for name in self.parameters)
        return Kernel(self.seed, source, arguments, self.dynamic)


FAMILIES = {
    "mixed": 9,
    "contraction": 6,
    "blocks": 2,
    "rows": 3,
    "signals": 5,
    "across": 3,
    "views": 4,
    "scaled": 4,
    "arithmetic": 9,
}


def generate(seed, family=None):
    """The kernel returns a tuple, and may earn a LanewiseWarning. `family` is a key of FAMILIES."""
    builder = Builder(seed)
    (drawn,) = builder.random.choices(list(FAMILIES), list(FAMILIES.values()))
    return builder.kernel(getattr(builder, family or drawn)())
