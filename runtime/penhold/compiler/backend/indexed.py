"""The instructions of the nodes that group rows and move them by index."""

from collections.abc import Callable

from penhold.compiler.graph import GroupRows, MoveRows
from penhold.compiler.view import View
from penhold.spec.affine import Affine, Index, encodable
from penhold.spec.encoding import pieces
from penhold.spec.isa import Assign, Copy, Engine, Fence, Lookup, Loop, Region, Route

Locate = Callable[[View], Region]

ROW_ENGINES = Engine.LOAD, Engine.STAGE
"""One for each of a CCU's ports to memory: loads and stores share theirs."""


def move_rows(node: MoveRows, layer: int, locate: Locate, in_dram: bool) -> list[bytes]:
    """No fence parts the rows, so the sequencer looks one up while the last is on its way. An
    engine waits for each row of DRAM, so there `ROW_ENGINES` take turns."""
    counter, index = node.registers
    turn, item = Affine.of(counter), node.source.type.size_bytes()
    limit = (node.target if node.scatter else node.source).shape[0]

    def row(number: Index, engine: Engine) -> list[bytes]:
        rows = (number, Affine.of(index)) if node.scatter else (Affine.of(index), number)
        ends = map(locate, (node.source.select(0, rows[0]), node.target.select(0, rows[1])))
        read, written = (Region(end.base, end.offset, (item,)) for end in ends)
        place = locate(node.indices.select(0, number))
        lookup = Lookup(layer, index, node.indices.type, place, limit)
        copy = Copy(layer, engine, item, (node.source.shape[1],), read, written)
        return pieces(lookup) + pieces(copy)

    def loop(count: Index, body: list[bytes]) -> list[bytes]:
        return pieces(Loop(counter, encodable(count), len(body))) + body

    if not in_dram:
        return loop(node.count, row(turn, Engine.STAGE)) + pieces(Fence())
    # Whole rounds go back from the last row, and may leave the first. A loop reads its count only
    # as it starts, so `index` can hold the number of rounds until then.
    ways, rounds = len(ROW_ENGINES), Affine.of(index)
    divide = pieces(Assign(index, encodable(node.count), ways))
    last = node.count - 1 - turn * ways
    body = [piece for n, engine in enumerate(ROW_ENGINES) for piece in row(last - n, engine)]
    rest = loop(node.count - rounds * ways, row(turn, Engine.STAGE))
    return [*divide, *loop(rounds, body), *divide, *rest, *pieces(Fence())]


def group_rows(node: GroupRows, layer: int, locate: Locate) -> list[bytes]:
    rows, chosen = node.source.shape
    used, skew, seed, turn = map(encodable, (node.used, *node.draw))
    sizes = rows, used, chosen, node.experts, node.held.start, len(node.held), node.tile_rows
    return pieces(Route(layer, locate(node.source), locate(node.target), *sizes, skew, seed, turn))
