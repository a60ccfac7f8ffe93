"""`np.interp`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.ir.failures import DomainError
from lanewise.ir.types import float64
from lanewise.trace.checks import check_none
from lanewise.trace.everyday.library import defines
from lanewise.trace.operands import as_array, same_size
from lanewise.trace.recording import sizes


@defines(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    at, knots, heights = (as_array(each).astype(float64, casting="safe") for each in (x, xp, fp))
    if knots.ndim != 1 or heights.ndim != 1:
        raise ValueError("Its `xp` and `fp` must be vectors.")
    count = same_size(knots.extents[0], heights.extents[0], "np.interp needs an `fp` for each `xp`.")
    sizes().require(count - 1, ">=", "np.interp needs a point or more.")
    if period is not None:
        check_none(as_array(period) == 0, "A period can't be zero.", DomainError)
        period, left, right = abs(period), None, None
        at, order = at % period, np.argsort(knots % period)
        knots, heights = (knots % period)[order], heights[order]
        knots = np.concatenate([knots[-1:] - period, knots, knots[:1] + period])
        heights = np.concatenate([heights[-1:], heights, heights[:1]])
    ends, tops = (np.concatenate([each[1:], each[-1:]]) for each in (knots, heights))
    slopes = (tops - heights) / (ends - knots)
    # An infinity can make a piece NaN. The line from its other end may still have a value, which is constant.
    spares = tops - slopes
    spares = np.where((spares != spares) & (heights == tops), heights, spares)
    piece = np.searchsorted(knots[1:], at, "right")
    x0, y0, slope, spare = (each.take(piece, mode="clip") for each in (knots, heights, slopes, spares))
    result = slope * (at - x0) + y0
    result = np.where(result == result, result, spare)
    result = np.where(at == x0, y0, result)
    below = heights[0] if left is None else as_array(left).astype(float64)
    above = heights[-1] if right is None else as_array(right).astype(float64)
    result = np.where(at > knots[-1], above, np.where(at < knots[0], below, result))
    result = np.where((at != at) & (knots.size > 1), at, result)
    return result if result.ndim else result[()]
