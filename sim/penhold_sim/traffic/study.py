"""From a model, a chip and requests to what became of them."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from math import inf
from typing import Any

from penhold.errors import InputError
from penhold.spec.chip import ChipSource, Settings
from penhold.spec.chip.loading import chip_notes
from penhold.spec.costs import estimate_area, load_costs
from penhold.support import units
from penhold_sim.measure.progress import Progress, silent
from penhold_sim.measure.reuse import Reuse
from penhold_sim.results.requests import MEASURES, MISSES, Requests, Target
from penhold_sim.results.traffic import Stream, Traffic
from penhold_sim.traffic.arrivals import Arrival, Lengths, at_rate
from penhold_sim.traffic.energy import idle_w
from penhold_sim.traffic.scenario import Asked, Scenario, open_scenario
from penhold_sim.traffic.search import Targets, find_highest, read_targets

_USUAL_LOAD = 0.5
_SETTLED = 10  # median latencies
_FEW = 100  # with fewer requests, no hundredth is slower than the rest


def simulate_traffic(
    model: Any,
    *,
    chip: ChipSource | None = None,
    settings: Settings = (),
    requests: str | os.PathLike[str] | None = None,
    count: int | None = None,
    rate: float | None = None,
    prompt_tokens: Lengths | None = None,
    new_tokens: Lengths | None = None,
    targets: Targets = (),
    cards: int | None = None,
    replicas: int | None = None,
    prefill_replicas: int | None = None,
    batch: int | None = None,
    step_tokens: int | None = None,
    skew: float | None = None,
    seed: int = 0,
    exact: bool = False,
    costs: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
    **compiling: Any,
) -> Traffic:
    """What `penhold traffic` prints. `model` is a workload file, or what `report.simulate` takes,
    and `compiling` has the options of `penhold.compile`."""
    asked = Asked(
        requests=requests,
        count=count,
        rate=rate,
        prompt_tokens=prompt_tokens,
        new_tokens=new_tokens,
        cards=cards,
        replicas=replicas,
        prefill_replicas=prefill_replicas,
        batch=batch,
        step_tokens=step_tokens,
        skew=skew,
        seed=seed,
    )
    goals, reuse, table = read_targets(targets), Reuse(exact), load_costs(costs)
    with ExitStack() as stack:
        scenario = open_scenario(
            stack, model, chip, settings, asked, compiling, reuse, table, progress
        )
        service = scenario.service
        notes = [*service.notes, *chip_notes(chip or "edge", settings)]
        standby_w = service.cards * idle_w(service.device, table)
        area_mm2 = service.cards * estimate_area(service.device.chip, table).total_mm2

        @lru_cache(4)
        def serve(rate: float | None) -> Traffic:
            run = service.run(_paced(scenario, rate), _at(rate, progress))
            if not run.requests.completed:
                raise InputError(
                    f"every request was refused, the first as {run.requests.rows[0].refusal}; "
                    "give shorter requests, or another model"
                )
            return Traffic(
                model=scenario.name,
                chip=service.device.chip,
                precision=service.precision,
                rate_per_s=rate or scenario.rate_per_s,
                cards=service.cards,
                idle_w=standby_w,
                area_mm2=area_mm2,
                estimated=reuse.estimated,
                **run._asdict(),
            )

        def capacity() -> float:
            return len(scenario.arrivals) / serve(inf).duration_s

        search = None
        if goals:
            _check_targets(goals, scenario)
            search = find_highest(goals, capacity(), lambda rate: serve(rate).requests)
            rate = rate or search.highest_per_s or search.trials[0].rate_per_s
        elif rate is None and scenario.drawn and len(scenario.arrivals) > 1:
            rate = float(f"{_USUAL_LOAD * capacity():.3g}")
            notes.append("The rate is half the most that the cards keep up with; --rate sets it.")
        traffic = serve(rate)
        streams = _streams(scenario, traffic, rate, progress)
    notes = [*_cautions(traffic), *notes, *reuse.notes]
    return replace(traffic, search=search, streams=streams, notes=tuple(dict.fromkeys(notes)))


def _paced(scenario: Scenario, rate: float | None) -> Sequence[Arrival]:
    if rate is None:
        return scenario.arrivals
    return at_rate(scenario.arrivals, scenario.rate_per_s, rate)


def _at(rate: float | None, progress: Progress) -> Progress:
    pace = "" if rate is None else " all at once" if rate == inf else f" {rate:g} a second"
    return lambda doing, done=0, total=0: progress(doing + pace, done, total)


def _check_targets(targets: Sequence[Target], scenario: Scenario) -> None:
    if len(scenario.arrivals) < 2:
        raise InputError("one request has no rate; give more, or leave out the targets")
    for target in targets:
        if target.measure == MISSES and not any(each.deadline_ms for each in scenario.members):
            raise InputError("nothing has a deadline to miss; give a target such as latency=33ms")
        least = {"ttft_ms": 1, "tpot_ms": 2}.get(target.measure)
        if least and all(each.new_tokens < least for each in scenario.arrivals):
            raise InputError(f"no request has a {MEASURES[target.measure]}; drop that target")


def _streams(
    scenario: Scenario, traffic: Traffic, rate: float | None, progress: Progress
) -> tuple[Stream, ...]:
    """Each model of a workload file is also served alone."""
    arrivals, streams = _paced(scenario, rate), []
    faster = rate / scenario.rate_per_s if rate and scenario.rate_per_s else 1
    for stream, (member, (precision, per_s)) in enumerate(
        zip(scenario.members, scenario.streams, strict=False)
    ):
        shared = alone = Requests([r for r in traffic.requests.rows if r.model == member.name])
        if len(scenario.members) > 1:
            own = [each for each in arrivals if each.stream == stream]
            alone = scenario.service.run(own, progress).requests
        given = member.name, precision, per_s * faster, member.priority, member.deadline_ms
        streams.append(Stream(*given, shared, alone))
    return tuple(streams)


def _cautions(traffic: Traffic) -> list[str]:
    rows, notes = traffic.requests.rows, []
    for reason, count in traffic.requests.refusals.items():
        were = "request was" if count == 1 else "requests were"
        notes.append(f"{count:,} {were} refused as {reason}. Percentiles leave those out.")
    last_ms = rows[-1].arrival_ms
    behind = sum(row.arrival_ms + (row.queue_ms or 0) > last_ms for row in rows)
    if last_ms > rows[0].arrival_ms and behind >= max(10, len(rows) / 20):
        notes.append(
            f"The cards fall behind: {behind:,} requests were waiting when the last came, and "
            f"{units.digits(traffic.requests_per_s)} a second completed. Longer traffic at this "
            "rate would wait longer still."
        )
    elif (
        0
        < last_ms - rows[0].arrival_ms
        < _SETTLED * (traffic.requests.spread("latency_ms")["p50"] or 0)
    ):
        notes.append(
            "The traffic ends before the queue can settle; longer traffic may wait longer."
        )
    if 1 < len(traffic.requests.completed) < _FEW:
        notes.append(f"With fewer than {_FEW} requests, p99 is nearly the slowest one's time.")
    return notes
