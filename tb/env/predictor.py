"""What the unit owes for the beats that it took, by the oracle."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pyuvm import uvm_analysis_port, uvm_component, uvm_subscriber

from penhold.spec.chip.array import MacArray
from penhold.spec.formats import Rounding
from penhold.spec.matrix import matrix_cycles
from penhold_sim.cosim.beats import Command
from tb import oracle
from tb.env.items import (
    SOURCES,
    TYPE_NAMES,
    Observation,
    Operation,
    Result,
    beats_due,
    extent,
    join,
    split,
    weight_lanes,
)
from tb.oracle import FORMATS, Format, Number

INTEGERS = ("S8", "U8", "S4", "U4")
FLOATS = ("BF16", "FP8_143", "FP8_152")
MX_FLOATS = ("F4E2M1", "F8E4M3FN", "F8E5M2")
WEIGHTS = INTEGERS + FLOATS + MX_FLOATS
SCALES = ("E8M0", "BF16", "F16", "F32")
RESULTS = ("S8", "U8", "S32", "F32", *FLOATS)
REFUSAL_CYCLES = 3


class Addition(NamedTuple):
    row: list[Number]
    weights: list[Number]
    before: Number
    addend: Number
    after: Number


class Conversion(NamedTuple):
    channel: list[int]  # the codes of the bias, scale and zero point
    biased: Number
    exact: Number
    unclamped: int
    code: int


@dataclass
class Prediction:
    refusals: list[str]
    beats: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SOURCES, 0))
    cycles: int = REFUSAL_CYCLES
    results: list[Result] = field(default_factory=list)
    # The steps on the way, for coverage and for explaining a failure. Each list has an item for
    # each live column of each row, in the order of the streams.
    operands: set[tuple[str, int]] = field(default_factory=set)
    scaled_weights: set[Number] = field(default_factory=set)
    additions: list[Addition] = field(default_factory=list)
    conversions: list[Conversion] = field(default_factory=list)


def is_float(command: Command) -> bool:
    return TYPE_NAMES.get(command.act_type) in FLOATS


class Reference:
    """The unit with no clock: operations in, predictions out."""

    def __init__(self, array: MacArray) -> None:
        self._array = array
        self._held: tuple[int, int, int, bool] | None = None
        self._sums: dict[tuple[int, int], list[Number]] = {}

    def reset(self) -> None:
        self._held = None

    def predict(self, operation: Operation) -> Prediction:
        command, array = operation.command, self._array
        if refusals := self.refusals(command):
            return Prediction(refusals)
        self._held = None if command.finish else _sums_of(command)
        k = extent(command.k_tiles, command.k_last, array.rows)
        n = extent(command.n_tiles, command.n_last, array.cols)
        prediction = Prediction(
            [], beats_due(command, array), matrix_cycles(array, command.m, k, n)
        )
        if all(len(operation.beats[name]) == due for name, due in prediction.beats.items()):
            for n_tile in range(command.n_tiles):
                columns = min(array.cols, n - n_tile * array.cols)
                if array.dataflow == "os":
                    self._add_folds(operation, prediction, n_tile, k, columns)
                for k_tile in range(command.k_tiles * (array.dataflow != "os")):
                    lanes = min(array.rows, k - k_tile * array.rows)
                    self._add_tile(operation, prediction, (n_tile, k_tile), lanes, columns)
                if command.finish:
                    self._finish(operation, prediction, n_tile)
        return prediction

    def refusals(self, command: Command) -> list[str]:
        act, wgt, res = map(TYPE_NAMES.get, (command.act_type, command.wgt_type, command.res_type))
        rows_needed = command.m * (1 if command.start and command.finish else command.n_tiles)
        faults = {
            "act_type": act not in INTEGERS + FLOATS,
            "wgt_type": wgt not in WEIGHTS,
            "scale_type": command.scale_type != 0
            and TYPE_NAMES.get(command.scale_type) not in SCALES,
            "scaled_integer_sums": act in INTEGERS and command.scale_type != 0,
            "res_type": res not in RESULTS,
            "integer_by_float": act in INTEGERS and wgt in FLOATS + MX_FLOATS,
            "rounding": command.rounding >= len(Rounding),
            "m": command.m == 0,
            "k_tiles": command.k_tiles == 0,
            "n_tiles": command.n_tiles == 0,
            "k_last": not 1 <= command.k_last <= self._array.rows,
            "n_last": not 1 <= command.n_last <= self._array.cols,
            "too_many_rows": rows_needed > self._array.accumulator_rows,
            "nothing_held": not command.start and self._held is None,
            "other_sums_held": not command.start and self._held not in (None, _sums_of(command)),
        }
        return [name for name, present in faults.items() if present]

    def _add_tile(
        self,
        operation: Operation,
        prediction: Prediction,
        tile: tuple[int, int],
        lanes: int,
        columns: int,
    ) -> None:
        command, array, (n_tile, k_tile) = operation.command, self._array, tile
        number, load = n_tile * command.k_tiles + k_tile, array.load_cycles
        beats = operation.beats["wgt"][number * load : (number + 1) * load]
        weights = self._weights(command, beats, lanes, columns, prediction)
        for m in range(command.m):
            beat = operation.beats["act"][number * command.m + m]
            row = _values(split(beat, 16, lanes), command.act_type, prediction)
            if command.start and k_tile == 0:
                self._sums[n_tile, m] = [0] * columns
            self._add_row(command, self._sums.get((n_tile, m), []), row, weights, prediction)

    def _add_folds(
        self, operation: Operation, prediction: Prediction, n_tile: int, k: int, columns: int
    ) -> None:
        """Of an output-stationary array, where each fold has some of M and all of K."""
        command, rows = operation.command, self._array.rows
        tops = range(0, command.m, rows)
        for fold, top in enumerate(tops, n_tile * len(tops)):
            wgt, act = (operation.beats[name][fold * k : (fold + 1) * k] for name in ("wgt", "act"))
            weights = self._weights(command, wgt, k, columns, prediction)
            for lane, m in enumerate(range(top, min(top + rows, command.m))):
                row = _values([beat >> 16 * lane for beat in act], command.act_type, prediction)
                if command.start:
                    self._sums[n_tile, m] = [0] * columns
                self._add_row(command, self._sums.get((n_tile, m), []), row, weights, prediction)

    def _weights(
        self, command: Command, beats: list[int], lanes: int, columns: int, prediction: Prediction
    ) -> list[list[Number]]:
        """Each column's."""
        array, beat_lanes, weights = self._array, weight_lanes(self._array), []
        for column in range(columns):
            places = [divmod(k * array.cols + column, beat_lanes) for k in range(lanes)]
            codes = [beats[beat] >> 16 * lane & 0xFFFF for beat, lane in places]
            weights.append(_values(codes, command.wgt_type, prediction))
            if command.scale_type:
                scales = (beats[beat] >> 16 * beat_lanes + 32 * lane for beat, lane in places)
                weights[-1] = _scaled(command, codes, [scale % 2**32 for scale in scales])
                prediction.scaled_weights.update(weights[-1])
        return weights

    def _add_row(
        self,
        command: Command,
        sums: list[Number],
        row: list[Number],
        weights: list[list[Number]],
        prediction: Prediction,
    ) -> None:
        array, kind, floats = self._array, sum_format(command), is_float(command)
        for column, before in enumerate(sums):
            if not floats or array.dataflow == "penhold":
                window = array.alignment_window if floats else None
                addend = oracle.to_sum(oracle.dot(row, weights[column], window), kind)
            else:
                addend = oracle.chain(row, weights[column])
            sums[column] = oracle.to_sum(before + addend, kind)
            if floats and array.dataflow == "os" and not command.start:
                sums[column] = oracle.chain(row, weights[column], before)
            addition = Addition(row, weights[column], before, addend, sums[column])
            prediction.additions.append(addition)

    def _finish(self, operation: Operation, prediction: Prediction, n_tile: int) -> None:
        command, cols = operation.command, self._array.cols
        channels = split(operation.beats["chn"][n_tile], 32, 3 * cols)
        kind = FORMATS[TYPE_NAMES[command.res_type]]
        holds_specials = isinstance(kind, oracle.Float) and kind.ieee
        mode = Rounding(command.rounding).name, bool(command.saturate)
        for m in range(command.m):
            codes, invalid = [], []
            for column, total in enumerate(self._sums.pop((n_tile, m), [])):
                bias, scale, zero_point = channel = channels[column::cols]
                total += oracle.decode(bias, oracle.F32 if is_float(command) else oracle.S32)
                total = oracle.to_sum(total, sum_format(command))
                unclamped = oracle.convert(total, scale, zero_point, kind, *mode)
                codes.append(oracle.clamp(unclamped, command.low, command.high, kind))
                exact = oracle.times(total, oracle.decode(scale, oracle.F32))
                invalid.append(isinstance(exact, float) and not holds_specials)
                conversion = Conversion(channel, total, exact, unclamped, codes[-1])
                prediction.conversions.append(conversion)
            prediction.results.append(Result(join(codes, 32), join(invalid, 1)))


