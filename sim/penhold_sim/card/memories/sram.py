"""The shared SRAM: banks of one word a cycle, with words dealt round them in address order."""

import numpy as np
import simpy

from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold_sim.card.memories.server_tables import MEMORY_OFFSET, Schedule
from penhold_sim.card.memories.streams import shift_of
from penhold_sim.card.memories.transfer_server import BankedMemory, Fields, Figures
from penhold_sim.card.trace import Trace

COUNTERS = ("sram_read_bytes", "sram_write_bytes", "sram_busy_ps", "sram_words", "sram_conflicts")

CROSSBAR = np.dtype(
    [
        ("word_bytes", "i8"),
        ("word_shift", "i8"),
        ("bank_shift", "i8"),
        ("port_words", "i8"),  # that one port can reach in a cycle
        ("latency", "i8"),
    ]
)
ARBITER = np.dtype([("first", "i8"), ("conflicts", "i8")])  # the slot that last had first choice
BANK = np.dtype([("free_at", "i8"), ("accesses", "i8")])


class Sram(BankedMemory):
    """Each cycle, ports take their next words in order until one's bank is taken: a conflict."""

    def __init__(self, env: simpy.Environment, chip: Chip, trace: Trace | None = None) -> None:
        banks, word_bytes = chip.sram.banks, chip.sram.bank_bytes_per_cycle
        figures = Figures(
            name="sram",
            cycle_ps=chip.ccu.cycle_ps,
            unit_bytes=word_bytes,
            peak_bytes_per_cycle=banks * word_bytes,
            state_bytes=ARBITER.itemsize + banks * BANK.itemsize,
            banks=banks,
            schedule=Schedule(warm_up_cycles=32, period_cycles=256, long_units=4096),
        )
        super().__init__(env, chip, trace, figures)
        port_words = -(-chip.dma.bytes_per_cycle // word_bytes)
        shifts = shift_of(word_bytes), shift_of(banks)
        rules = word_bytes, *shifts, port_words, chip.sram.latency_cycles
        self._crossbar = np.array([rules], CROSSBAR)
        self._bind("sram_crossbar", self._crossbar, *self._records(self._state))

    def counters(self) -> dict[str, int]:
        conflicts = int(self._settled_tallies()[0])
        return self._common_counters() | {
            "sram_words": sum(self.server.moved_units),
            "sram_conflicts": conflicts,
        }

    def bank_accesses(self) -> Array:
        """The words that each bank has served."""
        return self._settled_tallies()[1:]

    def _records(self, state: bytearray) -> tuple[Array, Array]:
        banks = np.frombuffer(state, BANK, self._figures.banks, MEMORY_OFFSET + ARBITER.itemsize)
        return np.frombuffer(state, ARBITER, 1, MEMORY_OFFSET), banks

    def _fields(self, state: bytearray) -> Fields:
        arbiter, banks = self._records(state)
        return Fields(arbiter["conflicts"], banks["accesses"], np.zeros(0, np.int64))
