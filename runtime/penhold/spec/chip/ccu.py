"""Chip keys of the CCUs, apart from their matrix units."""

from typing import Annotated

from penhold.spec.chip.keys import Section, key, size_key

MOST_CCUS = 64


class Ccu(Section, frozen=True, kw_only=True):
    count: Annotated[
        int, key("compute pipelines; the first two are ping and pong", 1, MOST_CCUS)
    ] = 2
    clock_mhz: Annotated[int, key("clock of the CCUs, DMA engines and SRAM", 1, 10_000)]
    queue_depth: Annotated[int, key("instructions that can wait for each engine", 1, 4096)] = 32
    issue_cycles: Annotated[
        int, key("cycles that an engine takes to start an instruction", 1, 1000)
    ] = 4
    launch_cycles: Annotated[int, key("from a job's start to its first fetch", 0, 10**6)] = 0
    fetch_size: Annotated[int, size_key("bytes of program fetched at once", 256, 1 << 20)] = 16384
    instruction_buffer: Annotated[
        int,
        size_key(
            "program kept behind the latest fetch; a longer loop is fetched again", 0, 1 << 24
        ),
    ] = 49152

    @property
    def cycle_ps(self) -> int:
        return round(1e6 / self.clock_mhz)


class VectorUnit(Section, frozen=True, kw_only=True):
    lanes: Annotated[int, key("elements in a beat", 1, 4096)]
    groups: Annotated[
        int, key("equal parts of the lanes, which can each take a row of their own", 1, 64)
    ] = 1
    latency_cycles: Annotated[int, key("depth of the pipeline", 1, 1000)] = 12
    function_cycles: Annotated[
        int, key("cycles a beat for each look-up in a function's table", 1, 64)
    ] = 2
    divide_cycles: Annotated[int, key("cycles a beat for division and square roots", 1, 64)] = 4
    reduce_cycles: Annotated[int, key("cycles to fold the lanes of one row into one", 1, 64)] = 2
    rotate_cycles: Annotated[int, key("cycles a beat to reverse or rotate the lanes", 1, 64)] = 2
    strided_cycles: Annotated[
        int, key("least cycles a beat when an operand's lanes are not adjacent in L1", 1, 64)
    ] = 2

    def __post_init__(self) -> None:
        if self.lanes % self.groups:
            raise ValueError(
                f"vector.groups is {self.groups}; give a divisor of vector.lanes ({self.lanes})"
            )


class L1(Section, frozen=True, kw_only=True):
    size: Annotated[int, size_key("each CCU's buffer", 1 << 10, 1 << 30)]
    banks: Annotated[int, key("single-ported banks", 1, 1024)]
    bank_bytes_per_cycle: Annotated[int, size_key("width of a bank: one word", 1, 4096)]
    preload_size: Annotated[
        int,
        size_key(
            "a product's operands that fit this are loaded whole before it starts", 0, 1 << 30
        ),
    ] = 0


def banks_for(rows: int, cols: int) -> dict[str, int]:
    """The keys of an L1 that can feed an array, for a description that does not give them."""
    width = max(32, 1 << (max(rows, cols) - 1).bit_length())
    return {"banks": 16 if width == 32 else 32, "bank_bytes_per_cycle": width}


class Dma(Section, frozen=True, kw_only=True):
    bytes_per_cycle: Annotated[int, size_key("width of each DMA engine", 1, 1 << 16)]


class Interconnect(Section, frozen=True, kw_only=True):
    links: Annotated[
        int,
        key("paths to SRAM and DRAM, each as wide as a DMA engine; more CCUs share them", 1, 16),
    ] = 16
    latency_cycles: Annotated[int, key("of a request, or of a signal between CCUs", 0, 1000)] = 4
