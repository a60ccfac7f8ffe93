"""Keeping Python's cycle collector from walking a growing program again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

NEW_OBJECTS = 100_000  # between two collections


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Nearly all that the compiler makes lives on, so the usual collections only add a third to its time."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < NEW_OBJECTS:
        yield
        return
    try:
        gc.set_threshold(NEW_OBJECTS)
        yield
    finally:
        gc.set_threshold(*usual)
