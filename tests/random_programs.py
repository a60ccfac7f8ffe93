"""One random program through Python, the evaluator, the loop interpreter and compiled code.

`python tests/random_programs.py SEED [TARGET]` prints the smallest program that fails as that seed's does.
"""

import ast
import random
import sys
import warnings

import numpy as np

import lanewise as lw
import programgen
from differential import scheduled
from guarded import guarded
from lanewise.ir.evaluate import evaluate
from lanewise.ir.index import Size
from stepped import interpret

SIZE = Size("N", 0)

# Where the data leave no way to keep Python's meaning. Any other refusal is a finding.
FAIR_REFUSALS = (
    "The type of a min or max depends on the data",
    "whose type, rank or structure depends on the data",
    "depending on the data, may be another one too",
    "or trade arrays, in so many ways",
    "whose items aren't alike",
    "shares memory that the kernel writes, and would be copied into another byte order, or to a GPU",
)
WRITES_AN_ITEM = "Writing to an item of a list whose length changes"


def assert_same(actual, expected):
    """In type too. A sum's zero may have either sign."""
    assert type(actual) is type(expected), f"{actual!r} in the place of {expected!r}"
    if isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected), f"{actual!r} in the place of {expected!r}"
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif hasattr(expected, "__dict__"):
        assert_same(vars(actual), vars(expected))
    else:
        assert actual == expected, f"{actual!r} in the place of {expected!r}"


class Evaluator:
    """Runs the traced program in the place of its code."""

    def __init__(self, member):
        self.member = member

    def results(self, call):
        program = self.member.traced.program
        inputs = call.inputs[: sum(buffer.data is None for buffer in program.inputs)]
        return [(each.tobytes(), each.shape) for each in evaluate(program, inputs, call.sizes)]

    def run(self, call):
        try:
            results = self.results(call)
        except lw.LanewiseError as error:
            raise self.member.traced.raised.get(str(error), error) from None
        for place, (data, shape) in enumerate(results):
            output = call.outputs[place]
            if place in self.member.traced.program.handed:
                output[2:], call.handed[place] = shape, np.frombuffer(bytearray(data), np.uint8)
            else:
                output[...] = np.frombuffer(data, output.dtype).reshape(output.shape)


class Interpreter(Evaluator):
    """It gives only bytes, so the shapes are the evaluator's."""

    def __init__(self, member, vscale=1, workers=1):
        self.member, self.machine = member, {"vscale": vscale, "workers": workers}

    def results(self, call):
        module = self.member.build.module
        written = [call.inputs[place] for place in module.written]
        before = [each.copy() for each in written]
        try:
            shapes = [shape for _, shape in super().results(call)]
        except lw.LanewiseError:
            shapes = None
        for array, old in zip(written, before, strict=True):
            array[...] = old
        outputs = interpret(self.member, call.inputs, call.sizes, **self.machine)
        return [(data.tobytes(), shape) for data, shape in zip(outputs, shapes, strict=True)]


def run_by(executor, compiled, arguments):
    member, values, captured, sizes = compiled._ready(compiled._bind(arguments, {}))
    return member.run(executor(member), values, captured, sizes, None)


def _compare(how, run, program, place, edge):
    call, (expected, after) = program.calls[place], program.outcomes[place]
    memories = [guarded(each, edge) for each in call.memories()]
    try:
        try:
            result = run(*call.arguments(memories))
        except Exception as error:
            if not isinstance(expected, Exception):
                raise
            if not any(isinstance(error, kind) and isinstance(expected, kind) for kind in programgen.ERRORS):
                raise
        else:
            assert_same(result, expected)
            assert_same(memories, after)
    except Exception as error:
        error.add_note(f"{how}, in call {place}")
        raise


