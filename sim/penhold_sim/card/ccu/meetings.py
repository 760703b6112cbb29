"""How the CCUs of one job wait for each other."""

import random
from collections.abc import Callable
from typing import NamedTuple

import simpy

from penhold.errors import Fault, ProgramError
from penhold.spec.chip import Chip

_MOST_REASONS = 8


class Met(NamedTuple):
    """A meeting that every CCU has come to."""

    layer: int  # of the last to come
    last_ps: int  # when it came
    record: int  # its signal's place in the trace, or -1


class Meetings:
    """Meetings are numbered from 1. A signal crosses the interconnect to a counter, and the last
    one's news crosses back."""

    def __init__(self, env: simpy.Environment, chip: Chip, ccus: int, seed: int) -> None:
        self.met: list[Met] = []
        self.ccus = ccus
        self.listeners: list[Callable[[simpy.Event], None]] = []
        self._random = random.Random(seed)
        self._draws: dict[tuple[int, int], int] = {}
        self._env = env
        self._delay_ps = 2 * chip.interconnect.latency_cycles * chip.ccu.cycle_ps
        self._signals = [0] * ccus
        self._present: list[int] = []  # for each meeting
        self._announced = 0
        self._stuck: dict[int, Callable[[], dict[str, str]] | None] = {}

    def come(self, member: int, layer: int, record: int = -1) -> int:
        """Returns the number of the meeting."""
        number = self._signals[member] = self._signals[member] + 1
        if number > len(self._present):
            self._present.append(0)
        self._present[number - 1] += 1
        if self._present[number - 1] == len(self._signals):
            self._announced = number
            met = Met(layer, int(self._env.now), record)
            news = self._env.timeout(self._delay_ps)
            news.callbacks.extend([lambda _: self._hold(met), *self.listeners])
        return number

    def draw(self, place: tuple[int, int], limit: int) -> int:
        """An index for a timing-only lookup, which is the same at one `place` on every CCU."""
        if place not in self._draws:
            self._draws[place] = self._random.randrange(limit)
        return self._draws[place]

    def halt(self, member: int, activity: Callable[[], dict[str, str]] | None) -> None:
        """Only a meeting can now move this CCU or, with no `activity`, its program has ended."""
        self._stuck[member] = activity
        if len(self._stuck) == len(self._signals) and self._announced == len(self.met):
            reasons = [why for each in self._stuck.values() if each for why in each().values()]
            raise ProgramError(Fault.DEADLOCK, "; ".join(reasons[:_MOST_REASONS]))

    def _hold(self, met: Met) -> None:
        self.met.append(met)
        self._stuck = {member: why for member, why in self._stuck.items() if not why}
