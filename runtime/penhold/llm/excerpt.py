"""What part of a model a timing-only job runs, what that stands for, and the routes it draws."""

from collections.abc import Iterable

import numpy as np

from penhold.errors import InputError
from penhold.llm.cards import Call
from penhold.spec import llm, routes
from penhold.spec.calbin import SubModel
from penhold.spec.formats import Array
from penhold.spec.llm import LlmInfo

USUAL_SKEW = 0.5
_MOST_SKEW = 10
_SAMPLED_TILES = 2  # of each size
_CANDIDATE_DRAWS = 64
_USUAL_LAYERS = 4
_TOKEN_ERROR = 0.04
_TURNS_A_JOB, _MOST_TURNS = 1 << 9, 1 << 30
_AVERAGED_JOBS = 16
_BLOCK_PARTS = ("gate", "up", "down")
_ROW_PARTS = ("gather", "scatter")  # whose work follows the tokens, and not the tiles


class Excerpt:
    """`layers` of each stage run, and with `one_block` the first block of each large matrix and the
    first few tiles of the experts. The defaults run everything."""

    def __init__(
        self,
        info: LlmInfo,
        layers: int | None = None,
        one_block: bool = False,
        skew: float | None = None,
        seed: int = 0,
    ) -> None:
        self.skew = USUAL_SKEW if skew is None else skew
        if not 0 <= self.skew <= _MOST_SKEW:
            raise InputError(f"the skew is {skew}; give 0 (even) to {_MOST_SKEW}")
        self._info, self._seed, self._turn = info, seed % (llm.MOST_SEED + 1), 0
        self.layers = max(layers or info.layers, fewest_layers(info))
        self.controls = {"layers": self.layers}
        if one_block:
            self.controls |= {"mlp_blocks": 1, "head_blocks": 1, "expert_tiles": _SAMPLED_TILES}

    def next_draw(self, rows: int, used: int) -> Array:
        """The job's input `draw`. Where a few tiles of the first card must stand for all, it is
        the best of several draws at giving that card tiles of the usual sizes, as full as usual:
        a tile loads only the rows that hold tokens."""
        info, first = self._info, self._turn
        assert info.experts
        self._turn = (first + _TURNS_A_JOB) % _MOST_TURNS
        best = np.array([round(self.skew * routes.SKEW_UNITS), self._seed, first], np.int32)
        if "expert_tiles" not in self.controls or (len(info.experts.firsts) == 1 and used == 1):
            return best
        ran = [n for stage in info.stages for n in layers_run(info, stage, self.layers)]
        usual = _tiles(info, drawn_routes(info, info.sparse[:_USUAL_LAYERS], best, used), rows)
        least = np.inf, np.inf, np.inf
        for turn in range(first, first + _TURNS_A_JOB):
            draw = np.array([*best[:2], turn], np.int32)
            choices = drawn_routes(info, ran, draw, used)
            tiles = _tiles(info, choices, rows)[0]
            sample = _tiles(info, choices, rows, _SAMPLED_TILES)[:, :, 0].sum(1)
            missed = (
                (tiles[:, 0].sum(1) == 0).sum(),
                (tiles.sum(1) * (tiles[:, 0] == 0)).sum(),
                max(_token_error(sample, usual.sum((1, 2))) - _TOKEN_ERROR, 0),
            )
            if missed < least:
                least, best = missed, draw
            if not any(least) or (not least[0] and turn >= first + _CANDIDATE_DRAWS):
                break
        return best


def whole_draw(draw: Array) -> Array:
    """The draw that a job would have had, if all its tiles were to run."""
    return draw - [0, 0, draw[2] % _TURNS_A_JOB]


def fewest_layers(info: LlmInfo) -> int:
    """So that each stage runs one of each of its kinds."""
    return max(len(set(map(info.kind, stage))) for stage in info.stages)


def layers_run(info: LlmInfo, stage: range, count: int) -> list[int]:
    return list(stage) if count >= len(stage) else info.sample_order(stage)[:count]


def used_rows(call: Call) -> int:
    return call.controls.get("sequences", call.controls.get("tokens", 1))


def drawn_routes(info: LlmInfo, layers: Iterable[int], draw: Array, used: int) -> Array:
    """(those of `layers` with experts, used rows, chosen), as a timing-only card draws them."""
    assert info.experts
    (skew, seed, turn), chosen = draw.tolist(), info.experts.chosen
    found = [
        routes.draw(used, chosen, info.experts.count, skew, seed * llm.LAYER_SEEDS + layer, turn)
        for layer in layers
        if layer in info.sparse
    ]
    return np.array(found, np.int64).reshape(-1, used, chosen)


