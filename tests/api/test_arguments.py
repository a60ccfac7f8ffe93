import ctypes
import gc
import pickle
import sys

import ml_dtypes
import numpy as np
import pytest
from calling import add, assert_same, check_cold_and_warm, integers

import lanewise as lw
from guarded import guarded
from lanewise.runtime.capsules import capsule_name, capsule_pointer


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "transposed": lambda a: np.asfortranarray(a),
    "strided": lambda a: a[::2, 1::3],
    "reversed": lambda a: a[::-1, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "one row with stride 0": lambda a: np.lib.stride_tricks.as_strided(a, (1, 37), (0, 4)),
    "unaligned and read-only": unaligned,
    "empty": lambda a: a[:0],
    "no axes": lambda a: a[0, 0, ...],
    "guarded at its start": lambda a: guarded(a[:, ::-2], "start"),
    "guarded at its end": lambda a: guarded(a),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_where_it_lies(layout):
    array = LAYOUTS[layout](integers(9, 37))
    check_cold_and_warm(lw.jit(add), array, array)


def test_a_memory_map_with_elements_far_apart(tmp_path):
    mapped = np.memmap(tmp_path / "sparse", np.int8, "w+", shape=2**32 + 1)[:: 2**31]
    mapped[:] = [1, 2, 3]
    check_cold_and_warm(lw.jit(add), mapped, mapped)
    assert lw.jit(add).compile(mapped, mapped, target="armv8-a").emulate(mapped, mapped).tolist() == [2, 4, 6]


def test_the_other_byte_order_is_converted():
    kernel, array = lw.jit(add), integers(5)
    check_cold_and_warm(kernel, array, array)
    assert_same(kernel(array.astype(array.dtype.newbyteorder()), array), array * 2)


@pytest.mark.parametrize("kind", [float, np.float32, np.int8, np.bool_, np.float16, ml_dtypes.bfloat16])
def test_floats_and_numpy_scalars_are_run_time_values(kind):
    kernel = lw.jit(add)
    for value in (0, -3):
        check_cold_and_warm(kernel, integers(5, dtype=np.float32), kind(value))
    assert len(kernel._specialisations) == 1


def test_keywords_and_defaults():
    @lw.jit
    def affine(x, scale=2, *more, shift=1.0, negate=False):
        y = sum(more, x * scale + shift)
        return -y if negate else y

    x = integers(7, dtype=np.float32)
    check_cold_and_warm(affine, x)
    check_cold_and_warm(affine, x, shift=3.0)
    check_cold_and_warm(affine, shift=4.0, x=x)
    assert len(affine._specialisations) == 1
    check_cold_and_warm(affine, x, negate=True)
    check_cold_and_warm(affine, x, 2, x, x)


def test_values_that_are_equal_but_compile_differently_are_told_apart():
    @lw.jit
    def scaled(x, factors):
        return x * factors[0]

    x, factors = integers(4), [1]
    for value in [(1,), (1.0,), (True,), (0.0,), (-0.0,), factors] * 3:
        assert scaled(x, value).tobytes() == scaled.py_func(x, value).tobytes()
    factors[0] = 5
    assert_same(scaled(x, factors), x * 5)


def test_tuples_and_scalars_come_back():
    check_cold_and_warm(lw.jit(lambda x: (x.sum(), x + 1, x.max(0))), integers(3, 4))
    check_cold_and_warm(lw.jit(lambda x: (x + 1,)), integers(3))


# By a capsule's name, how far into DLPack's struct the type code lies.
TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}


class Tensor:
    """Another library's tensor."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        if self.array.dtype != ml_dtypes.bfloat16:
            return self.array.__dlpack__(**options)
        capsule = self.array.view(np.uint16).__dlpack__(**options)
        name = capsule_name(capsule)
        code = ctypes.c_uint8.from_address(capsule_pointer(capsule, name) + TYPE_CODE_OFFSETS[name])
        assert code.value == 1  # kDLUInt
        code.value = 4  # kDLBfloat
        return capsule


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return super().__dlpack__()


@pytest.mark.parametrize("kind", [Tensor, OldTensor])
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.bfloat16])
def test_dlpack_tensors(kind, dtype):
    kernel, array = lw.jit(add), integers(4, 6, dtype=dtype).T
    for _ in range(3):
        assert_same(kernel(kind(array), array), array + array)


def test_a_lazily_negated_tensor_is_refused():
    array, negated = integers(5), Tensor(integers(5))
    negated.is_neg = lambda: True
    with pytest.raises(lw.ArgumentError, match=r"`b` .* resolve_neg"):
        lw.jit(add)(array, negated)
    with pytest.raises(lw.ArgumentError, match=r"`out` .* resolve_neg"):
        lw.jit(add)(array, array, out=negated)


def test_a_dlpack_tensor_can_be_written():
    array, out = integers(5), Tensor(np.zeros(5, np.int32))
    assert lw.jit(add)(array, array, out=out) is out
    assert_same(out.array, array * 2)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.zeros(3, "m8[s]"), lw.UnsupportedError, "`b` has dtype timedelta64"),
        (np.array(["a"]), lw.UnsupportedError, "`b` has dtype"),
        (np.zeros(3, [("name", object)]), lw.UnsupportedError, "`b` has dtype"),
        (np.ma.zeros(3), lw.ArgumentError, "MaskedArray"),
        ([lw.Spec(3, np.int32)], lw.ArgumentError, r"`b\[0\]` is a Spec"),
        (lw.Spec(3, np.int32), lw.ArgumentError, "no data"),
        (Tensor(np.array(["a"])), lw.ArgumentError, "`b` can't be read"),
    ],
)
def test_a_bad_argument_is_named(value, error, message):
    with pytest.raises(error, match=message):
        lw.jit(add)(integers(3), value)


def test_a_bad_call_is_explained_even_when_warm():
    kernel, x = lw.jit(add), integers(3)
    check_cold_and_warm(kernel, x, x)
    with pytest.raises(lw.ArgumentError, match="missing a required argument: 'b'"):
        kernel(x)
    with pytest.raises(lw.ArgumentError, match="'ouput'"):
        kernel(x, x, ouput=x)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"strict": "no"}, {"thread": 2}])
def test_a_bad_option_is_named(options):
    with pytest.raises(lw.ArgumentError, match=next(iter(options))):
        lw.jit(**options)


def test_jit_takes_only_functions():
    with pytest.raises(lw.ArgumentError, match="by keyword"):
        lw.jit("graviton3")


@lw.jit(threads=1)
def doubled(x):
    """Twice x."""
    return x * 2


def test_a_kernel_passes_for_its_function():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_the_warm_call_keeps_no_references():
    table = np.arange(4, dtype=np.int32)
    kernel = lw.jit(lambda x, w, i: (x + w, table[i].sum()))
    x, w, good, bad = integers(4), lw.constant(integers(4)), np.array([1]), np.array([9])
    out = np.empty(8, np.int32)[::2], np.empty((), np.int64)

    def counts_after(calls):
        for _ in range(calls):
            kernel(x, w, good)
            kernel(x, w, good, out=out)
            with pytest.raises(lw.BoundsError):
                kernel(x, w, bad, out=out)
        gc.collect()
        return [sys.getrefcount(each) for each in (x, w, w._array, good, *out, x.dtype)]

    assert counts_after(3) == counts_after(50)
