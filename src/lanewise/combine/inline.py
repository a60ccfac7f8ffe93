"""Deciding which tensors stay, and writing the others out where they are used."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from lanewise.combine.epilogues import epilogue_ends
from lanewise.combine.rules import roots, with_tensors
from lanewise.combine.windows import (
    FEW_CHANNELS,
    overlaps_itself,
    slides_over_edges,
    sums_channels_of_windows,
)
from lanewise.frozen import frozen
from lanewise.ir.expr import (
    Computed,
    Expr,
    Guard,
    Load,
    Op,
    Read,
    Reduce,
    Scan,
    Tensor,
    dense_strides,
    flat,
    offset_of,
)
from lanewise.ir.index import ZERO, Axis, Index, Quotient, at_least, locals_in, product
from lanewise.ir.loops import TABLE_ENTRIES
from lanewise.ir.node import by_age
from lanewise.ir.ops import OPERATIONS
from lanewise.ir.program import Program
from lanewise.ir.switches import switched_axes
from lanewise.ir.types import bits, boolean
from lanewise.ir.walk import copies, inlined, loads, nodes, rewrite, substitute, tensors

WORTH_STORING = 12  # the cost from which a value that is used twice is computed once
MOST_COPIES = 16  # of one tensor's body; a repeated stencil would otherwise grow without end
MOST_ATOMS = 100  # in the index at which a tensor is written out
LARGEST_BLOCK = 256  # of a block format
SMALL_TABLE, REREADS = 4096, 4  # elements, and reads of each
FEW_FLAGS, FEW_USES = 8, 3
LONGEST_CHAIN = 80  # in cost; it bounds the depth of every expression


@frozen
class Use:
    """A load, as it reads once all that lies between it and a tensor that stays is written out."""

    load: Load
    loops: frozenset[Axis]
    reduced: frozenset[Axis]  # those of the loops that are a reduction's
    guarded: bool
    within: Tensor  # that stays


def cost(*exprs: Expr) -> int:
    return sum(OPERATIONS[part.name].cost for part in nodes(*exprs) if isinstance(part, Op))


def inline(program: Program, *, stores_padding: bool = False) -> Program:
    """`stores_padding` is for targets whose products read a window where it lies."""
    bodies = {tensor: _squeezed(tensor) for tensor in tensors(roots(program))}
    # A result that is a reshape has its source's memory. That keeps the axes that its producers have.
    sources = (reshaped(each) for each in program.results if each.name == "result")
    required = {*roots(program), *(each for each in sources if each and isinstance(each.body, Op))}
    staying = _choose(bodies, required, stores_padding)
    renewed: dict[Tensor, Tensor] = {}

    def resolve(expr: Expr) -> Expr | None:
        if not isinstance(expr, Load):
            return None
        load = renewed[expr.tensor].at(expr.place)
        return load if expr.tensor in staying else inlined(load)

    for tensor, body in bodies.items():
        renewed[tensor] = replace(tensor, body=rewrite(body, after=resolve))
    return with_tensors(program, renewed)


def reshaped(tensor: Tensor) -> Tensor | None:
    """The tensor whose elements it has, all of them and in their order."""
    if not isinstance(load := tensor.body, Load) or product(tensor.shape) != product(load.tensor.shape):
        return None
    place = substitute(load, {axis: ZERO for axis in tensor.axes if axis.extent == 1}).indices
    own = flat([axis for axis in tensor.axes if axis.extent != 1])
    return load.tensor if offset_of(place, dense_strides(load.tensor.shape)) == own else None


def _squeezed(tensor: Tensor) -> Expr:
    reduced = (axis for part in nodes(tensor.body) for axis in part.binds)
    return substitute(tensor.body, {axis: ZERO for axis in (*tensor.axes, *reduced) if axis.extent == 1})


def _reduces(tensor: Tensor) -> bool:
    return any(isinstance(part, Reduce) for part in nodes(tensor.body))


def _gathers(tensor: Tensor) -> bool:
    """Whether each element on its last axis is looked up by data, in more than a register holds.

    A reshape to sizes from data does the same, since no loop can be split to match it.
    """
    found = [atom for part in nodes(tensor.body) for index in part.indices for atom in index.atoms()]
    return any(
        isinstance(atom, Computed)
        and not atom.axes.isdisjoint(tensor.axes[-1:])
        and not at_least(TABLE_ENTRIES, atom.extent)
        for atom in found
    ) or any(isinstance(atom, Quotient) and atom.axes and locals_in(atom.divisor) for atom in found)


def _only_moves(expr: Expr) -> bool:
    """A view or a widening cast: storing it would gain nothing over storing what it reads."""
    if isinstance(expr, Op):
        return expr.name == "cast" and bits(expr.dtype) >= bits(expr.operands[0].dtype)
    return not expr.parts


def _recomputation_costs(order: list[Tensor]) -> dict[Tensor, int]:
    """What a second copy of each tensor would cost, with the producers that it alone uses."""
    readers = Counter(source for tensor in order for source in {load.tensor for load in loads(tensor.body)})
    costs: dict[Tensor, int] = {}
    for tensor in order:
        rank = sum(axis.extent != 1 for axis in tensor.axes)
        unshared = {
            load.tensor
            for load in loads(tensor.body)
            if sum(axis.extent != 1 for axis in load.tensor.axes) >= rank
            and (readers[load.tensor] == 1 or costs[load.tensor] < WORTH_STORING)
        }
        own = WORTH_STORING if _reduces(tensor) or _gathers(tensor) else cost(tensor.body)
        costs[tensor] = min(own + sum(costs[source] for source in unshared), WORTH_STORING)
    return costs


def _choose(bodies: dict[Tensor, Expr], required: set[Tensor], stores_padding: bool) -> set[Tensor]:
    costs, ends = _recomputation_costs(list(bodies)), epilogue_ends(bodies, required)
    uses: defaultdict[Tensor, dict[Use, int]] = defaultdict(dict)  # with how often each is written out
    chain: defaultdict[Tensor, int] = defaultdict(int)
    staying: set[Tensor] = set()
    for tensor, body in reversed(bodies.items()):
        own = uses.pop(tensor, {})
        is_far = chain[tensor] > LONGEST_CHAIN and bool(body.parts)
        is_operand = (tensor in ends and _is_read_again(own)) or (
            stores_padding and any(_multiplies_windows(tensor, use) for use in own)
        )
        if tensor in required or is_far or is_operand or _must_stay(tensor, own, costs[tensor]):
            staying.add(tensor)
            axes = frozenset(axis for axis in tensor.axes if axis.extent != 1)
            own = {Use(tensor.at(axis.index for axis in tensor.axes), axes, frozenset(), False, tensor): 1}
            chain[tensor] = 0
        reduced = frozenset(axis for part in nodes(body) for axis in part.binds if axis.extent != 1)
        guards = any(isinstance(part, Guard) for part in nodes(body))
        counts, length = copies(body), chain[tensor] + max(cost(body), body.depth - 1, 1)
        for load in loads(body):
            chain[load.tensor] = max(chain[load.tensor], length)
            for use, count in own.items():
                moved = substitute(load, dict(zip(tensor.axes, use.load.place, strict=True)))
                assert isinstance(moved, Load)
                found = Use(
                    moved, use.loops | reduced, use.reduced | reduced, use.guarded or guards, use.within
                )
                earlier = uses[load.tensor].get(found, 0)
                added = count * counts[load]
                uses[load.tensor][found] = earlier + added if found.guarded else 1
    return staying


def _is_read_again(uses: Collection[Use]) -> bool:
    """By a product or a window. A product before those is stored anyway, so its epilogue may as well be."""
    return any(
        use.guarded
        or (use.reduced and (use.loops - use.load.axes or any(map(overlaps_itself, use.load.place))))
        for use in uses
    )


def _multiplies_windows(tensor: Tensor, use: Use) -> bool:
    return bool(use.loops - use.load.axes) and sums_channels_of_windows(tensor, use.load, use.reduced)


def _must_stay(tensor: Tensor, uses: dict[Use, int], recomputation: int) -> bool:
    if isinstance(tensor.body, Scan) or switched_axes(tensor.body):
        return True
    if _reduces(tensor):
        return len(uses) != 1 or not _computes_each_element_once(tensor, *uses)
    if not tensor.body.parts and not isinstance(tensor.body, Load) and not _gathers(tensor):
        return False
    if any(use.guarded and not use.reduced for use in uses) and _gathers_pixels(tensor):
        return True  # nothing is lifted out of a guard
    if any(_is_a_table(tensor, use) or _is_packed(tensor, use) for use in uses):
        return True
    is_tangled = any(index.has_more_atoms_than(MOST_ATOMS) for use in uses for index in use.load.place)
    if (
        sum(uses.values()) > MOST_COPIES
        or is_tangled
        or slides_over_edges(tensor, [use.load for use in uses])
    ):
        return True
    if len({use.load.place for use in uses}) > FEW_USES and cost(tensor.body) >= WORTH_STORING // 2:
        return True  # such as a quotient under a stencil
    return (
        len(uses) > 1
        and recomputation >= WORTH_STORING
        and (_gathers(tensor) or not _only_moves(tensor.body))
    )


def _gathers_pixels(tensor: Tensor) -> bool:
    """Whether data pick each short run of its last axis."""
    picks = (pick for part in nodes(tensor.body) if isinstance(part, Read | Load) for pick in part.parts)
    is_short = len(tensor.axes) > 1 and at_least(FEW_CHANNELS, tensor.shape[-1])
    return is_short and any(tensor.axes[-2] in pick.axes for pick in picks)


def _is_a_table(tensor: Tensor, use: Use) -> bool:
    """Whether it is computed, and then looked up by data many times over."""
    size, reads = product(tensor.shape), product(axis.extent for axis in use.load.axes)
    is_small = at_least(SMALL_TABLE, size) and not at_least(REREADS * size, reads)
    is_reread = is_small or at_least(reads, REREADS * size)
    return bool(use.load.parts) and is_reread and cost(tensor.body) > 0 and not _only_moves(tensor.body)


def _is_packed(tensor: Tensor, use: Use) -> bool:
    """Whether a few flags at a time are summed. They are cheaper to pull apart than what they come from."""
    if tensor.dtype != boolean or not use.load.place or not isinstance(tensor.body, Op):
        return False
    last = use.load.place[-1]
    within = [axis for axis in use.reduced if last.stride(axis) == 1 and at_least(FEW_FLAGS, axis.extent)]
    return bool(within) and len(last.axes) > 1 and tensor.body.operands[0].dtype.itemsize > 1


def _computes_each_element_once(tensor: Tensor, use: Use) -> bool:
    """A reshape may have split any axis but a contraction's columns: the last, unless it counts blocks."""
    place = [index for index in use.load.place if index != 0]
    depth = product(axis.extent for part in nodes(tensor.body) for axis in part.binds)
    walked = [axis for index in place[:-1] for axis in _walked_in_order(index)]
    if place and place[-1].axes <= use.reduced and at_least(LARGEST_BLOCK, depth):
        walked += _walked_in_order(place[-1], youngest_first=True)  # an inner sum's axis is the older
    else:
        walked += place[-1:]
    return not use.guarded and Counter(walked) == Counter(axis.index for axis in use.loops)


def _walked_in_order(index: Index, *, youngest_first: bool = False) -> list[Index]:
    """The axes that it counts through in C order, or else itself."""
    axes = sorted(index.axes, key=by_age, reverse=youngest_first)
    place = [axis.index for axis in axes]
    return place if index == offset_of(place, dense_strides([axis.extent for axis in axes])) else [index]
