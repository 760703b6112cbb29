"""Adding a language model's jobs up into the phases of a report."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec import structs

from penhold.driver import Device, Job
from penhold.llm.cards import Call
from penhold.llm.excerpt import drawn_routes, standing, used_rows, whole_draw
from penhold.spec.calbin import Calbin, LayerInfo, ModelType, SubModel
from penhold.spec.calbin.contents import Outline
from penhold.spec.chip import Chip
from penhold.spec.formats import Array
from penhold.spec.job import slot_of
from penhold.spec.llm import EXPERT_ROWS, HEAD, PAGES_ROW, RECEIVE_ROW, TILE_MARK, LlmInfo
from penhold_sim.measure import scaling
from penhold_sim.measure.llm_cards import StandIns
from penhold_sim.measure.meter import Meter, steps_us
from penhold_sim.results.phase import CardUse, Phase, slots_of

_WAITS = [scaling.COLUMNS.index(name) for name in ("network_cycles", "network_busy_cycles")]
_MACS = scaling.COLUMNS.index("macs")
_MOST_DRAWN_ROWS = 512


class _Part(NamedTuple):
    """A job on the first card of one stage."""

    model: SubModel
    job: Job
    figures: Array  # as simulated, then as they stand for a card of each group of experts
    network_cycles: float  # that it stands for, without waits for other cards' experts
    counts: Array  # how many times each layer counts, in each row of `figures`


class _Rows:
    """A phase's report rows. One adds up all the sizes of chunk and of tile that do its work."""

    def __init__(self) -> None:
        self._parts: dict[LayerInfo, dict[Outline | None, Array]] = defaultdict(dict)

    def add(self, layer: LayerInfo, figures: Array) -> None:
        name = layer.name.partition(TILE_MARK)[0]
        parts = self._parts[structs.replace(layer, name=name, outline=None)]
        parts[layer.outline] = parts.get(layer.outline, 0) + figures

    @property
    def figures(self) -> Array:
        return np.stack([sum(parts.values()) for parts in self._parts.values()])

    @property
    def infos(self) -> tuple[LayerInfo, ...]:
        return tuple(
            structs.replace(layer, outline=_pooled(parts)) for layer, parts in self._parts.items()
        )


def _pooled(parts: dict[Outline | None, Array]) -> Outline | None:
    """As if all the passes were one, with the shape that has most of the work."""
    macs = {outline: row[_MACS] for outline, row in parts.items() if outline}
    if not any(macs.values()):
        return next(iter(macs), None)
    asked = np.array([(each.macs, each.dram_bytes, each.size_bytes) for each in macs], float)
    passes = np.array(list(macs.values())) / asked[:, 0]
    return Outline(max(macs, key=macs.__getitem__).shape, *map(round, (passes @ asked).tolist()))


