"""Prints the seconds of one inference or token, as a program that any version's Python can run."""

import sys
import time
from collections.abc import Callable

import numpy as np

import penhold

_TOKENS = 8


def main(backend: str, precision: str, model: str, inputs: str | None = None) -> None:
    """A language model has no `inputs`. A first call warms the caches, and is not timed."""
    tensors = dict(np.load(inputs)) if inputs else None
    calibration = tensors if precision == "int8" else None
    calbin = penhold.compile(model, precision=precision, calibration=calibration)
    with penhold.open_device(backend=backend) as device:
        if tensors is None:
            sequence = penhold.llm.LanguageModel(calbin, device).open()
            print(_mean_s(lambda: sequence.extend([464]), _TOKENS))
        else:
            device.configure(calbin)
            print(_mean_s(lambda: device.run(tensors), 1))


def _mean_s(work: Callable[[], object], repeats: int) -> float:
    work()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


if __name__ == "__main__":
    main(*sys.argv[1:])
