"""Generating text, a token at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from penhold.errors import DeviceError, InputError
from penhold.llm.model import LanguageModel
from penhold.llm.rules import apply_rules
from penhold.llm.sampling import Sampler, log_probabilities
from penhold.spec.formats import Array


class Token(NamedTuple):
    id: int
    text: str  # what it completes, which is nothing in the middle of a character
    logprob: float  # under the model itself, before its rules, temperature and top-p
    elapsed_us: float  # the card's time, from giving it the token or prompt before to the logits


def check_finite(logits: Array) -> None:
    if not np.isfinite(logits).all():
        raise DeviceError(
            "the model gave logits that are not finite; check its weights for NaN and infinity"
        )


class Generation:
    """Iterate over it to run the card. If the model ends the text, a stop token is the last."""

    def __init__(
        self,
        model: LanguageModel,
        prompt: str | Iterable[int],
        max_tokens: int,
        sampler: Sampler | None = None,
    ) -> None:
        if max_tokens < 1:
            raise InputError(f"max_tokens is {max_tokens}; give 1 or more")
        if any(device.timing_only for device in model.cards.devices):
            raise InputError(
                "a timing-only card computes no logits, so it cannot generate text; use one that "
                "computes values, or 'penhold report' for the times"
            )
        self._model = model
        self._max_tokens = max_tokens
        self._sampler = sampler or Sampler()
        self.prompt_ids = model.tokenizer.encode(prompt) if isinstance(prompt, str) else [*prompt]
        self.tokens: list[Token] = []
        self.finish_reason: str | None = None  # stop, max_tokens or context

    def __iter__(self) -> Iterator[Token]:
        model = self._model
        self.tokens, self.finish_reason = [], None
        with model.open() as sequence:
            new = self.prompt_ids
            while self.finish_reason is None:
                start_ps = model.time_ps
                logits = sequence.extend(new)
                check_finite(logits)
                yield self.accept(logits, (model.time_ps - start_ps) / 1e6)
                new = [self.tokens[-1].id]

    def accept(self, logits: Array, elapsed_us: float) -> Token:
        """Choose the next token from its logits."""
        info, so_far = self._model.info, [token.id for token in self.tokens]
        chosen = self._sampler.choose(apply_rules(info, logits, self.prompt_ids, so_far))
        if chosen in info.stop_tokens:
            self.finish_reason = "stop"
        elif len(so_far) + 1 == self._max_tokens:
            self.finish_reason = "max_tokens"
        elif len(self.prompt_ids) + len(so_far) == info.context:
            self.finish_reason = "context"
        logprob = float(log_probabilities(logits)[chosen])
        self.tokens.append(Token(chosen, self._new_text(chosen), logprob, elapsed_us))
        return self.tokens[-1]

    def _new_text(self, chosen: int) -> str:
        """The first bytes of a character wait for the rest, unless the text ends there."""
        if self._model.info.vocabulary is None:
            return ""
        ids = [token.id for token in self.tokens] + [chosen] * (self.finish_reason != "stop")
        text = self._model.tokenizer.continuation(self.prompt_ids, ids)
        whole = text if self.finish_reason else text.rstrip("\N{REPLACEMENT CHARACTER}")
        return whole[len(self.text) :]

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def prefill_us(self) -> float:
        """The time to the first token."""
        return self.tokens[0].elapsed_us

    @property
    def decode_us_per_token(self) -> float | None:
        """The mean over the tokens after the first, if there are any."""
        later = [token.elapsed_us for token in self.tokens[1:]]
        return sum(later) / len(later) if later else None
