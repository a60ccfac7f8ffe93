import numpy as np
import pytest

from lanewise.errors import BoundsError
from lanewise.ir import loops
from lanewise.ir.expr import Buffer
from lanewise.ir.index import ONE, VSCALE, ZERO, Axis, Size, as_index
from lanewise.ir.interpreter import interpret
from lanewise.ir.loop_printer import format_module
from lanewise.ir.loops import Address, Function, Module, Type, Value, Variable
from lanewise.ir.types import boolean, float32, int8, int32, int64, uint8
from lanewise.ir.verify import LoopError
from lanewise.isa.instruction import Instruction

N = Size("n", 0)
X, OUT = Buffer("x"), Buffer("out", N.index * 4)
FOUR = as_index(4)


class Code(list):
    """A block that gives back each statement's result."""

    def value(self, kind, dtype, lanes, *fields):
        self.append(kind(Value(Type(dtype, as_index(lanes))), *fields))
        return self[-1].result

    def copy(self, source, destination, lanes=1):
        self.append(loops.Store(destination, self.value(loops.Fetch, int32, lanes, source)))
        return self


def at(buffer, offset=0, extra=None):
    return Address(buffer, as_index(offset), extra)


def module(body, scratch=(), packed=(), prepare=None):
    return Module((X,), (OUT,), packed, (N,), ("no such row",), prepare, Function("run", body, scratch))


def run(body, x, count=None, vscale=1, **parts):
    x = np.asarray(x, np.int32) if isinstance(x, list) else x
    (out,) = interpret(module(body, **parts), [x], {N: count or len(x)}, vscale)
    return out.view(np.int32).tolist()


def squares():
    i, lanes, code = Axis("i", N.index), VSCALE.index * 4, Code()
    left = code.value(loops.Splat, int64, lanes, code.value(loops.Evaluate, int64, 1, N.index - i.index))
    mask = code.value(loops.Apply, boolean, lanes, "lt", (code.value(loops.Iota, int64, lanes), left))
    x = code.value(loops.Fetch, int32, lanes, at(X, i.index * 4), mask)
    square = code.value(loops.Apply, int32, lanes, "mul", (x, x))
    code.append(loops.Store(at(OUT, i.index * 4), square, mask))
    return [loops.For(i, ZERO, N.index, lanes, code)]


@pytest.mark.parametrize("vscale", [1, 2, 4])
@pytest.mark.parametrize("count", [0, 1, 13, 16])
def test_masked_scalable_loop(vscale, count):
    assert run(squares(), list(range(count)), vscale=vscale) == [i * i for i in range(count)]


def test_module_text():
    assert format_module(module(squares())).endswith(
        """
function run:
    for i in range(0, n, 4*vscale):
        %0: int64 = -i + n
        %1: int64<4*vscale> = splat(%0)
        %2: int64<4*vscale> = iota
        %3: bool<4*vscale> = %2 < %1
        %4: int32<4*vscale> = x[4*i] where %3
        %5: int32<4*vscale> = %4 * %4
        store %5 to out[4*i] where %3"""
    )


def test_accumulate_through_a_variable_then_fold():
    dot = Instruction("dot", "test", frozenset(), (uint8, int8), int32, depth=4, width=128, code="", cost=1)
    i, total, code, step = Axis("i", as_index(32)), Variable(Type(int32, FOUR)), Code(), Code()
    a, b = (step.value(loops.Fetch, dtype, 16, at(X, i.index)) for dtype in dot.operands)
    before = step.value(loops.Get, int32, 4, total)
    step.append(loops.Set(total, step.value(loops.Accumulate, int32, 4, dot, before, a, b)))
    code.append(loops.Set(total, code.value(loops.Literal, int32, 4, 0)))
    code.append(loops.For(i, ZERO, i.extent, as_index(16), step))
    folded = code.value(loops.Horizontal, int32, 1, "add", code.value(loops.Get, int32, 4, total))
    code.append(loops.Store(at(OUT), folded))
    x = np.arange(0, 256, 8, dtype=np.uint8)
    assert run(code, x, 1) == [x.astype(int) @ x.view(int8)]


def test_gather_from_a_table_and_extract():
    table, code = Buffer("table", data=np.array([10, 20, 30, 40], np.int32)), Code()
    offsets = code.value(loops.Fetch, int64, 4, at(X))
    gathered = code.value(loops.Fetch, int32, 4, at(table, 0, offsets))
    code.append(loops.Store(at(OUT), code.value(loops.Extract, int32, 2, gathered, 1)))
    assert run(code, np.array([0, 0, 12, 4]), 2) == [40, 20]
    with pytest.raises(LoopError, match="outside table"):
        run(code, np.array([0, 0, 13, 4]), 2)


