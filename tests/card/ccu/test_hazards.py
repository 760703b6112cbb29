"""The card's search for races, against sets of bytes and the whole graph of a program's waits."""

import random
from collections import defaultdict

import pytest

from penhold import ProgramError
from penhold.errors import Fault
from penhold.spec.isa import DMA_ENGINES, Base, Copy, Engine, Fence, Meet, Region, Signal, Wait
from tests.card.ccu.test_shared_jobs import CHIP, SIZE, joined
from tests.support.bare_ccu import BareCcu

BASES = (Base.L1, Base.SCRATCH, Base.SRAM_SCRATCH)


class Programs:
    """Each piece of work has the set of all that is certainly over before it."""

    def __init__(self, ccus):
        self.code = [[] for _ in range(ccus)]
        self.accesses = []  # the bytes that each piece of work reads and writes
        self.queues = defaultdict(list)  # for each CCU's engine: its work, with all before that
        self.known = defaultdict(frozenset)  # by the next work of that engine
        self.met = frozenset()

    def work(self, ccu, instruction, reads=frozenset(), writes=frozenset()):
        key = ccu, instruction.engine
        self.known[key] |= {len(self.accesses)}
        self.queues[key].append(self.known[key])
        self.accesses.append((reads, writes))
        self.code[ccu].append(instruction)
        return self.known[key]

    def races(self, ccu, copy, reads, writes):
        return any(
            writes & (theirs | written) or reads & written
            for at, (theirs, written) in enumerate(self.accesses)
            if at not in self.known[ccu, copy.engine]
        )

    def order(self, rng):
        """Every wait is followed by its work, as a fence would drop it."""
        ccu, (engine, on) = rng.randrange(len(self.code)), rng.sample(DMA_ENGINES, 2)
        kind, lag = rng.choice(["wait"] * 6 + ["signal", "meet"] * 2 + ["fence"]), rng.randrange(4)
        if kind == "signal":
            each = (self.work(ccu, Signal(0)) for ccu in range(len(self.code)))
            self.met = frozenset().union(*each)
        elif kind == "fence":
            self.code[ccu].append(Fence())
            everything = frozenset().union(*(self.known[ccu, each] for each in DMA_ENGINES))
            self.known |= {(ccu, each): everything for each in DMA_ENGINES}
        else:
            self.code[ccu].append(Meet(engine) if kind == "meet" else Wait(engine, on, lag))
            earlier = [frozenset()] * 4 + self.queues[ccu, on]
            self.known[ccu, engine] |= self.met if kind == "meet" else earlier[-1 - lag]
            nothing = Region(Base.L1, 0, (1,))
            self.work(ccu, Copy(0, engine, 1, (1,), nothing, nothing, (0,), (0,)))


def random_copy(rng, ccus):
    """Its CCU, the instruction, and the bytes that it reads and writes."""
    ccu, rows, run = rng.randrange(ccus), rng.randint(1, 3), rng.randint(1, 4)
    sides = [
        Region(rng.choice(BASES), rng.randrange(SIZE - 200), (rng.choice([8, 16, 24, 64]), 1))
        for _ in range(2)
    ]
    places = (
        frozenset(
            (side.base, ccu * (side.base is Base.L1), side.offset + row * side.strides[0] + at)
            for row in range(rows)
            for at in range(run)
        )
        for side in sides
    )
    return ccu, Copy(0, rng.choice([Engine.LOAD, *DMA_ENGINES]), 1, (rows, run), *sides), *places


@pytest.mark.parametrize("ccus", [1, 3])
@pytest.mark.parametrize("ordering", [0, 0.03, 0.3])
def test_a_hazard_is_reported_just_when_unordered_work_shares_a_byte(ccus, ordering):
    rng, sound = random.Random(ccus), Programs(ccus)
    for _ in range(500):
        if rng.random() < ordering:
            sound.order(rng)
        elif not sound.races(*(copy := random_copy(rng, ccus))):
            sound.work(*copy)
    card, verdicts = BareCcu(CHIP, timing_only=True, ccus=ccus), set()
    card.bind(dict.fromkeys(BASES[1:], SIZE))
    for _ in range(60):
        ccu, copy, *places = random_copy(rng, ccus)
        code = [*sound.code]
        code[ccu] = [*code[ccu], copy]
        try:
            card.execute(joined(code))
            fault = None
        except ProgramError as error:
            fault = error.fault
        assert fault is (Fault.HAZARD if sound.races(ccu, copy, *places) else None)
        verdicts.add(fault)
    assert len(verdicts) == 2
