"""Compiled blocks run ahead of SimPy's clock, and nothing can tell."""

import ctypes

import pytest

import penhold
from penhold_sim.card.ccu.core.records import CCU, ENTRY, TEAM
from penhold_sim.card.clockwork import structure
from penhold_sim.card.memories.server_tables import SERVER
from tests.support.networks import small_cnn


@pytest.mark.parametrize("dtype", [CCU, ENTRY, TEAM, SERVER])
def test_python_and_the_kernels_lay_a_record_out_alike(dtype):
    kind = structure(dtype)
    assert ctypes.sizeof(kind) == dtype.itemsize
    assert [getattr(kind, name).offset for name in dtype.names] == [
        dtype.fields[name][1] for name in dtype.names
    ]


@pytest.mark.parametrize("ccus", [1, 2])
def test_a_host_that_keeps_looking_changes_no_time_and_sees_no_future(ccus):
    calbin = penhold.compile(small_cnn(size=32), ccus=ccus, timing_only=True)

    def run(step_ps):
        trace = []
        with penhold.open_device(timing_only=True, trace=trace) as device:
            device.configure(calbin)
            job, card = device.submit(), device.transport.card
            for _ in range(300 if step_ps else 0):
                device.transport.run_until(lambda: False, device.time_ps + step_ps)
                engines = (each for each in trace if each.instruction)
                assert all(each.end_ps < card.env.now + 1000 for each in engines)
            job.result()
            return job.finish_ps, [each for each in trace if each.instruction]

    assert run(0) == run(77_777) == run(1_000_003)
