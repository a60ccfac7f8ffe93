"""An exception that the data sets off is the user's own, cold and warm."""

import numpy as np
import pytest
from calling import assert_same

import lanewise as lw

X = np.arange(1.0, 5.0)


class RangeError(Exception):
    __slots__ = ("low",)

    def __init__(self, name, *, low):
        super().__init__(f"{name} is below {low}")
        self.name, self.low = name, low


@pytest.mark.parametrize(
    "make",
    [
        lambda: ValueError("negative"),
        lambda: KeyError("x", 2),
        lambda: RangeError("x", low=0),
        lambda: FileNotFoundError(2, "absent", "a.txt"),
        lambda: np.linalg.LinAlgError("singular"),
        lambda: StopIteration(3),
        RuntimeError,
    ],
)
def test_each_call_raises_a_copy_and_has_written_once(make):
    @lw.jit
    def function(x, calls):
        calls += 1
        if x.min() < 0:
            raise make()
        return x * 2

    calls, expected, seen = np.zeros((), int), make(), []
    for call in [function] * 3 + [function.compile(X, calls).emulate]:
        assert_same(call(X, calls), X * 2)
        with pytest.raises(type(expected)) as caught:
            call(-X, calls)
        error = caught.value
        assert (type(error), error.args, str(error)) == (type(expected), expected.args, str(expected))
        for name in "name", "low", "errno", "filename", "value":
            assert getattr(error, name, None) == getattr(expected, name, None)
        assert error not in seen
        assert error.__context__ is None
        seen.append(error)
    assert calls == 8


def test_exceptions_on_one_line_stay_apart():
    def require(condition, kind):
        if not condition:
            raise kind("wrong")

    @lw.jit
    def function(x):
        require(x[0] > 0, ValueError)
        require(x[1] > 0, TypeError)

    for _ in range(3):
        function(X)
        for signs, kind in ([-1, 1, 1, 1], ValueError), ([1, -1, 1, 1], TypeError):
            with pytest.raises(kind, match="wrong"):
                function(X * signs)
