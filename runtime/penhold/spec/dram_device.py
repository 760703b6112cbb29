"""DRAM devices: geometry, JEDEC timings and controller queues, read from files."""

import tomllib
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from penhold.errors import ErrorCode, InputError
from penhold.support.files import read_text

MAX_RANKS = 8
MAX_BANKS = 64  # in one channel
MAX_BANK_QUEUE = 16
MAX_QUEUE = 64

_FOLDER = Path(__file__).with_name("dram_devices")

Count = Annotated[int, Meta(ge=1, le=1 << 24)]
Cycles = Annotated[int, Meta(ge=0, le=1 << 24)]
Cost = Annotated[float, Meta(ge=0, le=1e12)]
Field = Literal["burst_in_page", "bank_group", "bank", "rank", "channel", "row"]


class Geometry(Struct, frozen=True, forbid_unknown_fields=True):
    channels: Annotated[int, Meta(ge=1, le=256)]
    ranks_per_channel: Annotated[int, Meta(ge=1, le=MAX_RANKS)]
    bank_groups: Count
    banks_per_group: Count
    rows: Count
    page_bytes: Count
    burst_bytes: Count
    burst_cycles: Count
    data_pins: Count | None = None

    def __post_init__(self) -> None:
        powers = "ranks_per_channel", "bank_groups", "banks_per_group", "page_bytes", "burst_bytes"
        for name in powers:
            if getattr(self, name).bit_count() != 1:
                raise ValueError(f"{name} must be a power of two")
        if self.banks > MAX_BANKS:
            raise ValueError(f"a channel can have {MAX_BANKS} banks at most, not {self.banks}")
        if self.page_bytes < self.burst_bytes:
            raise ValueError("page_bytes must be burst_bytes or more")

    @property
    def banks(self) -> int:
        """In one channel, over all its ranks."""
        return self.ranks_per_channel * self.bank_groups * self.banks_per_group

    @property
    def pins(self) -> float:
        """A channel's data pins. Unless the file says, each moves two bits a cycle."""
        return self.data_pins or 4 * self.burst_bytes / self.burst_cycles

    @property
    def channel_bytes(self) -> int:
        return self.banks * self.rows * self.page_bytes


class Timing(Struct, frozen=True, forbid_unknown_fields=True):
    """In clock cycles."""

    tRCD_read: Count
    tRCD_write: Count
    CL: Count
    CWL: Count
    tRP: Count
    tRAS: Count
    tRC: Count
    tRTP: Cycles
    tWR: Cycles
    tCCD_S: Cycles
    tCCD_L: Cycles
    tRRD_S: Cycles
    tRRD_L: Cycles
    tFAW: Cycles
    tWTR_S: Cycles
    tWTR_L: Cycles
    tRTRS: Cycles
    tPPD: Cycles
    tRFC: Cycles
    tREFI: Count
    tCCD_L_write: Cycles = 0  # where writes to one bank group need more than tCCD_L
    tRFCpb: Cycles = 0  # of one bank's refresh. If it is given, banks are refreshed one by one
    tRREFD: Cycles = 0  # from that to an activation or refresh of another bank

    def __post_init__(self) -> None:
        # Either would let a row close, again and again, before it has served anything.
        if self.tRAS < max(self.tRCD_read, self.tRCD_write):
            raise ValueError("tRAS must be tRCD or more")
        others = sum(msgspec.structs.astuple(self)) - self.tREFI
        if self.tREFI < others + 2 * MAX_BANKS * max(1, self.tPPD):
            raise ValueError("tREFI leaves too little time between refreshes; give it in cycles")


class Controller(Struct, frozen=True, forbid_unknown_fields=True):
    """Queue sizes are for one channel."""

    read_queue_entries: Annotated[int, Meta(ge=1, le=MAX_QUEUE)]
    write_buffer_entries: Annotated[int, Meta(ge=1, le=MAX_QUEUE)]
    command_queue_entries_per_bank: Annotated[int, Meta(ge=1, le=MAX_BANK_QUEUE)]
    write_drain_when_idle_above: Cycles
    row_hits_before_precharge_may_win: Count
    row_and_column_command_in_one_cycle: bool


