"""Sequences that stall the streams."""

from collections.abc import Callable
from itertools import product
from random import Random

from tb.declaration import flight_cycles
from tb.env.control_sequences import FLOAT_PAIR, INTEGER_PAIR, ControlSequence
from tb.env.items import SOURCES, Operation, beats_due

STREAMS = (*SOURCES, "res")
_BURST_CYCLES = 6000


class Bursts:
    """Each stream keeps its own chance of a stall for a while, so buffers both fill and drain."""

    def __init__(self, random: Random, longest_cycles: int) -> None:
        self._random = random
        self._longest_cycles = longest_cycles
        self._moods: dict[str, tuple[float, int]] = {}

    def __call__(self, stream: str) -> bool:
        random = self._random
        chance, cycles = self._moods.get(stream, (0, 0))
        if not cycles:
            chance = random.choice((0, 0, 0.3, 0.6, 0.8, 1))
            cycles = random.randint(1, random.choice((6, self._longest_cycles)))
        self._moods[stream] = chance, cycles - 1
        return random.random() < chance


class Stalls(ControlSequence):
    """Each stream stalls alone, lightly and heavily. Then all do, in bursts, on long commands."""

    async def body(self) -> None:
        array, random = self.array, self.random
        for stalled, chance in product(("cmd", *STREAMS), (0.3, 0.85)):
            self.bfm.stalls = self._at_random(stalled, chance)
            await self.send(self.make.quick_operation(m=1, k_tiles=1, n_tiles=6))
            await self.send(self.make.quick_operation(k_tiles=3, n_tiles=2))
            await self.drain()
        await self._dam_and_release()
        self.bfm.stalls = Bursts(random, 2 * flight_cycles(array))
        for pair in INTEGER_PAIR, FLOAT_PAIR:
            for operation in *self.chain(pair, 2), self.make.any_operation():
                await self.send(operation)
        await self.drain()
        end = self.bfm.cycles + _BURST_CYCLES
        while self.bfm.cycles < end:
            m = min(random.choice((1, 2, 3, 4, 5, 6, 20)), array.accumulator_rows)
            shape = {"k_tiles": random.choice((1, 1, 2, 3)), "n_tiles": random.randint(1, 24)}
            await self.send(self.make.quick_operation(m=m, **shape))
            await self.drain(leaving=1)

    async def _dam_and_release(self) -> None:
        """Channel values and results stop until the operands wait, and then start together."""
        array, bfm = self.array, self.bfm
        channels = bfm.sources["chn"]
        first = channels.moved
        bfm.stalls = lambda stream: stream == "res" or (stream == "chn" and channels.moved > first)
        await self.send(self.make.quick_operation(m=1, k_tiles=1, n_tiles=12))
        await bfm.wait(2 * flight_cycles(array) + 2 * array.load_cycles)
        bfm.stalls = lambda _: False
        await self.drain()

    def _at_random(self, stalled: str, chance: float) -> Callable[[str], bool]:
        return lambda stream: stream == stalled and self.random.random() < chance


class LateStreams(ControlSequence):
    """A command with none behind it, whose first or last beat on one stream comes late."""

    async def body(self) -> None:
        array = self.array
        n_tiles = min(2, array.accumulator_rows)
        shape = {"m": min(2, array.accumulator_rows // n_tiles), "k_tiles": 1, "n_tiles": n_tiles}
        long_wait = 2 * flight_cycles(array) + 2 * array.load_cycles
        for stream, last, cycles in product(STREAMS, (False, True), (1, long_wait)):
            for start, finish in (1, 1), (1, 0), (0, 0), (0, 1):
                operation = self.make.quick_operation(start=start, finish=finish, **shape)
                if not self.make.is_undeclared(operation.command):
                    await self._with_late_beat(operation, stream, last, cycles)

    async def _with_late_beat(
        self, operation: Operation, stream: str, last: bool, cycles: int
    ) -> None:
        command, bfm = operation.command, self.bfm
        due = beats_due(command, self.array) | {"res": command.m * command.n_tiles * command.finish}

        def moved() -> int:
            return bfm.results if stream == "res" else bfm.sources[stream].moved

        late_beat = moved() + last * (due[stream] - 1)
        bfm.stalls = lambda name: name == stream and moved() == late_beat
        await self.send(operation)
        if due[stream]:
            await bfm.until(lambda: moved() >= late_beat or self.is_stuck)
            await bfm.until(lambda: self._is_missed(stream) or self.is_stuck)
            await bfm.wait(cycles)
        bfm.stalls = lambda _: False
        await self.drain()

    def _is_missed(self, stream: str) -> bool:
        return self.monitor.current is not None and stream in self.monitor.current.stalls
