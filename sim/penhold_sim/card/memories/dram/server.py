"""The DRAM as the rest of the card sees it."""

import numpy as np
import simpy

from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold_sim.card.memories.dram.layout import ARBITER, CHANNEL, rules_of
from penhold_sim.card.memories.server_tables import MEMORY_OFFSET, Schedule
from penhold_sim.card.memories.streams import NEVER, SLOTS
from penhold_sim.card.memories.transfer_server import BankedMemory, Fields, Figures
from penhold_sim.card.trace import Trace

COUNTERS = (
    "dram_read_bytes",
    "dram_write_bytes",
    "dram_busy_ps",
    "dram_read_bursts",
    "dram_write_bursts",
    "dram_activations",
    "dram_refreshes",
)
_LONG_SAMPLE_BURSTS = 12_000
_CALM_SAMPLE_BURSTS = 3000
_SAMPLE_TURNS = 32
_SETTLING_CYCLES = 200


class Dram(BankedMemory):
    """Channels of ranks of banks, behind an open-page controller with finite queues."""

    def __init__(self, env: simpy.Environment, chip: Chip, trace: Trace | None = None) -> None:
        device, channels = chip.dram.part, chip.dram.channels
        geometry = device.geometry
        figures = Figures(
            name="dram",
            cycle_ps=device.cycle_ps,
            unit_bytes=geometry.burst_bytes,
            peak_bytes_per_cycle=channels * geometry.burst_bytes / geometry.burst_cycles,
            state_bytes=ARBITER.itemsize + channels * CHANNEL.itemsize,
            banks=channels * geometry.banks,
            schedule=_schedule(chip),
        )
        super().__init__(env, chip, trace, figures)
        self._banks = geometry.banks
        self._refresh_ps = device.refresh_interval_cycles * device.cycle_ps
        self._rules = rules_of(chip.dram, device)
        self._arbiter = np.frombuffer(self._state, ARBITER, 1, MEMORY_OFFSET)
        self._arbiter["slot"] = SLOTS - 1
        self._channels = self._channels_in(self._state)
        self._channels["wake_at"] = NEVER
        self._channels["refresh_at"] = device.refresh_turn_cycles
        self._bind("dram.controller", self._rules, self._arbiter, self._channels)

    def counters(self) -> dict[str, int]:
        return self._common_counters() | {
            "dram_read_bursts": self.server.moved_units[0],
            "dram_write_bursts": self.server.moved_units[1],
            "dram_activations": int(self._settled_tallies()[0]),
            "dram_refreshes": int(self._env.now) // self._refresh_ps * len(self._channels),
        }

    def bank_accesses(self) -> Array:
        """The bursts that each bank has served: channels by banks (rank, then group, then bank)."""
        return self._settled_tallies()[1:].reshape(-1, self._banks)

    def _channels_in(self, state: bytearray) -> Array:
        count = self._figures.banks // self._banks
        return np.frombuffer(state, CHANNEL, count, MEMORY_OFFSET + ARBITER.itemsize)

    def _fields(self, state: bytearray) -> Fields:
        channels = self._channels_in(state)
        accesses = channels["banks"]["accesses"][:, : self._banks].ravel()
        return Fields(channels["activations"], accesses, channels["refresh_at"])


def _schedule(chip: Chip) -> Schedule:
    device = chip.dram.part
    period = device.refresh_turn_cycles
    turns = _SAMPLE_TURNS * chip.dram.turn // device.geometry.burst_bytes
    long_units = max(_LONG_SAMPLE_BURSTS, turns)
    if device.timing.tRFCpb:  # a stream meets a bank's refresh at its start, if at all
        timing, groups = device.timing, device.geometry.bank_groups
        blocked_cycles = timing.tRP + 2 * groups * timing.tRREFD + timing.tRFCpb
        return Schedule(blocked_cycles + _SETTLING_CYCLES, period, long_units)
    upset_cycles = device.timing.tRFC + _SETTLING_CYCLES
    calm_cycles = _CALM_SAMPLE_BURSTS * device.geometry.burst_cycles // chip.dram.channels
    calm_fits = upset_cycles + 2 * calm_cycles < period
    return Schedule(
        warm_up_cycles=_SETTLING_CYCLES,
        period_cycles=period,
        long_units=long_units,
        calm_units=_CALM_SAMPLE_BURSTS if calm_fits else NEVER,
        calm_step_cycles=max(_SETTLING_CYCLES, calm_cycles // 2 + 1),
        upset_cycles=min(upset_cycles, period // 2),
    )
