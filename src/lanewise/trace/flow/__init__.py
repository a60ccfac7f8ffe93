"""Branches and loops on run-time values."""

from lanewise.trace.flow.library import bounded, steered, xp

__all__ = ["bounded", "steered", "xp"]