def _sums_of(command: Command) -> tuple[int, int, int, bool]:
    return command.m, command.n_tiles, command.n_last, is_float(command)


def sum_format(command: Command) -> Format:
    return oracle.F35 if is_float(command) else oracle.S32


def _values(codes: list[int], type_code: int, prediction: Prediction) -> list[Number]:
    name = TYPE_NAMES[type_code]
    kind = FORMATS[name]
    codes = [code % 2**kind.bits for code in codes]
    prediction.operands.update((name, code) for code in codes)
    return [oracle.decode(code, kind) for code in codes]


def _scaled(command: Command, lanes: list[int], scales: list[int]) -> list[Number]:
    kind, scale_name = FORMATS[TYPE_NAMES[command.wgt_type]], TYPE_NAMES[command.scale_type]
    return [
        oracle.block_weight(lane, lane >> 8, kind, scale, scale_name)
        for lane, scale in zip(lanes, scales, strict=True)
    ]


class Predictor(uvm_component):
    """Publishes each observation together with its prediction."""

    def build_phase(self) -> None:
        self._reference = Reference(self.cdb_get("settings").chip.array)
        self.predicted = uvm_analysis_port("predicted", self)
        self.observations = uvm_subscriber.uvm_AnalysisImp("observations", self, self._predict)
        self.resets = uvm_subscriber.uvm_AnalysisImp(
            "resets", self, lambda _: self._reference.reset()
        )

    def _predict(self, seen: Observation) -> None:
        self.predicted.write((seen, self._reference.predict(seen)))
