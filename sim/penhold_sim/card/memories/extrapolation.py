"""Skipping parts of long transfers, at the pace of a sample that was simulated in full.

A skip shortens each stream and lets the card's clock gain on the kernel's. Banks and queues stay as
they are, so the simulation goes on without a seam. Cycles here are the card's. This is part of
the transfer server's compiled kernel.

There are two kinds of sample:

- A long one covers whole refresh periods, and whole periods are skipped at its pace.
- A calm one, for a memory that moves much in one period, lies away from any refresh. It skips from
  each refresh's aftermath to the next refresh.
"""

from penhold.support.jit import Record, helper, routine
from penhold_sim.card.memories.server_tables import CALM, LONG, SKIPPED
from penhold_sim.card.memories.server_views import Views
from penhold_sim.card.memories.streams import NEVER

_STEADY = 0.005  # a calm sample counts once its pace changes by less than this share
_AWAITED, _BEGUN, _TAKEN = range(3)  # the stages of a sample


@helper
def check_at(progress: Record) -> int:
    """When the memory must next stop for `look` and `skip`."""
    return int(min(progress.samples[LONG].check_at, progress.samples[CALM].check_at))


@helper
def restart(views: Views) -> None:
    """The streams have changed."""
    server, progress, streams = views.server, views.progress, views.streams
    units = 0  # of the longest, roughly
    for slot in server.slots[: server.running]:
        size_bytes = run_bytes = streams[slot].run_bytes
        for count in streams[slot].count:
            size_bytes *= count
        units = max(units, size_bytes // min(run_bytes, server.unit_bytes))
    start = progress.cycle + server.warm_up_cycles
    is_long = units > server.long_units
    # A refresh can change how two streams fall into step, so only a lone one has a calm pace.
    is_calm = (units + 1) // 2 > server.calm_units and not server.active & (server.active - 1)
    long_at = _calm_from(server, max(start, server.upset_cycles)) if is_long else NEVER
    _await(progress.samples[LONG], long_at)
    _await(progress.samples[CALM], _calm_from(server, start) if is_calm else NEVER)


@routine
def look(views: Views) -> None:
    """Begin, extend or end the samples that are due."""
    progress = views.progress
    long, calm, now = progress.samples[LONG], progress.samples[CALM], progress.cycle
    if long.check_at == now:
        _look_at_long(views, long, now)
    if calm.check_at == now and calm.stage != _TAKEN:
        _look_at_calm(views, calm, now)


@helper
def skip(views: Views, until: int) -> None:
    """Skip as far as the samples allow."""
    server, progress, period = views.server, views.progress, views.server.period_cycles
    long, calm, now = progress.samples[LONG], progress.samples[CALM], progress.cycle
    if long.stage == _TAKEN:
        skipped = _follow(views, LONG, until - now, period)
        now += skipped
        if skipped and calm.stage != _TAKEN:
            _await(calm, NEVER)
    if calm.stage != _TAKEN:
        return
    calm.check_at = _calm_from(server, now)
    if calm.check_at == now:
        refresh_at = _last_refresh(server, now) + period
        skipped = _follow(views, CALM, min(refresh_at, long.check_at, until) - now, 1)
        calm.check_at = _calm_from(server, refresh_at)
        words = views.words
        for place in views.places[server.events + server.banks :]:
            words[place] -= skipped


@helper
def _await(sample: Record, cycle: int) -> None:
    sample.stage, sample.check_at, sample.pace = _AWAITED, cycle, 0


@helper
def _last_refresh(server: Record, cycle: int) -> int:
    return int(cycle - cycle % server.period_cycles)


@helper
def _calm_from(server: Record, cycle: int) -> int:
    refresh_at = _last_refresh(server, cycle)  # there is none at power-on
    return int(max(cycle, refresh_at + server.upset_cycles)) if refresh_at else cycle


@helper
def _served(views: Views) -> int:
    server = views.server
    served = 0
    for slot in server.slots[: server.running]:
        served += views.streams[slot].served
    return served


@routine
def _next_stage(views: Views, which: int) -> None:
    """Begin a sample with the counts so far, or take it as what they have grown by."""
    server, progress, streams, _, _, _, tallies = views
    sample = progress.samples[which]
    begun = sample.stage  # 0 or 1
    sample.stage += 1
    sample.cycles = progress.cycle - begun * sample.cycles
    sample.served = _served(views) - begun * sample.served
    for slot in server.slots[: server.running]:
        stream, counts = streams[slot], sample.streams[slot]
        for at, count in enumerate((-stream.left_bytes, stream.asked, stream.served)):
            counts[at] = count - begun * counts[at]
    words, places, events = views.words, views.places, 0
    for place in places[: server.events]:
        events += words[place]
    for at in range(1 + server.banks):
        count = words[places[server.events + at - 1]] if at else events
        tallies[which, at] = count + tallies[SKIPPED, at] - begun * tallies[which, at]


@helper
def _look_at_long(views: Views, sample: Record, now: int) -> None:
    period, wanted = views.server.period_cycles, views.server.long_units
    served = _served(views) - sample.served
    if sample.stage == _BEGUN and served < wanted:
        missing_cycles = (now - sample.cycles) * (wanted - served) // max(1, served)
        sample.check_at = now + (missing_cycles // period + 1) * period
    else:
        _next_stage(views, LONG)
        sample.check_at = now + period if sample.stage == _BEGUN else NEVER


@helper
def _look_at_calm(views: Views, sample: Record, now: int) -> None:
    server = views.server
    if sample.stage == _AWAITED:
        _next_stage(views, CALM)
    cycles, served = now - sample.cycles, _served(views) - sample.served
    pace, step = served / max(1, cycles), server.calm_step_cycles
    refresh_at = _last_refresh(server, now) + server.period_cycles
    if served >= server.calm_units and abs(pace - sample.pace) < _STEADY * pace:
        _next_stage(views, CALM)
    elif now + step < refresh_at:
        sample.check_at, sample.pace = now + step, pace
    elif 2 * cycles < server.period_cycles - server.upset_cycles - step:
        _await(sample, _calm_from(server, refresh_at))  # it began too late; try once more
    else:
        _await(sample, NEVER)


@helper
def _pace(server: Record, sample: Record, stream: Record, slot: int) -> tuple[float, float]:
    """The bytes and the cycles of one of a stream's units. Units count as served when they issue,
    some ahead of the clock, so a sample may seem to have passed the memory's peak."""
    counts = sample.streams[slot]
    unit_bytes = counts[0] / counts[1]
    cycles = max(sample.cycles, sample.served * server.unit_bytes * server.peak_cycles_per_byte)
    return unit_bytes, max(cycles / counts[2], unit_bytes * stream.cycles_per_byte)


@routine
def _follow(views: Views, which: int, most_cycles: int, multiple: int) -> int:
    """Go on as in a sample, until a stream has almost ended. Returns the cycles skipped."""
    server, progress, streams, _, _, _, tallies = views
    sample, cycles = progress.samples[which], most_cycles
    for slot in server.slots[: server.running]:
        if not (sample.streams[slot, 1] and sample.streams[slot, 2]):
            return 0
        unit_bytes, unit_cycles = _pace(server, sample, streams[slot], slot)
        cycles = min(cycles, int((streams[slot].left_bytes // unit_bytes - 1) * unit_cycles))
    cycles -= cycles % multiple
    if cycles <= 0:
        return 0
    served = 0
    for slot in server.slots[: server.running]:
        stream = streams[slot]
        unit_bytes, unit_cycles = _pace(server, sample, stream, slot)
        units = int(cycles / unit_cycles)
        stream.left_bytes -= int(units * unit_bytes)
        stream.asked += units
        stream.served += units
        served += units
    for at in range(1 + server.banks):
        tallies[SKIPPED, at] += tallies[which, at] * (served / sample.served)
    progress.skipped_cycles += cycles
    return cycles
