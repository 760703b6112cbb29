"""The lock that makes a device safe to call from threads."""

import threading
from collections.abc import Callable


class DeviceLock:
    """Re-entrant, and a waiting thread gets its turn before the holder's next.

    What is deferred runs once the lock is free, so callbacks may call the device or take locks.
    """

    def __init__(self) -> None:
        self._turnstile = threading.Lock()
        self._lock = threading.RLock()  # so Ctrl-C just after `acquire` cannot block `close`
        self._owner: int | None = None
        self._depth = 0
        self._deferred: list[Callable[[], object]] = []

    def __enter__(self) -> None:
        if self._owner != threading.get_ident():
            with self._turnstile:
                self._lock.acquire()
            self._owner = threading.get_ident()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        deferred, self._deferred = self._deferred, []
        self._owner = None
        self._lock.release()
        for call in deferred:
            try:
                call()
            except Exception:
                import logging

                logging.getLogger("penhold").exception("a job's callback raised an error")

    def defer(self, call: Callable[[], object]) -> None:
        self._deferred.append(call)
