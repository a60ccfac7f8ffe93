"""Seeded random programs with loops, branches and writes. `str(generate(seed))` is a repro.

A program grows a statement at a time, and one is kept if Python runs it quickly and every number stays small.
Sums are then exact in any order, so any difference from Python is a fault.
"""

import ast
import linecache
import random
import re
import sys
import textwrap
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from program_grammar import ALIASES, HELPERS, LOOPS, PLAIN_VALUES, RESULTS, RISKS, STARTS, STATEMENTS, VALUES

LARGEST = 200
MOST_LINES = 1500  # that one call runs
DTYPES = ["int64"] * 3 + ["int32", "int16", "uint8", "float32", "float32", "float64"]
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33]
# `a` and `b`, in memories that have room for two vectors.
VECTORS = [
    *["x[:n], y[n:]"] * 6,
    *("x[::2], y[::-1][:n]", "x[:n], x[n:]", "x[:n], x[:n]", "x[:n], x[1 : n + 1]", "x[1 : n + 1], x[:n]"),
    *("x[:n], x[:n][::-1]", "x[::2], x[1::2]", "x[:n], z[0]", "z[:, 0], z[-1]"),
]
ERRORS = IndexError, ZeroDivisionError, ValueError


class UnfitError(Exception):
    """The program is too slow, or its numbers are too large."""


@dataclass(frozen=True)
class Call:
    """One set of arguments."""

    seed: int
    n: int
    k: int
    dtypes: tuple
    views: str

    def memories(self):
        generator, shapes = np.random.default_rng(self.seed), (2 * self.n, 2 * self.n, (self.n, self.n))
        pairs = zip(shapes, self.dtypes, strict=True)
        return [generator.integers(0, 8, shape).astype(dtype) for shape, dtype in pairs]

    def arguments(self, memories):
        return *eval(self.views, dict(zip("xyz", memories, strict=True), n=self.n)), memories[2], self.k


@dataclass(frozen=True)
class Program:
    source: str
    calls: tuple

    def __str__(self):
        return "\n".join([self.source, *map(str, self.calls)])

    @cached_property
    def function(self):
        name, text = f"<program {hash(self.source)}>", f"{self.source}\n{HELPERS}"
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        namespace = {"np": np, "__name__": "random_program"}
        exec(compile(text, name, "exec"), namespace)
        return namespace["program"]

    @cached_property
    def outcomes(self):
        """For each call, Python's result or error, and the memories afterwards."""
        return [self._outcome(call) for call in self.calls]

    def _outcome(self, call):
        memories, lines, earlier = call.memories(), iter(range(MOST_LINES)), sys.gettrace()

        def watch(frame, event, _):
            if frame.f_code is not self.function.__code__:
                return None
            if next(lines, None) is None or not all(map(_is_small, frame.f_locals.values())):
                raise UnfitError
            return watch

        arguments = call.arguments(memories)
        with warnings.catch_warnings(action="error"):
            sys.settrace(watch)
            try:
                return self.function(*arguments), memories
            except ERRORS as error:
                return error, memories
            finally:
                sys.settrace(earlier)

    def is_fit(self, errors=0):
        """If at most so many of its calls raise."""
        try:
            return sum(isinstance(result, Exception) for result, _ in self.outcomes) <= errors
        except Exception:
            return False

    def smaller(self):
        """Programs with one call, one statement or one part of an expression less."""
        for place in range(len(self.calls) if len(self.calls) > 1 else 0):
            yield replace(self, calls=self.calls[:place] + self.calls[place + 1 :])
        for source in _reduced(self.source):
            yield replace(self, source=source)


def _is_small(value):
    if isinstance(value, np.ndarray):
        return value.dtype.kind != "f" or not value.size or abs(value).max() <= LARGEST
    if isinstance(value, int | float | np.number):
        return -LARGEST <= value <= LARGEST
    return isinstance(value, list | np.bool_) or all(map(_is_small, vars(value).values()))


def _reduced(source):
    tree = ast.parse(source)
    fields = [(node, *field) for node in ast.walk(tree.body[0]) for field in ast.iter_fields(node)]
    for node, name, old in fields:
        for place, each in reversed(list(enumerate(old if isinstance(old, list) else []))):
            if isinstance(each, ast.stmt) or isinstance(node, ast.Tuple):
                inner = [getattr(each, "body", []), getattr(each, "orelse", [])]
                for parts in [[], *(parts for parts in inner if parts and isinstance(parts, list))]:
                    setattr(node, name, [*old[:place], *parts, *old[place + 1 :]])
                    yield ast.unparse(tree)
        setattr(node, name, old)
    for node, name, old in fields:
        if isinstance(old, ast.BinOp | ast.BoolOp | ast.IfExp | ast.Call | ast.Subscript):
            for part in ast.iter_child_nodes(old):
                if isinstance(part, ast.expr):
                    setattr(node, name, part)
                    yield ast.unparse(tree)
            setattr(node, name, old)


