"""Joins runs of work, loops and the sequencer's own instructions into each CCU's program.

A run usually ends with every engine idle. In an overlapped loop it does not: the next run's loads
start under the last one's products, and only what shares memory waits.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from penhold.compiler.backend.ages import Ages, Trace, share_memory
from penhold.compiler.backend.listing import Code, Items
from penhold.compiler.backend.meetings import Step, items_of, with_meetings
from penhold.compiler.backend.schedule import schedule
from penhold.spec.affine import Index, encodable
from penhold.spec.encoding import pieces
from penhold.spec.isa import Barrier, Fence, Loop

Programs = list[list[Code]]
"""One for each CCU."""


class Run(NamedTuple):
    """Straight-line work."""

    steps: list[Step]


class Control(NamedTuple):
    layer: int | None  # of the meeting after it; None if it touches nothing that work writes
    code: list[bytes]
    on_every_ccu: bool = True


class Passes(NamedTuple):
    layer: int
    register: int
    times: Index
    body: list["Piece"]
    overlapped: bool
    in_place: bool  # each CCU works on the same part of what is written in every pass
    choice: bool = False


Piece = Run | Control | Passes


def assemble(block: Sequence[Piece], ccus: int, outermost: bool = True) -> Programs:
    """The code starts and ends with all the engines idle."""
    code: Programs = [[] for _ in range(ccus)]
    for piece in block:
        if isinstance(piece, Run):
            for own, work in zip(code, with_meetings(piece.steps, ccus), strict=True):
                own.append(schedule(*work).encoded())
            _drain(code, piece.steps[-1].layer, outermost and piece is block[-1])
        elif isinstance(piece, Passes):
            _passes(piece, code)
        else:
            for own in code if piece.on_every_ccu else code[:1]:
                own += _singly(piece.code)
            if piece.layer is not None and ccus > 1:
                _drain(code, piece.layer)
    return code


def _drain(code: Programs, layer: int, last: bool = False) -> None:
    for own in code:
        own += _singly(pieces(Fence() if last or len(code) == 1 else Barrier(layer)))


def _passes(loop: Passes, code: Programs) -> None:
    """CCUs that exchange data within a loop meet after each of its runs."""
    inside = list(_within(loop))
    runs = [piece for piece in inside if isinstance(piece, Run)]
    busy = max((len(step.shares) for run in runs for step in run.steps), default=1)
    quiet = all(piece.layer is None for piece in inside if isinstance(piece, Control))
    if loop.overlapped and quiet:
        items = [[items_of(run.steps, ccu) for run in runs] for ccu in range(busy)]
        if loop.in_place or not share_memory(items):
            for ccu, own in enumerate(code[:busy]):
                own += _Overlapped(runs, items[ccu]).code([loop])
            _drain(code, loop.layer)
            return
    body = [
        each._replace(overlapped=True) if loop.overlapped and isinstance(each, Passes) else each
        for each in loop.body
    ]
    for own, inner in zip(code, assemble(body, len(code) if busy > 1 else 1, False), strict=False):
        own += _looped(loop, inner)
    if busy == 1 < len(code):
        _drain(code, loop.layer)


def _within(loop: Passes) -> Iterator[Piece]:
    for piece in loop.body:
        yield from _within(piece) if isinstance(piece, Passes) else [piece]


def _looped(loop: Passes, body: list[Code]) -> list[Code]:
    length = sum(each.instructions for each in body)
    return _singly(pieces(Loop(loop.register, encodable(loop.times), length))) + body


def _singly(instructions: Iterable[bytes]) -> list[Code]:
    return [Code(each, 1) for each in instructions]


class _Overlapped:
    """One CCU's part of an overlapped loop. Every run is ordered as if it were alone, and then
    also waits for whatever any path to it may have left unfinished."""

    def __init__(self, runs: Sequence[Run], items: Sequence[Items]) -> None:
        self._ages = Ages(items)
        pairs = zip(runs, map(schedule, items), strict=True)
        self._traces = {id(run): Trace(order, self._ages.cuts) for run, order in pairs}

    def code(self, block: Sequence[Piece], dry: bool = False, again: bool = False) -> list[Code]:
        """If `dry` it only ages the memory. With `again`, its one run may follow itself."""
        code: list[Code] = []
        for choice, group in groupby(block, lambda each: isinstance(each, Passes) and each.choice):
            start, ends = self._ages, []
            for piece in group:
                self._ages = start.copy() if choice else self._ages
                if isinstance(piece, Passes):
                    code += self._loop(piece, dry)
                elif isinstance(piece, Control):
                    code += _singly(piece.code)
                elif dry:
                    self._ages.add(self._traces[id(piece)])
                else:
                    code.append(self._ages.with_waits(self._traces[id(piece)], again).encoded())
                ends += [self._ages] * choice
            for end in ends:
                self._ages.merge(end)
        return code

    def _loop(self, loop: Passes, dry: bool) -> list[Code]:
        """It may run no pass, and a second pass leaves nothing younger than the first."""
        if loop.choice:
            return _looped(loop, self.code(loop.body, dry))
        work = [each for each in loop.body if not isinstance(each, Control)]
        simple = len(work) == 1 and isinstance(work[0], Run)
        if not (dry or simple or loop.times == 1):
            self._loop(loop, dry=True)
        before = self._ages.copy()
        code = _looped(loop, self.code(loop.body, dry, again=simple))
        self._ages.merge(before)
        return code
