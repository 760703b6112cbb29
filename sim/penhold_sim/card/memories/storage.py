"""The bytes of one memory. Only pages that are touched cost anything."""

import mmap
from collections.abc import Iterator

import numpy as np

from penhold.spec.formats import Array
from penhold_sim.card.native import layout
from penhold_sim.card.native.backlog import Backlog, Space, kernel

PAGE_BYTES = 1 << 24
_DENSE_BYTES = 1 << 20  # a page that is first used for this much is worth the host's huge pages


class Storage:
    """Bytes, with a record of which were ever written. Plans in `backlog` reach them too.

    It may hold several memories of up to `size_bytes`, each at a high power of two. Callers check
    addresses against their sizes.
    """

    def __init__(
        self, size_bytes: int, page_bytes: int = PAGE_BYTES, backlog: Backlog | None = None
    ) -> None:
        self.backlog = backlog or Backlog()
        self._shift = (page_bytes - 1).bit_length()
        self._table_shift = (size_bytes >> self._shift).bit_length()
        self._pages: dict[int, tuple[Array, Array]] = {}  # bytes and marks
        self._tables: dict[int, tuple[Array, int]] = {}
        self._unsettled: set[tuple[int, int]] = set()  # ranges that plans may yet write

    def read(self, address: int, size_bytes: int) -> Array | None:
        """Bytes that may share this memory, or None if any is unwritten."""
        end = address + size_bytes
        if any(low < end and address < low + size for low, size in self._unsettled):
            self._settle()
        if not self._visit(address, size_bytes, layout.ASK):
            return None
        parts = list(self._parts(address, size_bytes))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def write(self, address: int, values: Array) -> None:
        self._settle()
        self._reserve(address, address + len(values), len(values))
        done = 0
        for part in self._parts(address, len(values)):
            part[:] = values[done : done + len(part)]
            done += len(part)
        self._visit(address, len(values), layout.WRITTEN)

    def forget(self, address: int, size_bytes: int) -> None:
        """Make a range unwritten again, and give back the pages that lie wholly inside it."""
        self._settle()
        for page in list(self._pages):
            low, high = (
                max(address, page << self._shift),
                min(address + size_bytes, page + 1 << self._shift),
            )
            if high - low == 1 << self._shift and len(self._pages) > 1:
                self._entry(page)[:] = 0
                del self._pages[page]
            elif low < high:
                self._visit(low, high - low, layout.UNWRITTEN)

    def space(self, address: int) -> Space:
        """For a frame whose offsets start at `address`."""
        number, start = divmod(address, 1 << self._shift + self._table_shift)
        return self._table(number)[1], self._shift, start

    def expect(self, low: int, high: int, whole: tuple[int, int]) -> None:
        """Call when a plan that writes between these addresses is issued. They lie in `whole`, an
        address and a size, of which nothing is then read before the plan has run."""
        self._unsettled.add(whole)
        if (page := low >> self._shift) not in self._pages or page != high - 1 >> self._shift:
            self._reserve(low, high, whole[1])

    def page(self, number: int, dense: bool = True) -> Array:
        """Its bytes, written or not."""
        if number not in self._pages:
            size = 1 << self._shift
            marks = _untouched(size + (size >> layout.BLOCK_SHIFT) + 1)
            data = np.zeros(size, np.uint8) if dense else _untouched(size)
            self._pages[number] = data, marks
            self._entry(number)[:] = data.ctypes.data, marks.ctypes.data
        return self._pages[number][0]

    def _settle(self) -> None:
        self.backlog.settle()
        self._unsettled.clear()

    def _reserve(self, low: int, high: int, whole_bytes: int) -> None:
        for number in range(low >> self._shift, (high - 1 >> self._shift) + 1):
            self.page(number, whole_bytes >= _DENSE_BYTES)

    def _parts(self, address: int, size_bytes: int) -> Iterator[Array]:
        while size_bytes:
            page, start = divmod(address, 1 << self._shift)
            yield (part := self._pages[page][0][start : start + size_bytes])
            address, size_bytes = address + len(part), size_bytes - len(part)

    def _visit(self, address: int, size_bytes: int, action: int) -> int:
        return kernel("marks", "visit_range", 5)(*self.space(address), size_bytes, action)

    def _table(self, number: int) -> tuple[Array, int]:
        if number not in self._tables:
            table = _untouched(16 << self._table_shift).view(np.int64).reshape(-1, 2)
            self._tables[number] = table, table.ctypes.data
        return self._tables[number]

    def _entry(self, page: int) -> Array:
        number, index = divmod(page, 1 << self._table_shift)
        return self._table(number)[0][index]


def _untouched(size_bytes: int) -> Array:
    """Zeros that cost nothing until they are written. NumPy would ask for huge pages."""
    return np.frombuffer(mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE), np.uint8)