class _Remainders(ast.NodeTransformer):
    """Through integers, since the exact remainder of floats takes long to compile."""

    def visit_BinOp(self, node):
        self.generic_visit(node)
        is_remainder = isinstance(node.op, ast.Mod) and isinstance(node.right, ast.Constant)
        return ast.Call(ast.Name("rest"), [node.left, node.right], []) if is_remainder else node


class Builder:
    def __init__(self, seed):
        self.random = random.Random(f"program {seed}")
        # Each program draws on a few of the choices, so that they meet each other often.
        self.statements = self.random.sample(STATEMENTS, self.random.choice([4, 8, 16, 40]))
        self.values = {
            name: [choices[0], *(each for each in choices[1:] if self.random.random() < 0.6)]
            for name, choices in VALUES.items()
        }
        if self.random.random() < 0.4:
            self.statements = self.random.sample(ALIASES, self.random.choice([4, 6, 10]))
            self.values |= PLAIN_VALUES
        self.has_risks = self.random.random() < 0.15

    def filled(self, template, loops, depth=0):
        def chosen(match):
            if match[1] == "counter":
                return f"x{self.random.randrange(loops)}" if loops else self.random.choice("ij")
            choices = self.values[match[1]]
            is_end = self.random.random() < 0.2 * (depth - 1)
            return self.filled(choices[0] if is_end else self.random.choice(choices), loops, depth + 1)

        return re.sub(r"\{(\w+)\}", chosen, template)

    def block(self, loops, depth):
        lines = [self.statement(loops, depth + 1) for _ in range(self.random.choice([1, 1, 2, 2, 3]))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, loops=0, depth=0):
        kinds = {"plain": 2 + 4 * depth, "loop": 4 * (depth < 3), "branch": 2 * (depth < 4), "exit": depth}
        kind = self.random.choices(list(kinds), list(kinds.values()))[0]
        if kind == "plain":
            is_risk = self.has_risks and self.random.random() < 0.2
            return self.filled(self.random.choice(RISKS if is_risk else self.statements), loops)
        test = self.filled("if {test}:\n", loops)
        if kind == "exit":
            exits = ["return RESULTS", *["break", "continue"] * 2 * bool(loops)]
            return f"{test}    " + self.random.choice(exits + ["raise ValueError('no')"] * self.has_risks)
        if kind == "branch":
            text = test + self.block(loops, depth)
        else:
            header = self.filled(self.random.choice(LOOPS).replace("#", str(loops)), loops)
            text = f"{header}\n{self.block(loops + 1, depth)}"
        has_else = self.random.random() < (0.5 if kind == "branch" else 0.1)
        return f"{text}\nelse:\n{self.block(loops, depth)}" if has_else else text

    def calls(self):
        choose = self.random.choice
        dtypes = tuple(choose(DTYPES) for _ in range(3)) if choose(range(8)) == 0 else (choose(DTYPES),) * 3
        n, k, views = choose(LENGTHS), choose(range(6)), choose(VECTORS)
        alike = [Call(self.random.randrange(999), n, k, dtypes, views) for _ in range(4)]
        other = Call(self.random.randrange(999), choose(LENGTHS), choose(range(-2, 9)), dtypes, views)
        return *alike, other

    def program(self, length):
        calls, body = self.calls(), []
        starts = {name: self.random.choice(choices) for name, choices in STARTS.items()}
        dropped = [name for name in RESULTS if self.random.random() < 0.25]

        def whole(statements):
            text = "\n".join(statements)
            used = set(re.findall(r"\b\w+\b", text))
            results = ", ".join(RESULTS[name] for name in RESULTS if name in used and name not in dropped)
            first = [f"{name} = {value}" for name, value in starts.items() if name in used | {"u"}]
            text = "\n".join(["n = len(a)", *first, text, "return RESULTS"]).replace("RESULTS", results)
            if any("float" in dtype for dtype in calls[0].dtypes):
                text = ast.unparse(_Remainders().visit(ast.parse(text)))
            return Program(f"def program(a, b, m, k):\n{textwrap.indent(text, '    ')}", calls)

        wanted = self.random.choice([1, 2, 2, 3, 4])
        for _ in range(30):
            longer = [*body, self.statement()]
            if "\n".join(longer).count("\n") < length and whole(longer).is_fit(2 * self.has_risks):
                body = longer
            if len(body) == wanted:
                break
        return whole(body)


def generate(seed):
    """Small seeds give short programs, which are quick to compile."""
    return Builder(seed).program(9 if seed < 1000 or seed % 3 else 20)
