"""Writes a chip as a change to the file that it came from, which keeps its comments."""

import os
from pathlib import Path

import tomlkit

from penhold.spec.chip import BUILT_IN, Chip, load_chip
from penhold.spec.chip.loading import SCALESIM_SUFFIXES, chip_values
from penhold.support.files import atomic_write, read_text


def write_chip(path: str | os.PathLike[str], source: str, chip: Chip) -> None:
    """`source` is the name or the file of the chip from which `chip` differs in some keys."""
    if Path(source).suffix.lower() in SCALESIM_SUFFIXES:
        source = "edge"
    is_built_in = source.lower() in BUILT_IN
    document = tomlkit.parse(f'base = "{source}"\n' if is_built_in else read_text(Path(source)))
    before = chip_values(load_chip(source))
    for name, value in chip_values(chip).items():
        if value != before[name]:
            table = document
            *sections, last = [name] if name in map(str.lower, document) else name.split(".")
            for section in sections:
                table = table.setdefault(_as_written(table, section), tomlkit.table())
            table[_as_written(table, last)] = value
    with atomic_write(path) as stream:
        stream.write(tomlkit.dumps(document).encode())


def _as_written(table: tomlkit.TOMLDocument, name: str) -> str:
    return next((key for key in table if key.lower() == name), name)
