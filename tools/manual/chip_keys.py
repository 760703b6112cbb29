"""The reference page of chip keys."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from penhold.spec.chip import BUILT_IN, load_chip
from penhold.spec.chip.description import chip_keys
from penhold.spec.chip.loading import allowed_values, chip_values

_INTRODUCTION = """\
<!-- Generated from the declarations in runtime/penhold/spec/chip by `make generate`. -->
# Chip keys

Every figure of the hardware is a key. `--chip` takes `edge` (the default), `tiny`, `server`,
`tpu_v3`, `tpu_v6e` or a file, and each `--set KEY=VALUE` changes one key. A chip file is TOML and
lists only what differs from its `base`, which is `edge` unless it says otherwise:

```toml
base = "edge"

[array]
rows = 64

[l1]
size = "1MiB"
```

Sizes are bytes, or take a unit. `KB` and `KiB` both mean 1,024 bytes, and so on up to `TiB`.
In the tables, an empty cell has the value of `edge`."""


def chip_keys_page() -> Iterator[str]:
    yield _INTRODUCTION
    chips = [chip_values(load_chip(name)) for name in BUILT_IN]
    for section, keys in groupby(chip_keys().items(), lambda item: item[0].split(".")[0]):
        yield f"\n## {section}\n"
        yield f"| Key | Meaning | Takes | {' | '.join(BUILT_IN)} |"
        yield "| --- " * (3 + len(BUILT_IN)) + "|"
        for name, declared in keys:
            in_bytes = (declared.extra or {}).get("unit") == "bytes"
            default, *others = (_shown(chip[name], in_bytes) for chip in chips)
            values = [default, *(value if value != default else "" for value in others)]
            meaning = (declared.extra_json_schema or {})["description"]
            yield f"| `{name}` | {meaning} | {allowed_values(name)} | {' | '.join(values)} |"


def _shown(value: Any, in_bytes: bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if in_bytes and value:
        for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
            if value % size == 0:
                return f"{value // size} {unit}"
    return str(value)
