"""Trees of arrays as arguments."""

import collections
import dataclasses
import gc
import pickle
import types
import weakref

import numpy as np
import pytest
from calling import assert_same, check_cold_and_warm, integers, python_frames_in

import lanewise as lw
from lanewise.api.trees import leaves

Pair = collections.namedtuple("Pair", "w b")
X = integers(4, 8)


@dataclasses.dataclass(frozen=True)
class Layer:
    w: object
    b: object


@dataclasses.dataclass(slots=True)
class Slotted:
    w: object
    b: object


class Plain:
    def __init__(self, w, b):
        self.w, self.b, self.itself = w, b, self


class Tensor:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


def by_attribute(x, layer):
    return x @ layer.w + layer.b


def by_position(x, layer):
    w, b = layer
    return x @ w + b


def by_key(x, layer):
    return x @ layer["w"] + layer["b"]


def nested(x, tree):
    return by_attribute(x, tree["layers"][0][-1])


KINDS = [
    *((kind, by_attribute) for kind in (Pair, Layer, Slotted, Plain)),
    (lambda w, b: types.SimpleNamespace(w=w, b=b), by_attribute),
    (lambda w, b: (w, b), by_position),
    (lambda w, b: [w, b], by_position),
    (lambda w, b: {"w": w, "b": b}, by_key),
    (lambda w, b: collections.OrderedDict(w=w, b=b), by_key),
    (lambda w, b: {"layers": [(None, Layer(w, b))], "name": "model"}, nested),
]


def weights(width=5, seed=0):
    return integers(8, width, seed=seed), integers(width, seed=seed + 1)


@pytest.mark.parametrize(("make", "function"), KINDS)
def test_new_leaves_need_no_new_code_and_no_python(make, function):
    kernel = lw.jit(function)
    for seed in range(3):
        check_cold_and_warm(kernel, X, make(*weights(seed=seed)))
    assert len(kernel._specialisations) == 1


@pytest.mark.parametrize(("make", "function"), KINDS)
def test_a_constant_tree_is_a_snapshot_of_the_same_form(make, function):
    tree = make(*weights())
    snapshot, expected = lw.constant(tree), function(X, tree)
    for leaf in leaves(tree):
        assert type(leaf.value) is np.ndarray
        leaf.value[...] = 0
    assert type(snapshot) is type(tree)
    assert [type(leaf.value).__name__ for leaf in leaves(snapshot)] == ["Constant"] * 2
    check_cold_and_warm(lw.jit(function), X, snapshot, reference=lambda *_: expected)


def test_a_constant_tree_keeps_sharing_and_cycles():
    w, settings = integers(3), Layer(1, 2)
    tree = lw.constant({"a": w, "b": Plain(w, settings), "words": np.array(["a"])})
    assert tree["a"] is tree["b"].w
    assert tree["b"].itself is tree["b"]
    assert tree["b"].b is settings
    with pytest.raises(lw.ArgumentError, match="tree that holds one"):
        lw.constant([1, 2])


@pytest.mark.parametrize(("make", "function"), KINDS)
def test_specs_go_where_arrays_do(make, function):
    specs = make(lw.Spec((8, "N"), np.int32), lw.Spec("N", np.int32))
    compiled = lw.jit(function).compile(lw.Spec(("M", 8), np.int32), specs)
    for width in (3, 7):
        check_cold_and_warm(compiled, X, make(*weights(width)), reference=function)
    assert len(compiled._families.members) == 1
    w, b = weights()
    assert_same(compiled.emulate(X, make(np.asfortranarray(w), b[::-1])), X @ w + b[::-1])
    with pytest.raises(lw.ShapeError, match=r"is int32\[4\], but .* int32\[N\] with N = 5"):
        compiled(X, make(w, b[:4]))
    with pytest.raises(lw.ArgumentError, match="is float64"):
        compiled(X, make(w * 0.5, b))


def test_one_spec_may_stand_for_many_arrays_and_share_sizes_with_an_argument():
    spec = lw.Spec("N", np.int32)
    compiled = lw.jit(lambda x, parts: x + sum(each["a"] for each in parts)).compile(spec, [{"a": spec}] * 3)
    parts = [{"a": integers(6, seed=seed)} for seed in range(3)]
    check_cold_and_warm(compiled, integers(6), parts, reference=compiled._function)
    with pytest.raises(lw.ShapeError, match="N = 5"):
        compiled(integers(5), parts)
    with pytest.raises(lw.ArgumentError, match=r"parts\[2\]\['a'\]"):
        compiled(integers(6), parts[:2])


