"""AMX's statements, on numbered tiles. They are configured where the mode starts, and released at its end."""

from lanewise.emit.body import Body
from lanewise.emit.cpu.registers import pointer_to
from lanewise.ir import loops
from lanewise.ir.index import shortest
from lanewise.isa import amx

PALETTE, MOST_TILES = 1, 16  # of the configuration's format


def configuration(block: loops.Block) -> bytes:
    """What ldtilecfg takes: a header, each tile's bytes in a row, and each tile's rows."""
    shapes = [(0, 0)] * MOST_TILES
    for each in loops.statements(block):
        if isinstance(each, loops.TileMultiply):
            shapes[each.tile] = amx.ROWS, amx.ROW_BYTES
        elif isinstance(each, loops.TileLoad):
            kind = each.result.type
            shapes[each.tile] = each.rows, shortest(kind.lanes) * kind.dtype.itemsize // each.rows
    widths = b"".join(size.to_bytes(2, "little") for _, size in shapes)
    return bytes([PALETTE]).ljust(16, b"\0") + widths + bytes(rows for rows, _ in shapes)


def in_mode(body: Body, block: loops.Block, configured: str) -> None:
    body.text.do(f"call void @llvm.x86.ldtilecfg(ptr {configured})")
    body.block(block)
    body.text.do("call void @llvm.x86.tilerelease()")


def on_tiles(body: Body, statement: loops.OnUnit) -> None:
    def move(name: str, of: loops.TileLoad | loops.TileStore) -> None:
        place = f"ptr {pointer_to(body, of.address)}, i64 {body.index(of.stride)}"
        body.text.do(f"call void @llvm.x86.{name}(i8 {of.tile}, {place})")

    match statement:
        case loops.TileZero(tiles):
            for tile in tiles:
                body.text.do(f"call void @llvm.x86.tilezero(i8 {tile})")
        case loops.TileLoad(result, tile):
            move("tileloadd64" if statement.is_kept else "tileloaddt164", statement)
            body.values[result] = str(tile)
        case loops.TileMultiply(instruction, tile, a, b):
            body.use(instruction, {}, tile=str(tile), a=body.values[a], b=body.values[b])
        case loops.TileStore():
            move("tilestored64", statement)
        case _:
            raise AssertionError(f"AMX has no {type(statement).__name__}")