class Tally:
    """Give `watch` to the LanguageModel. Rows add up the first card of each stage, which has the
    largest share. The layers, blocks and tiles that a job ran stand for all."""

    def __init__(self, calbin: Calbin, devices: Sequence[Device]) -> None:
        self._devices = devices
        self._info = LlmInfo.of(calbin)
        self._width = len(devices) // len(self._info.stages)
        self._models = [
            {model.name: model for model in card.models if model.type is ModelType.LLM}
            for card in calbin.cards[:: self._width]
        ]
        self.loads: dict[str, Array] = {}  # by phase: the tokens of each expert of each layer
        self.stand_ins = StandIns(range(len(devices)))
        self.begin()

    def begin(self) -> None:
        """Start a phase."""
        self._start_s = time.perf_counter()
        self._calls: list[tuple[Call, Sequence[Job]]] = []
        self._rows = _Rows()
        self._steps_us: Counter[str] = Counter()
        self._uses: list[list[CardUse]] = []
        experts = self._info.experts
        self._load = np.zeros((len(self._info.sparse), experts.count if experts else 0))

    def watch(self, call: Call, jobs: Sequence[Job]) -> None:
        if call.sub_model in self._models[0]:
            self._calls.append((call, jobs[:: len(jobs) // len(self._models)]))

    @contextmanager
    def sample(self, weight: float = 1, pieces: int = 1, pages: float = 1) -> Iterator[None]:
        """The jobs of the block, and its time, count `weight` times. Each job stands for `pieces`
        of a prompt, which has the output head only once, with `pages` times as many before them."""
        clock, meter = self._devices[0], Meter(self._devices)
        start_ps, first = clock.time_ps, len(self._calls)
        yield
        ran, elapsed_ps = self._calls[first:], clock.time_ps - start_ps
        parts = [
            [self._part(call, stage, job, weight, pieces, pages) for stage, job in enumerate(jobs)]
            for call, jobs in ran
        ]
        jobs = weight * pieces
        outputs = weight if any(call.controls.get("logits") for call, _ in ran) else jobs
        steps = steps_us([part.job for stages in parts for part in stages], elapsed_ps)
        steps = {step: us * (outputs if step == "download" else jobs) for step, us in steps.items()}
        sums = np.array([[part.figures for part in stages] for stages in parts])
        slots = slots_of(clock.chip, parts[0][0].model)
        before, after = (_span_ps(clock.chip, parts, sums[:, :, n], slots) for n in range(2))
        steps["compute"] += (after - jobs * before) / 1e6
        self._steps_us.update(steps)
        factors = jobs, sum(steps.values()) * 1e6 / elapsed_ps, outputs
        talks = np.sum([[part.network_cycles for part in stages] for stages in parts], 0)
        uses = self.stand_ins.filled(meter.uses([len(ran)] * len(self._devices)))
        growths = []
        for stage, (figures, talk) in enumerate(zip(sums.sum(0), talks, strict=True)):
            shares = _shares([stages[stage] for stages in parts], uses[stage * self._width])
            for rank in range(self._width):
                pair = [0, 1 + rank * (len(figures) - 1) // self._width]
                own = {ccu: rows[pair] for ccu, rows in shares.items()}
                simulated, whole = figures[pair]
                growths.append(scaling.Growth(simulated, whole, *factors, talk, own))
        self._uses.append(list(map(scaling.Growth.apply, growths, uses)))

    def _part(
        self, call: Call, stage: int, job: Job, weight: float, pieces: int, pages: float
    ) -> _Part:
        assert job.profile is not None
        info, model = self._info, self._models[stage][call.sub_model]
        choices = self._routes(call, info.stages[stage], job, weight * pieces)
        times = standing(info, info.stages[stage], model, call, choices)
        names = [layer.name for layer in model.layers]
        rows = scaling.as_rows(job.profile)
        rows[np.ix_([name == RECEIVE_ROW for name in names], _WAITS)] = 0  # others' work
        counts = np.array(
            [weight * (1 if name.startswith(HEAD) else pieces) for name in names], float
        )
        counts[[name == PAGES_ROW for name in names]] *= pages
        *groups, busiest = rows * (times * counts)[..., None]
        talk = groups[0][:, _WAITS[1]].sum()
        if len(groups) > 1 and choices.size:
            at = names.index(f"{EXPERT_ROWS}allreduce"), _WAITS
            for whole in groups:
                whole[at] += max(scaling.cycles_of(busiest - whole), 0)
        for layer, row in zip(model.layers, groups[0], strict=True):
            self._rows.add(layer, row)
        counts = np.vstack([np.ones(len(rows)), (times * counts)[:-1]])
        return _Part(model, job, np.sum([rows, *groups], 1), talk, counts)

    def _routes(self, call: Call, stage: range, job: Job, weight: float) -> Array:
        """(jobs, a stage's layers, rows, chosen): those of some of the `weight` jobs that this one
        stands for. It adds them to the experts' load."""
        places = [place for place, layer in enumerate(self._info.sparse) if layer in stage]
        if not places:
            return np.empty(0)
        rows, experts = used_rows(call), self._load.shape[1]
        jobs = max(min(round(weight), _MOST_DRAWN_ROWS // rows), 1)
        if self._devices[0].timing_only:
            choices = drawn_routes(self._info, stage, whole_draw(call.inputs["draw"]), jobs * rows)
        else:
            choices = job.result()["routes"][:, :rows]
        for place, chosen in zip(places, choices, strict=True):
            self._load[place] += weight / jobs * np.bincount(chosen.ravel(), minlength=experts)
        return choices.reshape(len(places), jobs, rows, -1).swapaxes(0, 1)

    def end(self, name: str, repeats: int = 1) -> Phase:
        """The phase, whose figures are the mean of the `repeats` that its samples stand for."""
        jobs = [job for _, stages in self._calls for job in stages]
        self.loads[name] = self._load
        steps = {step: us / repeats for step, us in self._steps_us.items()}
        return Phase(
            name=name,
            chip=self._devices[0].chip,
            model=replace(self._models[0][self._calls[0][0].sub_model], layers=self._rows.infos),
            profile=scaling.as_profile(self._rows.figures / repeats),
            cards=tuple(map(scaling.added_up, zip(*self._uses, strict=True))),
            steps_us=steps,
            start_ps=jobs[0].submit_ps,
            end_ps=max(job.done_ps for job in jobs),
            jobs=1,
            jobs_per_s=1e6 / sum(steps.values()),
            wall_s=time.perf_counter() - self._start_s,
            rtl_cycles=sum(job.rtl_cycles for job in jobs),
            repeats=repeats,
        )


def _shares(parts: Sequence[_Part], card: CardUse) -> dict[int, Array]:
    """The sum of the parts' `figures` for each CCU that shared some."""
    found: dict[int, Array] = {}
    for part, (ccu, profiles) in product(parts, enumerate(card.shares)):
        if ccu // part.model.ccus == slot_of(part.job.slot) and part.job.finish_ps in profiles:
            rows = scaling.as_rows(profiles[part.job.finish_ps])
            found[ccu] = found.get(ccu, 0) + part.counts @ rows
    return found


def _span_ps(chip: Chip, parts: list[list[_Part]], rows: Array, slots: int) -> float:
    """The time of some jobs, from their (jobs, stages, columns). A stage takes a job when the one
    before has finished it, and its own slot is free."""
    if len(parts[0]) == 1:
        return scaling.added_ps(chip, scaling.cycles_of(rows) / len(parts), len(parts), slots)
    free: dict[object, float] = defaultdict(float)
    for stages, figures in zip(parts, rows, strict=True):
        ready = 0.0
        for stage, (part, row) in enumerate(zip(stages, figures, strict=True)):
            place = stage, part.job.slot
            ready = free[place] = max(ready, free[place]) + scaling.cycles_of(row)
    return max(free.values()) * chip.ccu.cycle_ps