def test_an_argument_starts_at_its_first_element():
    backwards = np.arange(6, dtype=np.int32)[::-2]
    assert run(Code().copy(at(X, -16), at(OUT)), backwards, 1) == [1]
    for offset in (-17, 1):
        with pytest.raises(LoopError, match="outside x"):
            run(Code().copy(at(X, offset), at(OUT)), backwards, 1)


def test_scratch_is_poisoned_and_shared_within_a_group():
    first, second, apart = (Buffer(name, FOUR) for name in "abc")
    code = Code().copy(at(X), at(first)).copy(at(second), at(OUT)).copy(at(apart), at(OUT, 4))
    assert run(code, [7, 8], scratch=((first, second), (apart,))) == [7, -1]


def test_prepare_fills_what_run_only_reads():
    packed = Buffer("packed", FOUR)
    parts = {"packed": (packed,), "prepare": Function("prepare", Code().copy(at(X), at(packed)), ())}
    assert run(Code().copy(at(packed), at(OUT)), [5], **parts) == [5]
    with pytest.raises(LoopError, match="read-only"):
        run(Code().copy(at(X), at(packed)), [5], **parts)


def test_tasks_have_private_buffers_and_may_not_share_a_byte():
    task, private = Axis("task", N.index), Buffer("private", FOUR)

    def tasks(stride):
        code = Code().copy(at(X, task.index * 4), at(private)).copy(at(private), at(OUT, task.index * stride))
        return [loops.Parallel(task, (private,), code)]

    assert run(tasks(4) + tasks(4), [1, 2, 3]) == [1, 2, 3]
    with pytest.raises(LoopError, match="race"):
        run(tasks(3), [1, 2, 3])


def test_fail_raises_its_message():
    code = Code()
    failed = code.value(loops.Fetch, boolean, 1, at(X))
    code.append(loops.If(failed, [loops.Fail(1)], Code().copy(at(X), at(OUT))))
    assert run(code, [256]) == [256]
    with pytest.raises(BoundsError, match="no such row"):
        run(code, [2])


ZEROS, AXIS = Value(Type(int32, FOUR)), Axis("i", ONE)
BROKEN = [
    ("types", loops.Apply(Value(Type(float32, FOUR)), "add", (ZEROS, ZEROS))),
    ("types", loops.Apply(Value(ZEROS.type), "div", (ZEROS, ZEROS))),
    ("types", loops.Apply(Value(Type(int8, FOUR)), "bitcast", (ZEROS,))),
    ("types", loops.Extract(Value(Type(int32)), ZEROS, 4)),
    ("types", loops.Store(at(OUT), ZEROS, ZEROS)),
    ("types", loops.If(ZEROS, [], [])),
    ("primitive", loops.Apply(Value(ZEROS.type), "mod", (ZEROS, ZEROS))),
    ("trap", loops.Apply(Value(ZEROS.type), "quot", (ZEROS, ZEROS))),
    ("defined twice", loops.Literal(ZEROS, 1)),
    ("Axis i isn't defined", loops.Store(at(OUT, AXIS.index), ZEROS)),
    ("Buffer stray isn't defined", loops.Store(at(Buffer("stray", FOUR)), ZEROS)),
    ("isn't defined", loops.Parallel(AXIS, (), [loops.Store(at(OUT), ZEROS)])),
    ("inside Parallel", loops.Parallel(AXIS, (), [loops.Fail(1)])),
    ("inside a loop", loops.For(AXIS, ZERO, ONE, ONE, [loops.Parallel(Axis("task", ONE), (), [])])),
    ("hasn't been set", loops.Get(Value(ZEROS.type), Variable(ZEROS.type))),
    ("outside range", loops.Let(AXIS, ONE)),
    ("outside out", loops.Store(at(OUT, 1), ZEROS)),
    ("read-only", loops.Store(at(X), ZEROS)),
]


@pytest.mark.parametrize(("fault", "statement"), BROKEN, ids=[fault for fault, _ in BROKEN])
def test_broken_rules_are_reported(fault, statement):
    with pytest.raises(LoopError, match=fault):
        run([loops.Literal(ZEROS, 0), statement], [1, 2, 3, 4])
