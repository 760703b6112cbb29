"""What the clockwork shares with its kernel and with the actors'."""

from typing import Any

import numpy as np

NEVER_PS = (1 << 63) - 1
NOTE_WORDS = 6  # the actor's address, and five numbers
BATCH_NOTES = 256  # that may wait, if none is urgent
_STEP_NOTES = 256  # more than one step can leave


def record(*fields: str | tuple[Any, ...]) -> np.dtype[Any]:
    """A field that is only a name is a 64-bit integer."""
    return np.dtype([(f, "i8") if isinstance(f, str) else f for f in fields], align=True)


ACTOR = ("due_ps", "step", "clockwork")
"""The first fields of an actor's record. The last two are addresses."""

CLOCKWORK = record(
    "actors",  # the address of a list of their addresses
    "count",
    "reached_ps",  # the time of the latest step
    "urgent",  # whether no actor may go on until the notes have been read
    "noted",
    ("notes", "i8", (BATCH_NOTES + _STEP_NOTES, NOTE_WORDS)),
)
