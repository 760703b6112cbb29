"""Runs the card's compiled blocks, the memories and the CCUs, between SimPy's events.

Such a block is an *actor*: a record with the time at which it is next due, and a kernel that steps
it. Actors run ahead of SimPy's clock, but never as far as its next event, so nothing can find one
early. At equal times SimPy's events go first, then the actors in the order that they were added.
What an actor needs of Python it leaves as a *note*, which is read when the clock has caught up.
"""

import ctypes
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, reduce
from operator import mul
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import simpy

from penhold.support import machine_code
from penhold_sim.card.clockwork.records import CLOCKWORK, NEVER_PS, NOTE_WORDS

_FOLDER = Path(__file__).parent
_clockworks: WeakValueDictionary[int, "Clockwork"] = WeakValueDictionary()  # by their environments


@cache
def structure(dtype: np.dtype[Any]) -> Any:
    """The record as a ctypes class, whose fields Python reaches sooner than NumPy's.
    NumPy's own conversion of a record is deprecated from Python 3.14."""
    if dtype.subdtype:
        element, shape = dtype.subdtype
        return reduce(mul, reversed(shape), structure(element))
    if dtype.names:
        fields = [(name, structure(dtype[name])) for name in dtype.names]
        return type("Record", (ctypes.Structure,), {"_fields_": fields})
    return np.ctypeslib.as_ctypes_type(dtype)


def load_kernel(
    module: str, name: str, arguments: int, sources: Iterable[Path], threaded: bool = False
) -> Any:
    """A kernel that takes whole numbers, and may leave notes."""
    shared = [*_FOLDER.glob("*.py"), _FOLDER.parent / "native" / "pointers.py"]
    return machine_code.load(module, name, "i" * arguments, [*sources, *shared], threaded)


def address_of_kernel(kernel: Any) -> int:
    return ctypes.cast(kernel, ctypes.c_void_p).value or 0


@cache
def _run() -> Callable[[int, int], int]:
    return load_kernel(f"{__package__}.loop", "run", 2, (), threaded=True)  # for the values' thread


class Clockwork:
    """One for each SimPy environment, however many cards share it."""

    @classmethod
    def of(cls, env: simpy.Environment) -> "Clockwork":
        return _clockworks.get(id(env)) or _clockworks.setdefault(id(env), cls(env))

    def __init__(self, env: simpy.Environment) -> None:
        self._limit_ps = NEVER_PS
        self._env = env
        self._record = structure(CLOCKWORK)()
        self._address = ctypes.addressof(self._record)
        self._left = np.frombuffer(self._record.notes, np.int64).reshape(-1, NOTE_WORDS)
        self._notes: deque[list[int]] = deque()
        self._readers: dict[int, Callable[..., None]] = {}  # by actor
        self._removed: list[Callable[[], bool]] = []
        self._timer: simpy.Event | None = None
        self._timer_ps = NEVER_PS
        self._run = _run()

    @property
    def lead_ps(self) -> int:
        """How far the actors are ahead. Let it pass before acting from outside an event."""
        return max(self._record.reached_ps - int(self._env.now), 0)

    @contextmanager
    def held_to(self, deadline_ps: int) -> Iterator[None]:
        """No actor passes a time at which something that is not an event may act."""
        self._limit_ps = min(deadline_ps + 1, NEVER_PS)
        try:
            yield
        finally:
            self._limit_ps = NEVER_PS

    def add(self, actor: Any, step: Any, reader: Callable[..., None]) -> None:
        """`step(address, now_ps, 0)` is the actor's kernel. `reader` takes each note's numbers."""
        actor.due_ps, actor.step, actor.clockwork = NEVER_PS, address_of_kernel(step), self._address
        self._readers[ctypes.addressof(actor)] = reader
        self._list_actors()

    def remove(self, actor: Any, is_awaited: Callable[[], bool]) -> None:
        """Its unread notes are dropped. `is_awaited` is kept, and keeps the actor's record, for as
        long as it says that another actor may write there."""
        if self._readers.pop(ctypes.addressof(actor), None):
            self._removed = [each for each in (*self._removed, is_awaited) if each()]
            self._list_actors()

    def wake(self, actor: Any) -> None:
        """Python has changed the actor's record, so step it now."""
        actor.due_ps = now_ps = int(self._env.now)
        self._set_timer(now_ps)

    def follow(self, due_ps: int) -> None:
        """Python has called an actor's kernel, which is next due then."""
        if self._record.noted:
            self._notes += self._left[: self._record.noted].tolist()
            self._record.noted = self._record.urgent = 0
            due_ps = max(self._record.reached_ps, int(self._env.now))
        self._set_timer(due_ps)

    def _list_actors(self) -> None:
        self._actors = array("q", self._readers)
        self._record.actors, self._record.count = self._actors.buffer_info()

    def _set_timer(self, time_ps: int) -> None:
        if time_ps < self._timer_ps:
            self._timer = simpy.Timeout(self._env, time_ps - int(self._env.now))
            self._timer.callbacks.append(self._ring)
            self._timer_ps = time_ps

    def _ring(self, timer: simpy.Event) -> None:
        if timer is not self._timer:
            return
        notes, readers = self._notes, self._readers
        while notes:
            actor, *numbers = notes.popleft()
            if reader := readers.get(actor):
                reader(*numbers)
        self._timer_ps = NEVER_PS
        self.follow(self._run(self._address, int(min(self._env.peek(), self._limit_ps))))
