"""The work of a SCALE-Sim topology, and the slices that stand for it if it is long."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from penhold.compiler.backend import BackendOptions
from penhold.compiler.frontends.network import Network
from penhold.compiler.frontends.topology import topology_graph
from penhold.compiler.frontends.topology_file import Convolution, read_topology
from penhold.compiler.precision import PRECISIONS
from penhold.errors import ErrorCode, InputError
from penhold.spec.calbin import LayerInfo
from penhold.spec.calbin.contents import Outline
from penhold.spec.chip import Chip
from penhold.spec.formats import PrimitiveType
from penhold.spec.isa import Base
from penhold.support.units import size
from penhold_sim.measure import scaling
from penhold_sim.measure.reuse import Reuse
from penhold_sim.measure.slices import slice_of, tiles
from penhold_sim.results.phase import Phase
from penhold_sim.results.report import Report

_S8 = PrimitiveType.S8
_MOST_TILES = 40_000


class Topology:
    """`simulated` has every layer or, of a long topology, a slice of one layer of each shape."""

    def __init__(self, path: Path, chip: Chip, compiling: Mapping[str, Any], reuse: Reuse) -> None:
        self._name, self._chip, precision = path.stem, chip, compiling.get("precision")
        options = compiling.get("backend_options") or BackendOptions()
        self._options = replace(options, ccus=compiling.get("ccus", options.ccus))
        self._type = _S8 if precision == "int8" else PRECISIONS.get(precision or "", _S8)
        layers, self._notes = read_topology(path)
        self._layers = layers
        self._check_room()
        every = layers, list(range(len(layers)))
        long = not reuse.exact and sum(tiles(layer, chip) for layer in layers) > _MOST_TILES
        what = "a slice of one layer of each shape stands for all of that shape"
        self.simulated, self._places = reuse.choose(every, self._slices() if long else every, what)

    def network(self) -> Network:
        graph = topology_graph(self.simulated, self._type, room_for=self._layers)
        return Network(name=self._name, graph=graph, metadata={"notes": self._notes})

    def whole(self, report: Report) -> Report:
        """The report of all the layers, from that of the simulated ones."""
        if self.simulated is self._layers:
            return report
        whole, sampled = (sum(x.filters_size for x in xs) for xs in (self._layers, self.simulated))
        sizes = dict(report.shared_sizes)
        sizes[Base.CONSTANTS] += self._type.size_bytes(whole - sampled)
        return replace(report, phases=tuple(map(self._phase, report.phases)), shared_sizes=sizes)

    def _phase(self, phase: Phase) -> Phase:
        pairs = list(zip(self._layers, self._places, strict=True))
        weights = np.array([layer.macs / self.simulated[place].macs for layer, place in pairs])
        sampled = scaling.as_rows(phase.profile)
        rows = sampled[self._places] * weights[:, None]
        profile = scaling.as_profile(rows)
        profile["macs"] = [layer.macs for layer in self._layers]
        infos = tuple(
            _info(layer, self.simulated[place], phase.model.layers[place]) for layer, place in pairs
        )
        gained = scaling.cycles_of(scaling.as_rows(profile)) - phase.cycles
        compute_us = phase.steps_us["compute"] + gained * self._chip.ccu.cycle_ps / 1e6
        added_ps = scaling.added_ps(self._chip, gained, round(phase.cards[0].jobs), phase.slots)
        longer = 1 + added_ps / 1e6 / phase.total_us
        counts = np.stack([np.ones(len(sampled)), np.bincount(self._places, weights)])
        shares = {
            ccu: counts @ sum(map(scaling.as_rows, own.values()))
            for ccu, own in enumerate(phase.cards[0].shares)
            if own
        }
        growth = scaling.Growth(sampled.sum(0), rows.sum(0), jobs=1, time=longer, shares=shares)
        return replace(
            phase,
            model=replace(phase.model, layers=infos, allocations=()),
            profile=profile,
            cards=tuple(map(growth.apply, phase.cards)),
            steps_us={**phase.steps_us, "compute": compute_us},
            jobs_per_s=phase.jobs_per_s / longer,
        )

    def _slices(self) -> tuple[list[Convolution], list[int]]:
        """And the place of each layer's. The last layer has its own, as it writes the output."""
        slices: list[Convolution] = []
        places, known = [], {}
        for index, layer in enumerate(self._layers, 1):
            shape = layer._replace(name="")
            if shape not in known or index == len(self._layers):
                known[shape] = len(slices)
                slices.append(slice_of(layer, self._chip, self._type, self._options))
            places.append(known[shape])
        return slices, places

    def _check_room(self) -> None:
        """Before any work: each layer's tensors must lie in the card's DRAM together."""
        largest, dram_bytes = (
            max(self._layers, key=lambda x: x.elements),
            self._chip.dram.size_bytes,
        )
        if (needed := self._type.size_bytes(largest.elements)) > dram_bytes:
            raise InputError(
                f"layer '{largest.name}' needs {size(needed)} of DRAM and this card has "
                f"{size(dram_bytes)}; check its figures, or raise dram.size",
                ErrorCode.INVALID_CONFIGURATION,
            )


def _info(layer: Convolution, piece: Convolution, info: LayerInfo) -> LayerInfo:
    """A whole layer's, from the `info` of the `piece` that was simulated."""
    outline = info.outline
    if outline:
        depth, more = layer.filters_size // layer.filters, layer.elements / piece.elements
        outline = Outline(
            (layer.ofmap_size // layer.filters, depth, layer.filters),
            layer.macs,
            round(outline.dram_bytes * more),
            round(outline.size_bytes * more),
        )
    return structs.replace(info, name=layer.name, operator=layer.operator, outline=outline)
