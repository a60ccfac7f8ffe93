"""NumPy's functions in which data decide where elements go. Importing them fills the table."""

from lanewise.trace.irregular import (  # noqa: F401
    histograms,
    quantiles,
    scatters,
    searches,
    selecting,
    sets,
    sorts,
)
