"""The compiler's nodes die as soon as nothing uses them, so that its heap stays small."""

import gc
import weakref

from lanewise.ir.expr import const
from lanewise.ir.types import int32
from lanewise.ir.walk import rewrite


def test_a_rewrite_keeps_nothing_for_the_collector():
    root = const(123_456, int32) + const(654_321, int32)
    alive = weakref.ref(root)
    gc.disable()
    try:
        assert rewrite(root) is root
        del root
        assert alive() is None
    finally:
        gc.enable()
