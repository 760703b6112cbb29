"""Measures the jobs that some cards run."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from penhold.driver import Device, Job
from penhold.spec.calbin import SubModel
from penhold.spec.formats import Array
from penhold_sim.card.trace import Trace
from penhold_sim.results.phase import CardUse, Phase

if TYPE_CHECKING:
    from penhold_sim.card.card import Card


class Meter:
    """Make one before submitting, and ask for the `phase` when the jobs have ended."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = devices
        self._before = [(use, len(trace)) for use, trace in map(_reading, devices)]
        self._shares = list(map(_kept_shares, devices))
        self._start_s = time.perf_counter()

    def uses(self, jobs: Sequence[int]) -> tuple[CardUse, ...]:
        """What each card has done since then, in that many jobs."""
        uses = []
        cards = zip(self._devices, self._before, self._shares, jobs, strict=True)
        for device, (before, traced), shares, count in cards:
            now, trace = _reading(device)
            use = replace(
                now,
                jobs=count,
                counters={name: n - before.counters[name] for name, n in now.counters.items()},
                trace=trace[traced:],
                dram_banks=now.dram_banks - before.dram_banks,
                sram_banks=now.sram_banks - before.sram_banks,
                shares=shares,
            )
            uses.append(use)
        return tuple(uses)

    def phase(self, name: str, model: SubModel, jobs: Sequence[Job]) -> Phase:
        """`jobs` went to the cards in turn."""
        wall_s, cards = time.perf_counter() - self._start_s, len(self._devices)
        first, end_ps = jobs[0], max(job.done_ps for job in jobs)
        assert first.profile is not None
        return Phase(
            name=name,
            chip=self._devices[0].chip,
            model=model,
            profile=first.profile,
            cards=self.uses([len(jobs[card::cards]) for card in range(cards)]),
            steps_us=steps_us([first], first.done_ps - first.submit_ps),
            start_ps=first.submit_ps,
            end_ps=end_ps,
            jobs=len(jobs),
            jobs_per_s=len(jobs) * 1e12 / (end_ps - first.submit_ps),
            wall_s=wall_s,
            rtl_cycles=sum(job.rtl_cycles for job in jobs),
        )


def steps_us(jobs: Sequence[Job], elapsed_ps: int) -> dict[str, float]:
    """The time of some jobs of one card, by step. Where steps overlap, compute hides an upload,
    and that a download. What is left is the host's."""
    compute = _covered([(job.start_ps, job.finish_ps) for job in jobs])
    upload = _covered([(job.upload_ps, job.finish_ps) for job in jobs])
    download = _covered([(job.upload_ps, job.done_ps) for job in jobs])
    steps_ps = {
        "submit": elapsed_ps - download,
        "upload": upload - compute,
        "compute": compute,
        "download": download - upload,
    }
    return {step: ps / 1e6 for step, ps in steps_ps.items()}


def _covered(spans: list[tuple[int, int]]) -> int:
    total = reached = 0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _card(device: Device) -> "Card | None":
    """If it is in this process."""
    from penhold_sim.transports.in_process import EmuTransport

    return device.transport.card if isinstance(device.transport, EmuTransport) else None


def _kept_shares(device: Device) -> list[dict[int, Array]]:
    kept = []
    for pipeline in card.scheduler.pipelines if (card := _card(device)) else ():
        pipeline.ccu.shares = {}
        kept.append(pipeline.ccu.shares)
    return kept


def _reading(device: Device) -> tuple[CardUse, Trace]:
    """Everything since power-on."""
    use = CardUse(jobs=0, counters=device.counters())
    if (card := _card(device)) is None:
        return use, []
    dram, sram = card.dram.bank_accesses().copy(), card.sram.bank_accesses().copy()
    return replace(use, dram_banks=dram, sram_banks=sram), card.trace or []
