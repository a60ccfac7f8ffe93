"""NumPy's functions that are written in terms of others. Importing them fills the table.

Each does NumPy's own arithmetic in NumPy's order, so that it has the same bits wherever it doesn't reduce.
"""

from lanewise.trace.everyday import methods

__all__ = ["methods"]
