"""Finds accesses that the program's waits leave unordered, however the timing happens to fall.

As each instruction starts, the kernel compares the bounds of what it touches with those of the
instructions that it cannot know are finished. Only if some meet are the bytes compared here.
"""

import ctypes
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from penhold.spec.footprint import Touch
from penhold.spec.isa import READ_ONLY
from penhold_sim.card.ccu.forms import touch_words
from penhold_sim.card.ccu.state import State, kernel


def racing(state: State, touches: Iterable[Touch], clock: Any) -> str | None:
    """Describes a started instruction that races with `touches`, given what `clock` knows."""
    ccu, suspects = ctypes.addressof(state.ccu), kernel("suspects", 5)
    for touch in (each for each in touches if each.base not in READ_ONLY):
        words = array("q", touch_words(touch, replace(touch, offset=0).bounds(), False))
        asked = ccu, words.buffer_info()[0], touch.offset, ctypes.addressof(clock)
        found = np.empty((suspects(*asked, 0), 2), np.int64)
        suspects(*asked, found.ctypes.data)
        for member, number in found[::-1].tolist():
            owner = state.team.members[member]
            mark = owner.marks[number]
            entry, index = owner.entry(int(mark["entry"])), mark["touch"]
            form = owner.form(entry)
            theirs = replace(form.touches[index], offset=int(mark["low"]) - form.bounds[index][0])
            if touch.span().overlaps(theirs.span()):
                return owner.describe(entry)
    return None
