"""Which doubling of a resource would gain most, judged from one run.

Each layer's profile says how long each engine worked and how much of that lay on the run's critical
path. A doubling shortens some engines' work, and uncovers work of others that was hidden behind it.
These are forecasts, good for ranking: `--what-if` simulates each doubling instead.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold.spec.isa import Base
from penhold.spec.timing import DmaTime
from penhold_sim.results.bounds import Bound
from penhold_sim.results.phase import Phase, slots_of
from penhold_sim.results.resources import Doubling, doubled
from penhold_sim.results.rooflines import demands, product_cycles

_REREAD = 0.7  # of an operand's second and later readings, that tiles of twice the size keep
_CONFLICTS = 0.4  # of the waits for L1, that twice the banks keep
_CRAMPED = 64  # bytes of L1 for each multiplier, below which L1 cuts every tile short
_FULL = 0.7  # of the vector unit's time, with all its lanes at work
_SHOWN = 0.5  # of the copies that a faster engine uncovers
_CUTS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 32, 64])
_BEHIND_THE_ARRAY = {"vector": ("vector",), "network": ("network",), "copies": ("dram", "sram")}


class Work(NamedTuple):
    """For each layer, the cycles for which each engine is busy, hidden or not."""

    array: Array
    vector: Array
    copies: Array
    network: Array


def forecast(phases: Sequence[Phase], doubling: Doubling) -> float:
    """How many times as fast the run would be."""
    before = after = 0.0
    for phase in phases:
        now, then = _Card(phase, phase.chip), _Card(phase, doubled(phase.chip, doubling))
        shares = phase.shares_us
        link_us, host_us = shares.get(Bound.LINK, 0), shares.get(Bound.HOST, 0)
        ccu_us = sum(shares.values()) - link_us - host_us
        ccu = now.cycles_as(then) / max(phase.cycles, 1)
        link = 0.5 if doubling.bound is Bound.LINK else 1
        total_us = ccu * ccu_us + link * link_us + host_us
        if phase.cards[0].jobs > 1 and phase.jobs > 1:
            total_us = _queued_us(phase, now, then, ccu, link) + host_us
        before += sum(shares.values()) * phase.repeats
        after += total_us * phase.repeats
    return before / after


def _queued_us(phase: Phase, now: "_Card", then: "_Card", ccu: float, link: float) -> float:
    """From one job to the next, where the link, the CCUs and the DRAM work side by side."""
    card, shares = phase.cards[0], phase.shares_us
    ways_us = [
        card.counters[f"pcie_{way}_busy_ps"] / card.jobs / 1e6 for way in ("to_card", "to_host")
    ]
    cycle_us = phase.chip.ccu.cycle_ps / 1e6

    def all_jobs_us(chip: "_Card", ccu: float, link: float) -> float:
        """One job passes every step, and the others follow at the pace of the slowest."""
        compute_us = ccu * phase.steps_us["compute"]
        turns = ceil(card.jobs / slots_of(chip.chip, phase.model))
        return link * sum(ways_us) + max(
            compute_us + (card.jobs - 1) * link * max(ways_us),
            turns * compute_us,
            card.jobs * float(chip.pin_cycles.sum()) * cycle_us,
        )

    busy_us = sum(shares.values()) - shares.get(Bound.HOST, 0)
    return busy_us * all_jobs_us(then, ccu, link) / all_jobs_us(now, 1, 1)


class _Card:
    """The work of a phase's layers on its own chip, or on one that differs in one resource."""

    def __init__(self, phase: Phase, chip: Chip) -> None:
        self.chip, self._phase, self._own = chip, phase, phase.chip
        self._profile = {
            name: phase.profile[name] * 1.0 for name in phase.profile.dtype.names or ()
        }
        self._asked = demands(phase.model.layers, phase.profile)
        self._dram_bytes, self._sram_bytes = self._traffic()
        self.pin_cycles = self._dram_bytes / DmaTime(chip).dram_width

    def cycles_as(self, other: "_Card") -> float:
        """Of the job on the other chip, if its engines overlap as well as they did on this."""
        profile, now, then = self._profile, self._work(), other._work()
        before, after = now.array, then.array
        for engine, causes in _BEHIND_THE_ARRAY.items():
            felt = np.sum([profile[f"{cause}_cycles"] for cause in causes], 0)
            busy = getattr(now, engine), getattr(then, engine)
            new = _felt(felt, *busy, before, after)
            if engine == "copies":  # weights can load many layers ahead, so only some shows
                new = _SHOWN * new + (1 - _SHOWN) * np.minimum(new, felt)
            before, after = before + felt, after + new
        waits, l1, ccus = profile["l1_cycles"], self.chip.l1, self._phase.model.ccus
        words = profile["l1_bytes"] / (l1.banks * l1.bank_bytes_per_cycle * ccus)
        if other.chip.l1.banks > l1.banks:  # they do nothing for words that crowd one bank
            spread = np.minimum(2 * words / np.maximum(before + waits, 1), 1)
            waits = waits * (1 - spread * (1 - _CONFLICTS))
        elif other.chip.array.cols == self.chip.array.cols:  # the same words, in less time
            paced = np.where(2 * waits > before, before + waits, np.minimum(words, before + waits))
            waits = np.maximum(waits, paced - after)
        rest = self._phase.cycles - before.sum() - profile["l1_cycles"].sum()
        pins = min(other.pin_cycles.sum(), self._phase.cycles)
        cycles = (after + waits).sum() + rest
        array, l1_size = self.chip.array, self.chip.l1.size
        cramped = l1_size < _CRAMPED * array.count * array.rows * array.cols
        if cramped and other.chip.l1.size > l1_size:  # half as many tiles, with half the overheads
            lost = sum(layer.mapping_cycles for layer in self._phase.layers)
            return float(min(max(cycles, pins), self._phase.cycles - lost / 2))
        return float(max(cycles, pins))

    def _work(self) -> Work:
        profile, chip, own = self._profile, self.chip, self._own
        vector = profile["vector_busy_cycles"]
        if chip.vector.lanes > own.vector.lanes:  # a kernel that fills the lanes would fill more
            beats = profile["vector_elements"] / (own.vector.lanes * self._phase.model.ccus)
            refilled = vector - (beats > _FULL * vector) * beats / 2
            vector = np.minimum(profile["vector_wide_cycles"], refilled)
        network = profile["network_busy_cycles"]
        if chip.network.gbit_s > own.network.gbit_s:
            counters = self._phase.cards[0].counters
            wire_ps = counters["network_link_busy_ps"] / self._phase.repeats
            network = network * (1 - min(wire_ps / own.ccu.cycle_ps / max(network.sum(), 1), 1) / 2)
        return Work(self._array(), vector, self._copies(), network)

    def _array(self) -> Array:
        cycles, infos = self._profile["array_cycles"], self._phase.model.layers
        if self.chip.l1.size > self._own.l1.size:
            return cycles * (1 - np.array([info.cut_share for info in infos]) / 2)
        if self.chip.array == self._own.array:
            return cycles
        # The tiler may have cut the rows: take the cut that explains the cycles which were seen.
        m, k, n, macs = self._asked[:4]
        cuts = np.ceil(m / _CUTS[:, None])
        own, new = (product_cycles(chip, cuts, k, n) for chip in (self._own, self.chip))
        ccus = self._phase.model.ccus
        seen = np.abs(own * macs / ccus - cycles).argmin(0), np.arange(len(m))
        return cycles * np.sqrt(new[seen] / own[seen] * new[0] / own[0])

    def _traffic(self) -> tuple[Array, Array]:
        """The bytes of DRAM and of SRAM. Only what a layer need not move can shrink."""
        profile, chip, own, model = self._profile, self.chip, self._own, self._phase.model
        dram, sram = profile["dram_bytes"], profile["sram_bytes"]
        needless = dram - self._asked.dram_bytes
        if chip.l1.size > own.l1.size:
            spills = model.sizes.get(Base.SCRATCH, 0) > 0
            saved = needless * (1 - _REREAD) * (0.5 if spills else 1)
            return dram - saved, sram * (1 + _REREAD) / 2
        if chip.sram.size > own.sram.size:
            spilt = model.sizes.get(Base.SCRATCH, 0)
            gained = own.sram.size * model.ccus / own.ccu.count
            moved = needless * (min(gained / spilt, 1) ** 2 if spilt else 0)
            return dram - moved, sram + moved
        return dram, sram

    def _copies(self) -> Array:
        profile, ccus = self._profile, self._phase.model.ccus
        total = 0 * profile["dram_bytes"]
        for memory, size_bytes in (("dram", self._dram_bytes), ("sram", self._sram_bytes)):
            moved = profile[f"{memory}_bytes"]
            busy, port = profile[f"{memory}_busy_cycles"], profile[f"{memory}_port_cycles"]
            full = moved / ccus / self._own.dma.bytes_per_cycle
            narrower = self._own.dma.bytes_per_cycle / self.chip.dma.bytes_per_cycle
            new_port = port - (1 - narrower) * np.minimum(full, port) ** 2 / np.maximum(port, 1)
            now, then = (getattr(DmaTime(c), f"{memory}_width") for c in (self._own, self.chip))
            paced, new_paced = np.maximum(port, moved / now), np.maximum(new_port, moved / then)
            paced_busy = np.minimum(busy, paced * np.where(port > moved / now, 1, 2))
            busy = busy - paced_busy * (1 - new_paced / np.maximum(paced, 1))
            total += busy * size_bytes / np.maximum(moved, 1) * (moved > 0)
            total += (size_bytes / then + port * narrower) * (moved == 0)  # that stay within L1
        return total


def _felt(felt: Array, busy: Array, new_busy: Array, cover: Array, new_cover: Array) -> Array:
    """The cycles for which an engine holds each layer up, once its work and the work that hides it
    have changed. What it did beyond the layer's own cover, it did during the layer before."""
    busy, new_busy = np.maximum(busy, felt), new_busy * np.maximum(felt / np.maximum(busy, 1), 1)
    early = np.maximum(busy - felt - cover, 0)
    faster = (np.roll(new_cover, 1) + new_cover + 1) / (np.roll(cover, 1) + cover + 1)
    cover, new_cover = cover + early, new_cover + early * faster
    serial = (felt - np.maximum(busy - cover, 0)) / np.maximum(np.minimum(busy, cover), 1)
    return np.maximum(new_busy - new_cover, 0) + serial * np.minimum(new_busy, new_cover)
