"""Each CPU core's rates, and the numbers that tune a plan for it.

Zen's rates are fitted to timings, by `make bench ONLY=regret`. The others' follow their pipes' widths.
"""

from dataclasses import replace

from lanewise.frozen import frozen
from lanewise.targets import Target

CACHE_LINE, PAGE = 64, 4096  # bytes
OPEN_SIZE = 1024  # what a run-time size counts as, if no call has shown its class


@frozen
class Costs:
    # Micro-operations that start in a cycle. A vector takes one for each `pipe_bits`.
    pipe_bits: int = 512
    issue: float = 5
    arithmetic: float = 2
    multiplies: float = 2
    shuffles: float = 1
    loads: float = 2
    stores: float = 1

    # Cycles.
    latency: int = 4  # of a float addition
    forwarding: int = 8  # from a store to a load of the same bytes
    gather: float = 0.7  # for each lane
    transposed: float = 0.3
    scatter: float = 1.5
    far_scatter: float = 6  # where each lane has a line of its own, which L1 doesn't hold
    narrow_shuffle: float = 2  # shuffles, to pick elements of under 32 bits from anywhere in two registers
    masked: float = 2  # for a register, where accesses aren't predicated
    turn: float = 1.8  # the least, for a turn of a loop
    stall: float = 30  # between a pass over a row and the next, which waits for it
    unaligned: float = 1.5  # accesses for a register of a caller's array, which may straddle lines
    window: int = 160  # micro-operations, over which the core overlaps short chains

    # Bytes in a cycle from L2, and from beyond it, where starting a stream takes as long as `restart` bytes.
    near_bandwidth: float = 24
    far_bandwidth: float = 18
    restart: int = 1024
    streams: int = 8  # that the core's own prefetcher follows
    overlap: float = 0.75  # the share of the lesser that is hidden, of two things that a core does at once

    code_size: int = 1800  # instructions, which count as much against a schedule as its whole time does
    margin: float = 1.15  # the model's error, by which a loop nest must beat a microkernel

    # The search.
    hopeless: float = 2.5  # times the best so far, from which a way to fill the lanes is dropped
    refined: int = 3  # of the others, those that get register and cache tiles
    trivial: int = 1000  # cycles, below which the first way will do
    shortest_vector: int = 8  # elements; a reduction's shorter axis isn't put last
    unroll: int = 4  # registers in a turn of an elementwise loop
    heavy_registers: int = 8  # that each of those needs, if it computes much
    unrolls: tuple[int, ...] = 2, 4, 8  # registers in a turn, that are tried
    jams: tuple[int, ...] = 2, 4, 6, 8  # copies
    tile_turns: tuple[int, ...] = 2, 8  # in a tile, beside those that fit each cache
    totals_share: int = 8  # a reduction tile's totals take an eighth of L1
    accumulators: int = 8  # that keep the pipes busy
    horizontal: int = 4  # reductions that are finished together
    short_rows: int = 32  # if this many fit L1, a pass never takes one alone
    widest_transpose: int = 16  # registers
    reduction_tile: int = 8  # rows, each a stream
    widest_unrolled: int = 16  # positions of the axes that are unrolled in full
    widest_summed: int = 5  # and on each axis of a reduction that is
    widest_window: int = 15  # and on a side of a window, which copies then share
    unrolled_cost: int = 50  # of that reduction
    lane_dots: tuple[int, int] = 3, 32  # the fewest and the most products that are joined into words
    lane_dots_cost: int = 200  # of their operands
    dear_operand: int = 3  # in cost, from which a sum's operand is stored
    fewest_repeats: int = 16  # of it, to pay for that
    dear_scalar: int = 36  # in cost, from which one number for each short row is computed in lanes
    scalar_row: int = 4  # elements of a row for each unit of that cost, up to which a cheaper one is too
    reciprocal_registers: int | None = 4  # of dividends that pay for a reciprocal; None if none do
    checks_quotients: bool = True  # a reciprocal's quotient, with its check, is faster than a division

    # Software prefetch.
    far: int = 1 << 20  # bytes; a read that ranges over this many is prefetched
    ahead: int = 2048  # bytes
    short_run: int = 128  # elements, below which the distance is counted in runs
    runs_ahead: int = 16
    follows_tiles: bool = False  # fetching two reduction tiles ahead costs Zen 3 a third of its speed
    two_streams: bool = False  # a light pass gains by fetching its result too. Intel's servers lose a fifth.

    # Threads. Work is in operations on single elements.
    unit: int = 4000  # cycles, in the least that a task takes of a loop
    grain: int = 400_000  # work, some 20 microseconds: less doesn't pay for waking a thread
    tasks_each: int = 8  # for a worker, so that one that starts late or is interrupted holds nobody up
    packings_each: int = 4  # for a worker, where each task packs the same columns again
    sort_work: int = 64  # for each element
    find_work: int = 4
    light: int = 8192  # work, beside less of which a call's cost shows
    most_inlined: int = 1000  # stages and steps in loops. LLVM's time grows with the square of a function.
    trifling: int = 256  # work that isn't worth a function's compile time
    part: int = 1 << 16  # elements of a long reduction that one thread takes
    fewest_parts: int = 16

    # Contractions.
    fewest_products: int = 4  # in one sum
    tallest_tile: int = 12
    widest_tile: int = 6  # vectors
    load_share: float = 0.25  # of a multiplication's time, that each of a tile's loads adds
    uneven_tile: float = 1.04  # the charge on a width that is no power of two
    short_tile: int = 4  # rows; up to here, a tile waits for memory
    address_registers: int = 8  # each row takes one, unless the distance between rows is known
    most_panels: int = 4  # that a short tile takes at once
    interleaving: float = 2.5  # copies, that packing columns for a dot instruction is worth
    tile_epilogue: int = 12  # in cost, below which it is written out for each accumulator
    few_panels: int = 4  # which don't repay packing the rows
    set_stride: int = 2048  # bytes; rows that lie a multiple of this apart crowd into few sets of L1
    tiles_to_widen_for: int = 3  # with fewer, each tile may as well unpack the columns itself
    held_share: float = 1 / 4  # of the registers, up to which scaled sums stay in them from block to block
    scaled_tile: int = 32  # the most accumulators in a tile that scales each block's sums
    scaled_block: int = 128  # elements; the scaling of a longer block doesn't show
    block_rows: tuple[int, int] = 96, 192  # the fewest and the most; each block reads all the columns
    repacking_rows: int = 384  # where each block also packs the columns
    span_columns: int = 512  # that a task takes if there are enough to go round, as each packs the rows
    block_columns: int = 256  # their sums stay in L2
    memory_bound_rows: int = 6  # reading the columns takes as long as multiplying this many rows by them
    fused_rows: tuple[int, int] = 24, 96  # in a block that goes through two contractions
    wider_than_weights: int = 16  # columns for each unit of depth; a layer's weights have some 4
    weights_to_list: int = 64  # products, which take as long as asking whether a row belongs to a slice
    usual_panel: int = 64  # columns
    shallow: int = 256  # the least depth of a part of a product
    fewest_filters: int = 32  # from which a convolution whose filters change puts its channels last
    few_rows: int = 16  # so that those parts' sums are small beside the matrix
    fewest_taps: int = 3  # of a convolution, that are joined into one product
    narrow_widths: tuple[int, ...] = 1, 2, 4, 5, 6  # bits; any other saves too little for a further plane

    # Choosing instructions.
    flush: float = 0.6  # cycles to add a narrow accumulator into a wide one
    preparation: float = 0.5  # cycles to extend an operand, take a difference or spread a lane
    tile_rows: int = 6  # about as many as share a contraction's columns
    masked_speed: float = 0.9  # so that the narrowest register that holds a short sum is chosen
    int16_run: int = 8  # steps; a longer run in int16 saves next to nothing

    # Matrix units.
    streaming_vscale: int = 4  # the usual length of SME's vectors, in 128 bits
    mode_switch: float = 150  # cycles, to enter a mode and leave it
    spill: float = 1  # cycles, to take a vector of sums from a tile through memory
    shortest_run: int = 64  # steps that a tile of sums must hold without overflow
    longest_float_run: int = 2048  # steps; a longer sum is added up in parts, to keep its error small
    matrix_work: int = 4  # products in a unit's time for one of the vector registers'

    # Sorting.
    sort_stages: int = 3  # in one pass, which then holds eight registers
    sort_chunk: int = 16384  # bytes that stay in L1


