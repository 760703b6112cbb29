"""A sequence of tokens, and its place in the KV cache."""

from collections.abc import Iterable, Mapping
from typing import Protocol, Self

from penhold.llm.pages import PageTable
from penhold.spec.formats import Array


class _Model(Protocol):
    def extend(self, requests: Mapping["Sequence", Iterable[int]]) -> dict["Sequence", Array]: ...

    def truncate(self, sequence: "Sequence", length: int) -> None: ...

    def fork(self, sequence: "Sequence") -> "Sequence": ...

    def free(self, sequence: "Sequence") -> None: ...


class Sequence:
    """Tokens whose keys and values are in the card's cache. `LanguageModel.open` makes one."""

    def __init__(self, model: _Model, tables: list[PageTable]) -> None:
        self.model = model
        self.tokens: list[int] = []
        self.tables = tables
        self.cached = 0  # of the tokens. Any others are computed again with the next new ones
        self.blank = 0  # tokens at the start whose keys and values are zero
        self.is_long = False  # whether the cache was made with the RoPE of long sequences

    @property
    def pages(self) -> list[int]:
        return self.tables[0].pages

    def __len__(self) -> int:
        return len(self.tokens)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def extend(self, tokens: Iterable[int]) -> Array:
        """Add tokens, and give the F32 logits of the next one, or none on a timing-only card."""
        return self.model.extend({self: tokens})[self][-1:].ravel()

    def truncate(self, length: int) -> None:
        """Keep the first `length` tokens."""
        self.model.truncate(self, length)

    def fork(self) -> "Sequence":
        """A copy, which shares this sequence's pages until either writes to one."""
        return self.model.fork(self)

    def free(self) -> None:
        self.model.free(self)

    def keep_cached(self, tokens: int) -> None:
        """Keep the cache of at most `tokens`, or of none if the window has moved on from them."""
        tokens = min(tokens, self.cached)
        self.cached = 0 if any(t.oldest(tokens) < t.first for t in self.tables) else tokens
        for table in self.tables:
            table.keep(self.cached)
