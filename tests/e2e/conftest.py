"""Each file here has a sandbox of its own, and may override `feature_gates` for it."""

import pytest

from berth.sandbox import sandbox
from tests.cluster.conftest import cluster

__all__ = ["cluster"]


@pytest.fixture(scope="module")
def feature_gates():
    return {}


@pytest.fixture(scope="module")
async def box(feature_gates):
    async with sandbox.start(feature_gates=feature_gates) as started:
        yield started
