import gc
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the tests import ONNX Runtime themselves


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap():
    """A server collects garbage for each client, which takes seconds over all that tests import."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # or pyslang reports leaks at exit
