"""Seeded sequences of calls to one kernel, between which sizes, ints and the state that it reads change."""

import linecache
import random
import warnings

import numpy as np

import kernelgen
import lanewise as lw
from differential import is_fair_refusal
from kernel_steps import steps
from lanewise.agreement import Reference, disagreement

CALLS = 14
NUMBERS = [2, 2.0, 3, -1, 0, 0.0, -0.0, 0.1, True, 1, 1.0, 49, np.float32(2), np.int8(2), 1e30, float("nan")]
INTS = [0, 1, 2, 3, 5, 8, -1, -4, 31, 64, 255, 2**31 - 1, 2**31, -(2**31), 2**40, 2**62, 2**63, -(2**70)]

STATE = """
class Layer:
    bias = 1

    def __init__(self):
        self.gain, self.weights = 2, np.arange(4, dtype=np.float32)

    def __call__(self, y):
        return y * self.gain

def helper(y, by=2):
    return y + by

def closed(cell=2):
    def change(value):
        nonlocal cell
        cell = value
    return (lambda y: y - cell), change

SCALE, OPTIONS, STAGES, layer = 2, {"gain": 2, "inner": {"on": True}}, [2, 3], Layer()
SMALL, LARGE = np.arange(16, dtype=np.float32), np.arange(40_000, dtype=np.float32)
shifted, set_cell = closed()
"""

# A line of the kernel, and the changes that it must follow. {v} is a number and {i} a small int.
READS = {
    "y * SCALE": ["SCALE = {v}"],
    "y + 1 if SCALE > 1 else y - 1": ["SCALE = {v}"],
    "y * 2 if isinstance(SCALE, float) else y": ["SCALE = {v}"],
    "y * OPTIONS['gain']": ["OPTIONS['gain'] = {v}", "OPTIONS = OPTIONS | dict(gain={v})"],
    "y + OPTIONS.get('more', 0)": ["OPTIONS['more'] = {v}", "OPTIONS.pop('more', None)"],
    "-y if OPTIONS['inner']['on'] else y": ["OPTIONS['inner']['on'] ^= True"],
    "sum(y * each for each in STAGES)": ["STAGES.append({v})", "STAGES[0] = {v}", "del STAGES[1:]"],
    "layer(y)": ["layer.gain = {v}", "layer = Layer()", "Layer.__call__ = lambda self, y: y - {v}"],
    "y + layer.bias": ["layer.bias = {v}", "Layer.bias = {v}", "vars(layer).pop('bias', None)"],
    "y * layer.weights[1]": ["layer.weights[1] = {v}", "layer.weights = layer.weights + 1"],
    "helper(y)": ["helper.__defaults__ = ({v},)", "helper = lambda y, by=3: y * by"],
    "shifted(y)": ["set_cell({v})", "shifted, set_cell = closed({v})"],
    "y + SMALL[x.astype(np.int32) & 7]": ["SMALL[{i}] = {v}", "SMALL *= 2", "SMALL = SMALL[::-1]"],
    "y + LARGE[: y.shape[-1]]": ["LARGE[{i}] = {v}", "LARGE += 1", "LARGE = LARGE.astype(np.float64)"],
    "y - len(SMALL)": ["SMALL = np.ones(9 + {i}, np.float32)"],
}

# n is a Python int, and f a Python float.
USES = steps(
    """
    y + n
    y * f
    y / (n or 1)
    y + n * n * n % 1000
    y + (n * 2**40 >> 38) % 77
    y + (n << 30) // 2**31
    y + (-n) ** 3 % 11
    y + 100 // n
    y * (n / 3)
    y * (1 / f)
    y + min(n, len(x))
    y * max(f, 0)
    y + (n * len(x) > 2**62)
    y + len(str(n))
    y * 2 if n % 2 else y
    y * 2 if type(n) is int else y
    y[:n]
    y[..., n:]
    y + y[n]
    y[::-1]
    y * x.shape[-1] ** 2
    y + np.arange(y.shape[-1], dtype=np.int8)
    y - y.sum(-1, keepdims=True)
    y * 2 if len(x) > 4 else y
    """
)


def is_next_error(kernel, arguments, error):
    """Sizes are checked before floats are. So of two faults in one call, the kernel may name the later."""
    try:
        Reference(kernel.py_func, [0.5 if type(each) is float else each for each in arguments])
    except (ArithmeticError, IndexError, ValueError) as other:
        return isinstance(error, lw.LanewiseError) and isinstance(error, type(other))
    return False


def compare(kernel, arguments, story):
    """Where Python raises, so must the kernel."""
    try:
        expected = Reference(kernel.py_func, arguments)
    except (ArithmeticError, IndexError, ValueError) as error:
        expected = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        if "C long" in str(error):  # NumPy's word for an index or a number that is far out of range
            expected = (expected, lw.BoundsError)
    try:
        actual = kernel(*arguments)
    except Exception as error:
        is_pythons = not isinstance(expected, Reference) and isinstance(error, expected)
        is_pythons |= expected is ZeroDivisionError and is_next_error(kernel, arguments, error)
        assert is_pythons or is_fair_refusal(error), f"{error!r}\n{story}"
    else:
        assert isinstance(expected, Reference), f"Python raises {expected}\n{story}"
        assert (problem := disagreement(actual, expected)) is None, f"{problem}\n{story}"


def with_changing_state(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    reads = choose.sample(list(READS), choose.randint(0, 3))
    lines = reads + choose.sample(USES, choose.randint(1, 3))
    if "SMALL[x" not in "".join(reads):
        choose.shuffle(lines)
    story = (
        "def kernel(x, n, f):\n    y = x\n"
        + "".join(f"    y = {line}\n" for line in lines)
        + "    return y\n"
    )
    path, source, namespace = (
        f"calls_{seed}.py",
        STATE + story,
        {"np": np, "nan": np.nan, "__name__": "calls"},
    )
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), namespace)
    kernel = lw.jit(namespace["kernel"])
    dtype = choose.choice([np.float32, np.float32, np.float64, np.int32, np.int64])
    shape, n, f = [3, 5], 2, 0.5
    for _ in range(CALLS):
        if reads and choose.random() < 0.5:
            change = choose.choice(READS[choose.choice(reads)])
            change = change.format(v=repr(choose.choice(NUMBERS)), i=choose.randrange(8))
            exec(change, namespace)
            story += f"{change}\n"
        if choose.random() < 0.35:
            shape[choose.randrange(2)] = choose.choice(kernelgen.SIZES)
        if choose.random() < 0.4:
            n, f = choose.choice(choose.choice([INTS[:8], INTS])), choose.choice([0.5, -3.0, 0.0, 0.1, 1e300])
        story += f"kernel({np.dtype(dtype)}{shape}, {n}, {f})\n"
        compare(kernel, [(rng.standard_normal(shape) * 9).astype(dtype), n, f], story)


def with_changing_sizes(seed):
    """The second size of an axis compiles the kernel with that size left open, and then calls are warm."""
    made, choose = kernelgen.generate(seed), random.Random(seed)
    kernel, story = lw.jit(made.function), str(made)
    for _ in range(CALLS // 2):
        arguments = made.resized(choose)
        story += f"kernel{tuple(each.shape for each in arguments)}\n"
        compare(kernel, arguments, story)


def check(seed, target):
    """These run on this machine, whatever the target."""
    with warnings.catch_warnings(action="ignore"):
        (with_changing_sizes if random.Random(f"calls {seed}").random() < 0.3 else with_changing_state)(seed)