def _tiles(info: LlmInfo, choices: Array, rows: int, limit: int | None = None) -> Array:
    """(2, layers, groups of cards, tile sizes): how many tiles there are, and the tokens in them.
    Only the first `limit` of each size count."""
    assert info.experts
    sizes, groups = info.experts.tile_rows[rows], info.experts.groups
    found = np.zeros((2, len(choices), len(groups), len(sizes)))
    for layer, group in np.ndindex(len(choices), len(groups)):
        table = routes.Table(rows, info.experts.chosen, len(groups[group]), sizes)
        for size, tiles in enumerate(table.tiles(choices[layer] - groups[group].start)):
            found[:, layer, group, size] = len(tiles[:limit]), sum(t[2] for t in tiles[:limit])
    return found


def _token_error(sample: Array, whole: Array) -> float:
    """The share by which `whole`'s tokens are missed, if its tiles are taken to be as full as
    `sample`'s. Each is (2, tile sizes)."""
    seen = sample[0] > 0
    excess = sample[1, seen] / sample[0, seen] * whole[0, seen] - whole[1, seen]
    return float(abs(excess.sum()) / max(whole[1].sum(), 1))


def standing(info: LlmInfo, stage: range, model: SubModel, call: Call, choices: Array) -> Array:
    """How many times each report row of a job of a stage's first card counts: for the cards of each
    group of experts, and last for whichever group is the busiest in each layer.

    `choices` has the routes of the stage's layers in some of the jobs that this one stands for.
    """
    ran = layers_run(info, stage, call.controls["layers"])
    loops = (control for control in model.controls if control.name.endswith("_blocks"))
    blocks = {loop.name: loop.most / call.controls.get(loop.name, loop.most) for loop in loops}
    by_size: dict[int, Array] = {}
    if choices.size and "expert_tiles" in call.controls:
        by_size = _tile_times(info, call, choices, ran)
    has_dense_blocks = not (info.experts and info.experts.in_blocks)

    def share(layers: tuple[int, ...], among: bool) -> float:
        whole, part = (sum((n in layers) == among for n in each) for each in (stage, ran))
        return whole / part if part else 0.0

    def times(row: str) -> float | Array:
        name, _, size = row.partition(llm.TILE_MARK)
        part = name.rpartition(".")[2]
        in_blocks = blocks.get("mlp_blocks", 1) if part in _BLOCK_PARTS else 1
        if size.isdigit():
            tiles = by_size[int(size)][int(part in _ROW_PARTS)] if by_size else 1
            return tiles * (1 if has_dense_blocks else in_blocks)
        if name in (llm.FULL_ROW, llm.SLIDING_ROW):
            return share(info.sliding, name == llm.SLIDING_ROW)
        if name.startswith(llm.EXPERT_ROWS):
            return share(info.sparse, True)
        if name.startswith(llm.MLP_ROWS) and name != llm.MLP_NORM_ROW:
            return share(info.sparse, False) * (in_blocks if has_dense_blocks else 1)
        if name.startswith(llm.REPEATED):
            return len(stage) / len(ran)
        return blocks["head_blocks"] if name == llm.HEAD_BLOCKS else 1

    ones = np.ones(1 + (len(info.experts.firsts) if info.experts else 1))
    return np.stack([ones * times(layer.name) for layer in model.layers], 1)


def _tile_times(info: LlmInfo, call: Call, choices: Array, ran: list[int]) -> dict[int, Array]:
    """By tile size, how many times its tiles and its tokens count, for the groups of `standing`."""
    assert info.experts
    rows = len(call.inputs["tokens"])
    sizes = info.experts.tile_rows[rows]
    drawn = drawn_routes(info, ran, call.inputs["draw"], used_rows(call))
    own = _tiles(info, drawn, rows, call.controls["expert_tiles"])[:, :, :1].sum(1)
    # A short tile takes as long as its weights do.
    costs = np.maximum(sizes, info.free_rows * info.experts.chosen / info.experts.count)
    jobs = choices[:_AVERAGED_JOBS]
    every = _tiles(info, np.concatenate(jobs), rows) / len(jobs)
    busiest = every[:, np.arange(every.shape[1]), (every[0] @ costs).argmax(1), None]
    whole = np.concatenate([every, busiest], 2).sum(1)
    # The work of a size that no tile of the sample has goes to the nearest that some have.
    seen = np.flatnonzero(own[0, 0])
    for size in np.flatnonzero(own[0, 0] == 0) if seen.size else ():
        near = seen[np.abs(seen - size).argmin()]
        whole[:, :, near] += whole[:, :, size] * [[costs[size] / costs[near]], [1]]
    return dict(zip(sizes, np.moveaxis(whole / own.clip(min=1), 2, 0), strict=True))
