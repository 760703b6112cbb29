"""SCALE-Sim's `.cfg` files, as chip keys."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from penhold.errors import ErrorCode, InputError
from penhold.spec.chip.ccu import banks_for
from penhold.support.files import read_text
from penhold.support.tables import column_key

_BUFFERS = ("IfmapSramSzkB", "FilterSramSzkB", "OfmapSramSzkB")
_VERSION_1 = {column_key(name.removesuffix("kB")): column_key(name) for name in _BUFFERS}
"""Version 1 counts in kB too, but its keys do not say so."""
_RANGE = re.compile(r"(\d{1,18})\s*,\s*\d{1,18}")
"""Version 1 allows a least and a most size, and simulates the least."""
_MOST_BUFFER_KIB = 1 << 20
_CHANNEL_BYTES_PER_CYCLE = 20  # what one of edge's DRAM channels keeps up
_NOT_MODELLED = {
    "SparsitySupport": "N:M sparsity is not modelled: every layer is timed as dense.",
    "IfmapCustomLayout": "Custom layouts are not modelled: the compiler lays out the IFMAP.",
    "FilterCustomLayout": "Custom layouts are not modelled: the compiler lays out the filters.",
    "UseRamulatorTrace": "Ramulator traces are not read: the card has its own DRAM model.",
}
_ENTRY = re.compile(r"([^:=]+)[:=]\s*(.*?)\s*(\s[#;].*|#.*)?")


@dataclass(frozen=True)
class _Entries:
    """A file's values and their lines. Sections are of no account, as no key is in two."""

    path: Path
    found: dict[str, tuple[str, int]]
    version_1: bool

    def size(self, name: str, most: int | None = None) -> int:
        if self.version_1 and (pair := _RANGE.fullmatch(self._text(name))):
            least, greatest = map(int, pair[0].split(","))
            if least > greatest or re.fullmatch(r"\d{1,3},\d{3}", pair[0]):
                raise self._wrong(name, "one number with no comma, or a range as in '8, 128'")
            return self._within(name, pair[1], most)
        return self.number(name, most)

    def number(self, name: str, most: int | None = None) -> int:
        return self._within(name, self._text(name), most)

    def _within(self, name: str, text: str, most: int | None) -> int:
        if not re.fullmatch(r"0*[1-9]\d{0,17}", text) or (most and int(text) > most):
            wanted = f"a whole number from 1 to {most:,}" if most else "a whole number above 0"
            raise self._wrong(name, wanted)
        return int(text)

    def word(self, name: str, words: tuple[str, ...], default: str | None = None) -> str:
        word = column_key(self._text(name, default))
        if word not in words:
            raise self._wrong(name, " or ".join(words))
        return word

    def _text(self, name: str, default: str | None = None) -> str:
        if column_key(name) in self.found:
            return self.found[column_key(name)][0]
        if default is None:
            raise InputError(
                f"{self.path} has no {name}; add it under [architecture_presets]",
                ErrorCode.INVALID_CONFIGURATION,
            )
        return default

    def _wrong(self, name: str, wanted: str) -> InputError:
        text, line = self.found[column_key(name)]
        return InputError(
            f"{self.path}, line {line}: {name} cannot be '{text}'; give {wanted}",
            ErrorCode.INVALID_CONFIGURATION,
        )


def read_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The keys in which the chip differs from `edge`, and notes on what is not modelled."""
    entries = _read_entries(path)
    rows, cols = (entries.size(name, 1024) for name in ("ArrayHeight", "ArrayWidth"))
    buffers_kib = sum(entries.size(name) for name in _BUFFERS)
    values: dict[str, Any] = {
        "array.rows": rows,
        "array.cols": cols,
        "array.dataflow": entries.word("Dataflow", ("ws", "os", "is")),
        "l1.size": min(buffers_kib, _MOST_BUFFER_KIB) << 10,
        **{f"l1.{key}": value for key, value in banks_for(rows, cols).items()},
        "sram.size": 0,
    }
    notes = [
        note
        for name, note in _NOT_MODELLED.items()
        if entries.word(name, ("true", "false", "yes", "no", "on", "off", "1", "0"), "false")
        in ("true", "yes", "on", "1")
    ]
    if buffers_kib > _MOST_BUFFER_KIB:
        notes.append(f"The SRAMs add up to {buffers_kib:,} kB; L1 has its largest size, 1 GiB.")
    if entries.word("InterfaceBandwidth", ("user", "calc"), "calc") == "user":
        width = entries.number("Bandwidth", 4096)
        channels = -(-width // _CHANNEL_BYTES_PER_CYCLE)
        values["dma.bytes_per_cycle"] = width
        values["dram.channels"] = max(2, 1 << (channels - 1).bit_length())
    else:
        notes.append(
            "InterfaceBandwidth is CALC, which never stalls: compare that with array_cycles. "
            "Here, cycles also counts the stalls of real DRAM."
        )
    return values, notes


def _read_entries(path: Path) -> _Entries:
    """`configparser` would refuse a title, join an indented key to the last, and lose the lines."""
    found: dict[str, tuple[str, int]] = {}
    version_1 = False
    for line, text in enumerate(read_text(path, 1 << 20).splitlines(), 1):
        entry = _ENTRY.fullmatch(text.strip())
        if not entry or text.lstrip().startswith(("#", ";", "//")):
            continue
        name, value = column_key(entry[1]), entry[2].strip("\"',;")
        if name in _VERSION_1:
            name, version_1 = _VERSION_1[name], True
        if name in found and found[name][0].lower() != value.lower():
            raise InputError(
                f"{path}, line {line}: {entry[1].strip()} is already set on line "
                f"{found[name][1]}; keep one of the two",
                ErrorCode.INVALID_CONFIGURATION,
            )
        found[name] = (value, line)
    return _Entries(path, found, version_1)