def test_a_kernel_that_was_compiled_for_a_tree_pickles_without_its_data():
    tree = {"w": integers(8, 5000), "b": integers(5000)}
    data = pickle.dumps(lw.jit(by_key).compile(X, tree))
    assert len(data) < 5000
    assert_same(pickle.loads(data)(X, tree), by_key(X, tree))


def test_the_sizes_of_leaves_generalise():
    kernel = lw.jit(lambda x, tree: x + tree["a"] * tree["b"].w[::-1])
    for size in range(2, 30):
        arguments = integers(size), {"a": integers(size), "b": Layer(integers(size, seed=1), None)}
        frames, result = python_frames_in(lambda: kernel(*arguments))  # noqa: B023
        assert_same(result, kernel.py_func(*arguments))
    assert frames == []
    assert len(kernel._specialisations) == 2
    with pytest.raises(lw.ShapeError):
        kernel(integers(3), arguments[1])


@pytest.mark.parametrize(
    "function",
    [
        lambda tree: sum(tree.values()),
        lambda tree: np.stack(list(tree.values())),
        lambda tree: np.concatenate([each for _, each in sorted(tree.items())]),
        lambda tree: tree[sorted(tree)[0]] * 2,
        lambda tree: np.stack(Pair(*tree.values())),
        lambda tree: (lambda a, b: a - b)(**tree),
    ],
)
def test_ways_through_a_dict(function):
    kernel = lw.jit(function)
    for seed in range(3):
        check_cold_and_warm(kernel, {"b": integers(3, seed=seed), "a": integers(3, seed=9)})
    assert len(kernel._specialisations) == 1


@pytest.mark.parametrize("wrap", [Tensor, lambda array: array.astype(">i4")])
def test_tensors_and_the_other_byte_order(wrap):
    kernel = lw.jit(lambda x, tree: x @ tree["w"] + tree["b"].astype(np.int8))
    for seed in range(3):
        w, b = weights(seed=seed)
        assert_same(kernel(X, {"w": wrap(w), "b": wrap(b)}), X @ w + b)


def test_a_kernel_keeps_no_leaf_alive():
    kernel, tree = lw.jit(by_key), lw.constant(dict(zip("wb", weights(), strict=True)))
    check_cold_and_warm(kernel, X, tree)
    leaf = weakref.ref(tree["w"])
    del tree
    gc.collect()
    assert leaf() is None


def test_a_leaf_is_found_wherever_it_now_stands():
    class Model(Plain):
        pass

    keyed, named, (w, b) = lw.jit(by_key), lw.jit(by_attribute), weights()
    for tree in {"w": w, "b": b}, {"b": -b, "w": w}, {"a": 0, "c": 0, "w": -w, "".join("b"): b}:
        check_cold_and_warm(keyed, X, tree)
    model = Model(w, b)
    check_cold_and_warm(named, X, model)
    del model.w
    Model.w = -w
    check_cold_and_warm(named, X, model)
    Model.b = property(lambda self: self.w[0])
    assert_same(named(X, model), X @ -w - w[0])


def test_keys_count_by_their_values():
    kernel = lw.jit(lambda tree: {key: each + 1 for key, each in tree.items()})
    for _ in range(3):
        check_cold_and_warm(kernel, {f"layer{number}": X for number in range(3)})
    for key in 1, 2, True:
        check_cold_and_warm(kernel, {key: X})
    assert_same(kernel({1.0: X}), {1.0: X + 1})


@pytest.mark.parametrize("target", ["sm_80", "x86-64-v3"])
def test_other_targets_take_and_give_trees(target):
    def function(x, layer):
        layer.b = layer.b + 1
        return {"y": by_attribute(x, layer), "x": x, "rows": len(x), "first": int(x[0, 0])}

    ours, pythons = Slotted(*weights()), Slotted(*weights())
    compiled = lw.jit(function).compile(X, ours, target=target)
    for _ in range(2):
        assert_same((compiled.emulate(X, ours), ours), (function(X, pythons), pythons))
    assert lw.jit(lambda x: x).compile(X, target=target).emulate(X) is X


@dataclasses.dataclass
class Operators:
    w: np.ndarray
    b: np.ndarray

    def __iter__(self):
        yield from (self.w, self.b)

    def __matmul__(self, x):
        return self.w * x


@pytest.mark.parametrize(
    "function",
    [
        sum,
        list,
        dataclasses.asdict,
        lambda tree: tree @ np.arange(3),
        lambda tree: dataclasses.replace(tree, b=-tree.b),
        lambda tree: np.stack(collections.deque(tree)),
    ],
)
def test_ways_through_an_object(function):
    kernel = lw.jit(lambda tree: function(tree))
    for seed in range(3):
        check_cold_and_warm(kernel, Operators(integers(3, seed=seed), integers(3, seed=9)))
    assert len(kernel._specialisations) == 1