class DramEnergy(Struct, frozen=True, forbid_unknown_fields=True):
    transfer_pj_per_bit: Cost
    activation_pj: Cost
    refresh_pj: Cost
    rank_standby_mw: Cost


class DramDevice(Struct, frozen=True, forbid_unknown_fields=True):
    tCK_ns: Annotated[float, Meta(ge=0.01, le=1000)]
    address_order: tuple[Field, ...]  # from the lowest bits above a burst to the highest
    geometry: Geometry
    timing: Timing
    controller: Controller
    energy: DramEnergy
    format: Literal[1] = 1

    def __post_init__(self) -> None:
        order = self.address_order
        if len(order) != 6 or len(set(order)) != 6 or order[-1] != "row":
            raise ValueError(
                "address_order must name burst_in_page, bank_group, bank, rank and channel "
                "once each, and then row"
            )
        if self.timing.tRFCpb and self.refresh_turn_cycles <= 2 * self.timing.tRREFD:
            raise ValueError("tRREFD leaves too little time between refreshes; give it in cycles")

    @property
    def cycle_ps(self) -> int:
        return round(self.tCK_ns * 1000)

    @property
    def channel_bytes_per_s(self) -> float:
        return self.geometry.burst_bytes * 1e12 / (self.geometry.burst_cycles * self.cycle_ps)

    @property
    def is_stacked(self) -> bool:
        """Only HBM gives rows and columns a command bus each."""
        return self.controller.row_and_column_command_in_one_cycle

    @property
    def refresh_interval_cycles(self) -> int:
        """Ranks take turns, so a channel refreshes one of them this often."""
        return self.timing.tREFI // self.geometry.ranks_per_channel

    @property
    def refresh_turn_cycles(self) -> int:
        """How often a channel refreshes a rank or, if it can, one bank of every group."""
        if self.timing.tRFCpb:
            return self.timing.tREFI // self.geometry.banks_per_group
        return self.refresh_interval_cycles

    @property
    def share_between_refreshes(self) -> float:
        """Of the time, for a long stream. That keeps clear of the refreshes of single banks."""
        return 1.0 if self.timing.tRFCpb else 1 - self.timing.tRFC / self.timing.tREFI


@cache
def built_in_dram_devices() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))


def built_in_name(source: str) -> str | None:
    name = source.lower().replace("-", "_")
    return name if name in built_in_dram_devices() else None


def load_dram_device(source: str) -> DramDevice:
    """A built-in device by its name, or a device file or a DRAMsim3 configuration by its path."""
    if name := built_in_name(source):
        return _built_in(name)
    if not source.lower().endswith((".toml", ".ini")):
        raise InputError(
            f"there is no DRAM device '{source}'; give {', '.join(built_in_dram_devices())} "
            "or the path of a .toml device file or of a DRAMsim3 .ini file",
            ErrorCode.INVALID_CONFIGURATION,
        )
    return _parse(read_text(source, 1 << 20), source)


@cache
def _built_in(name: str) -> DramDevice:
    return _parse(read_text(_FOLDER / f"{name}.toml"), name)


@lru_cache(maxsize=64)
def _parse(text: str, source: str) -> DramDevice:
    if is_ini := source.lower().endswith(".ini"):
        from penhold.spec.dramsim3 import device_tables
    try:
        return msgspec.convert(device_tables(text) if is_ini else tomllib.loads(text), DramDevice)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = str(error).replace("$.", "")
        raise InputError(
            f"{source} is not a DRAMsim3 configuration that Penhold can run: {cause}"
            if is_ini
            else f"{source} is not a DRAM device file: {cause}; "
            f"start from a copy of {_FOLDER / 'ddr4_3200.toml'}",
            ErrorCode.INVALID_CONFIGURATION,
        ) from None
