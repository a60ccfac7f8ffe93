"""NumPy's functions that are written in terms of others. Importing them fills the table.

Each does NumPy's own arithmetic in NumPy's order, so that it has the same bits wherever it doesn't reduce.
"""

from lanewise.trace.everyday import (  # noqa: F401
    arranging,
    calculus,
    choosing,
    divisors,
    gamma,
    grids,
    interpolation,
    mapping,
    maths,
    matrices,
    methods,
    nans,
    places,
    signals,
    statistics,
)
