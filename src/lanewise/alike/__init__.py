"""Between tracing and `combine`: code that is alike becomes one routine, which is compiled once."""

from lanewise.alike.share import cut, share

__all__ = ["cut", "share"]