def check_program(program, seed, target):
    choices = random.Random(seed)
    edge, kernel = choices.choice(["start", "end"]), lw.jit(program.function, threads=choices.choice([1, 2]))
    kernel = scheduled(kernel, seed)
    if target == "native" and choices.random() < 0.4:  # as calls come: warm, and then with other sizes
        for place in [0, *range(len(program.calls))]:
            _compare("called", kernel, program, place, edge)
        return
    first = program.calls[0]
    specs = first.arguments(first.memories())
    if is_open := choices.random() < 0.5 and all(each.flags.c_contiguous for each in specs[:3]):
        specs = *(lw.Spec([SIZE.name] * each.ndim, each.dtype) for each in specs[:3]), specs[3]
    compiled = kernel.compile(*specs, target=target)
    machine = choices.choice([1, 2, 4]), choices.choice([1, 3])
    bits = choices.choice([128, 256, 512, 2048])
    ways = {
        "evaluated": lambda *given: run_by(Evaluator, compiled, given),
        "interpreted": lambda *given: run_by(lambda member: Interpreter(member, *machine), compiled, given),
        "compiled": lambda *given: compiled.emulate(*given, vector_bits=bits),
    }
    places = [
        n for n, call in enumerate(program.calls) if call.k == first.k and (is_open or call.n == first.n)
    ]
    conditions = compiled._specialisation.traced.conditions  # a Spec's sizes may have to meet some
    places = [n for n in places if all(each.holds({SIZE: program.calls[n].n}) for each in conditions)]
    for how, run in ways.items():
        for place in places[-1:] if how == "interpreted" else places:
            _compare(how, run, program, place, edge)


def _may_be_an_item(value):
    """Of `rows`, or a view of one."""
    match value:
        case ast.IfExp(_, first, second):
            return _may_be_an_item(first) or _may_be_an_item(second)
        case ast.Subscript(whole):
            return getattr(whole, "id", None) == "rows" or _may_be_an_item(whole)
    return False


def fair_refusals(program):
    """A list that may grow without end can't have a version for each length."""
    nodes = list(ast.walk(ast.parse(program.source)))
    grows = any("rows.append" in ast.unparse(each) for each in nodes if isinstance(each, ast.For | ast.While))
    names_an_item = any(_may_be_an_item(each.value) for each in nodes if isinstance(each, ast.Assign))
    return *FAIR_REFUSALS, *[WRITES_AN_ITEM] * (grows and names_an_item)


def finding(program, seed, target):
    with warnings.catch_warnings(action="ignore", category=lw.LanewiseWarning):
        try:
            check_program(program, seed, target)
        except Exception as error:
            is_fair = isinstance(error, lw.UnsupportedError) and any(
                each in str(error) for each in fair_refusals(program)
            )
            return None if is_fair else error
    return None


def check(seed, target):
    program = programgen.generate(seed)
    if error := finding(program, seed, target):
        error.add_note(f"for {target}:\n{program}")
        raise error


def shrunk(program, seed, target):
    """The smallest that fails with the same kind of error, raised at the same place."""

    def mark(error):
        trail = error and error.__traceback__
        while trail and trail.tb_next:
            trail = trail.tb_next
        is_mismatch = (
            isinstance(error, AssertionError) and "lanewise" not in trail.tb_frame.f_globals["__name__"]
        )
        return is_mismatch or (error and (type(error), trail.tb_frame.f_code.co_name))

    wanted, tried = mark(finding(program, seed, target)), 0
    while wanted:
        candidates = list(program.smaller())
        for step in range(len(candidates)):
            each = candidates[place := (tried + step) % len(candidates)]
            if each.is_fit(len(each.calls)) and mark(finding(each, seed, target)) == wanted:
                program, tried = each, place
                break
        else:
            break
    return program


if __name__ == "__main__":
    number, chosen = int(sys.argv[1]), [*sys.argv, "native"][2]
    smallest = shrunk(programgen.generate(number), number, chosen)
    print(smallest)
    if found := finding(smallest, number, chosen):
        raise found