USUAL = Costs()
_ZEN = replace(
    USUAL,
    pipe_bits=256,
    issue=6,
    arithmetic=3.5,
    shuffles=2,
    gather=1.2,
    follows_tiles=True,
    two_streams=True,
    held_share=3 / 8,
    scaled_tile=12,  # a larger tile's scaling doesn't overlap its next block
)
_ARM = replace(USUAL, pipe_bits=128, issue=4, shuffles=2, gather=1.5, masked=8)
_WIDE_ARM = replace(_ARM, issue=8, arithmetic=4, multiplies=4, shuffles=4, loads=3, stores=2, window=300)

# By the start of a core's name, or else by its architecture.
CORES = {
    ("znver5",): replace(_ZEN, pipe_bits=512, issue=8, checks_quotients=False),
    ("znver4",): _ZEN,
    ("znver",): replace(_ZEN, masked=8, scatter=2),
    ("apple",): replace(_WIDE_ARM, reciprocal_registers=None),  # it divides a register in a cycle
    ("neoverse-v", "grace", "cortex-x"): _WIDE_ARM,
    ("aarch64",): _ARM,
}


def costs_of(target: Target) -> Costs:
    names = target.cpu, target.arch
    return next(
        (costs for name in names for starts, costs in CORES.items() if name.startswith(starts)), USUAL
    )
