"""How far each kind of float operation may stray from its exact result."""

from dataclasses import replace

from lanewise.frozen import frozen
from lanewise.ir.types import DType, bfloat16, float16, float32, float64
from lanewise.targets import Target


@frozen
class Liberties:
    """The defaults are the contract's. Errors are in ULP, and 0 means correctly rounded."""

    math: float = 4
    division: float = 0
    root: float = 0
    arithmetic: float = 0  # With any, results are fused and reassociated, and zeros lose their signs.
    flushed: frozenset[DType] = frozenset()  # the types whose subnormals may become zeros
    # For NumPy's own result: it may add in this type, one term after another, and doesn't saturate casts.
    numpy_sums_in: DType | None = None


APPROXIMATE = Liberties(32, 4, 4, 4, frozenset({bfloat16, float32}))


def liberties_of(target: Target | str, *, approx: bool = False) -> Liberties:
    target = Target(target) if isinstance(target, str) else target
    usual = APPROXIMATE if approx else Liberties()
    if target.arch != "spirv":
        return usual
    flushed = (
        usual.flushed | {bfloat16, float32, float64} | ({float16} if "fp16" in target.features else set())
    )
    # Vulkan's square root is the reciprocal of one that is within 2 ULP. Some math functions divide.
    return replace(usual, math=usual.math + 2.5, division=max(usual.division, 2.5), root=4.5, flushed=flushed)
