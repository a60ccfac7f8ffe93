"""The fuser keeps a valid order, whatever may join a group."""

import random

import pytest

from lanewise.plan.fusion import fuse


def fused(operands, may_join):
    def join(group, item, has_all):
        return may_join(item, has_all) and not group.append(item)

    return fuse(operands, operands.get, lambda item: [item], lambda item: [item], join)


def test_an_item_joins_the_latest_of_its_operands_groups():
    operands = {"a": "", "b": "", "c": "a", "d": "cb"}
    assert fused(operands, lambda *_: True) == [["a", "c"], ["b", "d"]]
    assert fused(operands, lambda _, has_all: has_all) == [["a", "c"], ["b"], ["d"]]


@pytest.mark.parametrize("seed", range(20))
def test_each_item_comes_once_and_after_its_operands(seed):
    rng = random.Random(seed)
    operands = {item: rng.sample(range(item), min(item, rng.randrange(3))) for item in range(30)}
    order = [item for group in fused(operands, lambda *_: rng.random() < 0.7) for item in group]
    assert sorted(order) == list(operands)
    assert all(order.index(each) < order.index(item) for item in order for each in operands[item])
