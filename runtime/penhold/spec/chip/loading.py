"""Chips from names, TOML files, SCALE-Sim files and KEY=VALUE settings."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import msgspec

from penhold.errors import ErrorCode, InputError
from penhold.spec.chip.array import DATAPATH_DEPTH, FORMATS
from penhold.spec.chip.description import Chip, chip_keys
from penhold.support.files import read_text

BUILT_IN = ("edge", "tiny", "server", "tpu_v3", "tpu_v6e")
SCALESIM_SUFFIXES = (".cfg", ".ini", ".conf")
DEPTH_KEY = "array.pipeline_depth"
FORMAT = 1
"""The newest `format` of a chip file. A file that does not give one has format 1."""

ChipSource = str | os.PathLike[str] | Chip
Settings = Mapping[str, Any] | Iterable[str]

_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def load_chip(source: ChipSource = "edge", settings: Settings = ()) -> Chip:
    """A built-in chip or a chip file, changed by `settings` such as `"array.rows=16"`."""
    if isinstance(source, Chip):
        return with_settings(source, settings)
    built_in = str(source).lower() in BUILT_IN
    path = _built_in(str(source)) if built_in else Path(source)
    if not path.exists():
        raise InputError(
            f"there is no chip '{source}'; give {', '.join(BUILT_IN)} or the path of a chip file",
            ErrorCode.FILE_NOT_FOUND,
        )
    return _build(_read(path) | _parse(settings), path.stem)


def chip_notes(source: ChipSource, settings: Settings = ()) -> list[str]:
    """What a chip file or the settings ask for that is not modelled."""
    values, notes = _parse(settings), []
    if not isinstance(source, Chip) and str(source).lower() not in BUILT_IN:
        path = Path(source)
        values = _read(path) | values
        notes = _read_scalesim(path)[1] if path.suffix.lower() in SCALESIM_SUFFIXES else []
    if values.get(DEPTH_KEY, DATAPATH_DEPTH) < DATAPATH_DEPTH:
        notes.append(
            f"The datapath needs {DATAPATH_DEPTH} stages to meet its clock, so a smaller "
            f"{DEPTH_KEY} is raised to that."
        )
    return notes


def _read_scalesim(path: Path) -> tuple[dict[str, Any], list[str]]:
    from penhold.spec.chip.scalesim import read_config

    return read_config(path)


def with_settings(chip: Chip, settings: Settings) -> Chip:
    if not (changes := _parse(settings)):
        return chip
    if chip.dram.device_file and "dram.device" not in changes:
        changes["dram.device_file"] = chip.dram.device_file
    return _build(chip_values(chip) | changes, chip.name)


def chip_values(chip: Chip) -> dict[str, Any]:
    """Each key's value, by its dotted name."""
    values = dict(_flatten(msgspec.to_builtins(chip)))
    return {name: values[name] for name in chip_keys()}


def _built_in(name: str) -> Path:
    return Path(__file__).with_name(f"{name.lower()}.toml")


def _read(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in SCALESIM_SUFFIXES:
        return _read(_built_in("edge")) | _read_scalesim(path)[0]
    try:
        values = dict(_flatten(tomllib.loads(read_text(path, 1 << 20))))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML chip file: {error}") from None
    if not values:
        raise InputError(f'{path} is empty; give it some chip keys, or base = "edge"')
    values.pop("name", None)
    if (version := str(values.pop("format", FORMAT))) != str(FORMAT):
        raise InputError(
            f"{path} has format {version}, and this Penhold reads format {FORMAT}; upgrade Penhold",
            ErrorCode.REQUIRE_NEWER_RUNTIME,
        )
    base = str(values.pop("base", "edge"))
    if base.lower() not in BUILT_IN:
        raise InputError(f"{path}: base '{base}' is unknown; use {', '.join(BUILT_IN)}")
    inherited = {} if path == _built_in("edge") else _read(_built_in(base))
    return inherited | _parse(values)


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}".lower(), value


def _parse(settings: Settings) -> dict[str, Any]:
    if isinstance(settings, Mapping):
        pairs = list(settings.items())
    else:
        pairs = []
        for setting in [settings] if isinstance(settings, str) else settings:
            name, equals, value = setting.partition("=")
            if not equals:
                raise InputError(f"the setting '{setting}' has no value; write KEY=VALUE")
            pairs.append((name, value))
    return dict(_checked(name.strip().lower(), value) for name, value in pairs)


def check_key(name: str) -> None:
    keys = chip_keys()
    if name not in keys:
        from difflib import get_close_matches

        near = get_close_matches(name, keys, 3, 0.3) or list(keys)[:3]
        raise InputError(f"there is no chip key '{name}'; the nearest are {', '.join(near)}")


def _checked(name: str, value: Any) -> tuple[str, Any]:
    check_key(name)
    keys = chip_keys()
    if isinstance(value, list | tuple) and name.removeprefix("array.") in FORMATS:
        value = " ".join(map(str, value))
    if isinstance(value, str):
        value = value.strip().strip("\"'")
        if isinstance(keys[name].type, msgspec.inspect.LiteralType):
            value = value.lower()
        if (keys[name].extra or {}).get("unit") == "bytes":
            value = parse_size(name, value)
        elif _NUMBER.fullmatch(value) and not isinstance(keys[name].type, msgspec.inspect.StrType):
            number = float(value)
            value = int(number) if number.is_integer() else number
    return name, value


def parse_size(name: str, text: str) -> int:
    """Memories come in powers of two, so KB means KiB, as in JEDEC's usage."""
    if match := _SIZE.fullmatch(text):
        size = Fraction(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())
        if size.denominator == 1:
            return int(size)
    raise InputError(f"{name} cannot be '{text}'; give whole bytes, as in 4096 or 256KiB")


def _build(values: dict[str, Any], name: str) -> Chip:
    tables: dict[str, Any] = {"name": name}
    for dotted, value in values.items():
        section, field = dotted.split(".")
        tables.setdefault(section, {})[field] = value
    try:
        return msgspec.convert(tables, Chip, strict=False)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$.")
        where = where.rstrip("`")
        if where not in values:
            raise InputError(f"impossible chip: {cause}", ErrorCode.INVALID_CONFIGURATION) from None
        raise InputError(
            f"{where} cannot be {values[where]!r}; give {allowed_values(where)}",
            ErrorCode.INVALID_CONFIGURATION,
        ) from None


def allowed_values(name: str) -> str:
    match chip_keys()[name].type:
        case msgspec.inspect.LiteralType(values=values):
            return "one of " + ", ".join(map(str, values))
        case msgspec.inspect.IntType(ge=int(least), le=int(most)):
            return f"a whole number from {least:,} to {most:,}"
        case msgspec.inspect.FloatType(ge=least, le=most) if None not in (least, most):
            return f"a number from {least:,} to {most:,}"
        case msgspec.inspect.BoolType():
            return "true or false"
        case msgspec.inspect.StrType():
            return "text"
    return "a number"
