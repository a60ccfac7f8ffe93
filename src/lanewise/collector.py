"""Keeping Python's cycle collector from walking a growing program again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

NEW_OBJECTS = 5_000  # between two collections, which find them still in cache
COLLECTIONS = 400  # before the survivors are walked again


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Nearly all that outlives one collection lives on, so walking it again only adds a third to the time."""
    usual = gc.get_threshold()
    if not usual[0] or usual[1] >= COLLECTIONS:
        yield
        return
    try:
        gc.set_threshold(max(usual[0], NEW_OBJECTS), COLLECTIONS)
        yield
    finally:
        gc.set_threshold(*usual)
