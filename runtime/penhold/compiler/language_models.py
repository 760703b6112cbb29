"""Compiling a language model."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from typing import Any, Self

from penhold.compiler.backend import BackendOptions, build
from penhold.compiler.backend.indexed import ROW_ENGINES
from penhold.compiler.backend.planner import spare_l1_bytes
from penhold.compiler.frontends.llm.blocks import Blocks
from penhold.compiler.frontends.llm.cache import token_bytes
from penhold.compiler.frontends.llm.capacity import Capacity
from penhold.compiler.frontends.llm.checkpoint import Checkpoint, Source
from penhold.compiler.frontends.llm.experts import tile_rows
from penhold.compiler.frontends.llm.options import MOST_ROWS, ModelOptions, power_of_two
from penhold.compiler.frontends.llm.parameters import Parameters
from penhold.compiler.frontends.llm.programs import sub_models
from penhold.compiler.frontends.llm.published import WHOLE
from penhold.compiler.frontends.llm.quantise import Format
from penhold.compiler.frontends.llm.shards import split
from penhold.compiler.frontends.llm.stacks import refuse_unused
from penhold.errors import InputError
from penhold.spec.calbin import Calbin, CardImage, ModelArch
from penhold.spec.chip import Chip
from penhold.spec.formats import PrimitiveType
from penhold.spec.llm import LlmInfo, Mixture, Rules, pieces_in_flight

_CHUNKS = (16, 64, 256)
_CACHED_CONTEXTS = 4
_LEAST_SPAN = 128
_LEAST_CACHE_TOKENS = 1024  # with less room than this, a model does not fit in any useful sense
_ARCHITECTURES = {"gpt2": ModelArch.GPT2, "llama": ModelArch.LLAMA3}


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    backend_options: BackendOptions = field(default_factory=BackendOptions)

    @classmethod
    def of(cls, ccus: Any = None, **given: Any) -> Self:
        options = super().of(**given)
        if ccus is None:
            return options
        return replace(options, backend_options=replace(options.backend_options, ccus=ccus))


def compile_llm(model: Source, *, chip: Chip, timing_only: bool = False, **options: Any) -> Calbin:
    """Compile a language model from a folder, a hub id or a config, with any of `Options`."""
    return Plan(Checkpoint(model), chip, Options.of(**options), timing_only).build()


class Plan:
    """A model that can be compiled and fits its cards, before any weight is fetched."""

    def __init__(
        self, checkpoint: Checkpoint, chip: Chip, options: Options, timing_only: bool
    ) -> None:
        self._checkpoint = checkpoint
        self._chip = chip
        self._options = options
        self._timing_only = timing_only
        config = checkpoint.config
        self._forms, self._precision = options.formats(published := checkpoint.published)
        self._form = self._forms.weights or (published.format() if published else Format())
        context = options.context or config.context
        if context > config.context:
            raise InputError(
                f"{checkpoint.name} has a context of {config.context:,} tokens, not {context:,}; "
                "ask for fewer"
            )
        if config.window and config.window >= context:  # it hides nothing
            ropes = config.ropes
            if ropes is None or ropes[0] is ropes[1]:
                config = replace(config, window=None, sliding=())
        self.config = config
        self._split = partial(
            split,
            config,
            stages=options.pipeline,
            expert_groups=options.expert_parallel,
            block=1 if self._form.block in (None, WHOLE) else self._form.block or 1,
        )
        self._shards = shards = self._split(options.cards)
        self._blocks = Blocks.choose(config, shards, chip.array.cols, chip.l1.size)
        page_tokens = options.page_size(config.context, chip)
        chunks = tuple(sorted(set(options.chunks or self._chunks(context, page_tokens))))
        steps = self._steps(chunks) if options.mixed and options.batch > 1 else ()
        pages, window_pages = self._pages(context, page_tokens, max(chunks + steps))
        long_after = max(rope.long_after or 0 for rope in config.ropes) if config.ropes else 0
        tokens = (token_bytes(config, s, self._forms.cache) * len(s.layers) for s in shards)
        self.info = LlmInfo(
            layers=config.layers,
            layer_weights=config.layer_weights,
            hidden=config.hidden,
            attention_width=config.heads * (config.head_size + config.value_size) // 2,
            vocab_size=config.vocab_size,
            context=context,
            page_tokens=page_tokens,
            pages=window_pages if len(config.sliding) == config.layers else pages,
            span_rows=min(self._span_rows(), page_tokens),
            chunks=chunks,
            steps=steps,
            free_rows=self._free_tokens(),
            batch=options.batch,
            every_position=options.every_position,
            kv_bytes_per_token=sum(tokens),
            stop_tokens=() if timing_only else checkpoint.stop_tokens(),
            rules=Rules() if timing_only else checkpoint.rules(),
            vocabulary=None if timing_only else checkpoint.vocabulary(),
            window=config.window,
            sliding=config.sliding,
            window_pages=window_pages if config.sliding else 0,
            sparse=config.sparse,
            experts=self._mixture({1, options.batch, *chunks, *steps}),
            stage_firsts=tuple(shard.layers.start for shard in shards if shard.rank == 0),
            long_after=long_after if 0 < long_after < context else None,
        )

    def build(self, only: Collection[str] | None = None, firsts_only: bool = False) -> Calbin:
        """For a caller that knows what it will run: `only` names the sub-models to keep, and with
        `firsts_only` all the cards with as much to do have the image of the first of them."""
        config, chip, forms, blocks = self.config, self._chip, self._forms, self._blocks
        tensors = None if self._timing_only else self._checkpoint.tensors()
        # Without weights, cards whose shares have the same sizes are the same.
        keys = [s if tensors else s.sizes if firsts_only else s.likeness for s in self._shards]
        unlike = dict(reversed(list(zip(keys, self._shards, strict=True))))
        held = {key: Parameters(config, s, forms, tensors, blocks) for key, s in unlike.items()}
        if tensors:
            refuse_unused(config, tensors)
        images: dict[object, CardImage] = {}
        for key, shard in unlike.items():
            models = sub_models(config, self.info, shard, held[key], forms, chip.array)
            graphs = [make() for name, make in models if only is None or name in only]
            images[key] = build(graphs, chip, self._options.backend_options)
        return Calbin(
            name=self._checkpoint.name,
            chip=chip,
            cards=[images[key] for key in keys],
            precision=self._precision,
            architecture=_ARCHITECTURES.get(config.model_type, ModelArch.UNSUPPORTED),
            metadata=self.info.as_metadata(),
        )

    def _pages(self, context: int, page_tokens: int, chunk: int) -> tuple[int, int]:
        """For the layers that see all tokens, and for those that see a window."""
        options, config = self._options, self.config
        sequences = max(_CACHED_CONTEXTS, options.batch)
        wanted = ceil((options.cache_tokens or 0) / page_tokens)
        recent = wanted if wanted and not options.sequences else None
        wanted = wanted or sequences * ceil(context / page_tokens)
        if recent is None:  # each sequence has its window, and the tokens that are on their way
            tokens = (config.window or context) + chunk * pieces_in_flight(options.pipeline)
            recent = (options.sequences or sequences) * (ceil(tokens / page_tokens) + 1)
        name, forms = self._checkpoint.name, self._forms
        capacity = Capacity(name, config, forms, self._chip, self._split, recent * page_tokens)
        least = options.cache_tokens or options.context or min(context, _LEAST_CACHE_TOKENS)
        capacity.check(options.cards, ceil(least / page_tokens) * page_tokens)
        pages = capacity.most_pages(options.cards, wanted, page_tokens)
        return pages, min(pages, recent)

    def _mixture(self, row_counts: Collection[int]) -> Mixture | None:
        if (experts := self.config.experts) is None:
            return None
        firsts = tuple(sorted({shard.experts.start for shard in self._shards}))
        tiles = {rows: tile_rows(experts, rows, self._free_rows()) for rows in sorted(row_counts)}
        return Mixture(experts.count, experts.chosen, firsts, tiles, self._blocks.expert > 1)

    def _span_rows(self) -> int:
        """As many as leave their running sums in a quarter of the job's SRAM. Half of a span's
        scores with itself are masked, so it is also a small part of the context."""
        chip, config, ccus = (
            self._chip,
            self.config,
            self._options.backend_options.ccus_on(self._chip),
        )
        width = config.latent.rank if config.latent else config.head_size
        row_bytes = 4 * width * ceil(config.heads / self._shards[0].cards)
        rows = chip.sram.size * ccus // chip.ccu.count // 4 // row_bytes
        return max(power_of_two(min(rows, config.context // 8) + 1) // 2, _LEAST_SPAN)

    def _free_rows(self) -> int:
        """The rows that a weight tile can multiply in the time that the next takes to arrive."""
        chip, array = self._chip, self._chip.array
        ccus = self._options.backend_options.ccus_on(chip)
        dram_bytes = chip.dram.peak_bytes_per_s / (chip.ccu.clock_mhz * 1e6) / ccus
        tile_bytes = self._form.type.size_bytes(array.count * array.rows * array.cols)
        return max(array.load_cycles, ceil(tile_bytes / min(dram_bytes, chip.dma.bytes_per_cycle)))

    def _free_tokens(self) -> int:
        """The same for a chunk, of which an expert gets only its share."""
        experts = self.config.experts
        return self._free_rows() * (experts.count // experts.chosen if experts else 1)

    def _steps(self, chunks: tuple[int, ...]) -> tuple[int, ...]:
        """As the chunks, and with every power of two where a row of padding takes time."""
        usual = min(max(chunks[-1], power_of_two(self._options.batch + 1)), MOST_ROWS)
        most = self._options.step_tokens or usual
        least = max(chunks[0], self._free_tokens() // 4)
        sizes = (2**power for power in range(1, most.bit_length()))
        return tuple(rows for rows in sizes if rows >= least or rows in (*chunks, most))

    def _routes_slowly(self, rows: int) -> bool:
        """Whether two chunks of half the `rows` are quicker, though both read the experts. Routed
        rows that outgrow the chip go through DRAM, where each waits for its own transfer."""
        chip, config, shard = self._chip, self.config, self._shards[0]
        if (experts := config.experts) is None:
            return False
        ccus = self._options.backend_options.ccus_on(chip)
        sram_bytes = chip.sram.size * ccus // chip.ccu.count
        room_bytes = max(sram_bytes, spare_l1_bytes(chip, sram_bytes, ccus))
        routed_bytes = PrimitiveType.BF16.size_bytes(rows * (1 + experts.chosen) * config.hidden)
        # Both times are for one expert.
        turns = rows * experts.chosen / experts.count / len(ROW_ENGINES)
        weight_bytes = self._form.type.size_bytes(3 * config.hidden * len(shard.expert_inner.part))
        reading_ps = 1e12 * weight_bytes / chip.dram.peak_bytes_per_s
        return routed_bytes > room_bytes and turns * chip.dram.first_data_ps > reading_ps

    def _chunks(self, context: int, page_tokens: int) -> list[int]:
        """The largest has two pages, and enough rows that the array is the limit and not DRAM."""
        chunks = list(_CHUNKS)
        if self._free_rows() > chunks[1]:  # a short prompt's time is then its vector work's too
            chunks.insert(2, 2 * chunks[1])
        while chunks[-1] < 2 * max(self._free_tokens(), page_tokens):
            if chunks[-1] >= 2 * page_tokens and self._routes_slowly(2 * chunks[-1]):
                break
            chunks.append(2 * chunks[-1])
        return [min(chunk, power_of_two(context), MOST_ROWS) for chunk in chunks]
