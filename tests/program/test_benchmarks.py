"""What the published figures rest on."""

import pytest

from benchmarks.rig import Rig

BUSY, QUIET = 800, 40


class Replayed(Rig):
    def __init__(self, seconds):
        self.seconds = list(seconds)

    async def cpu_in_a_second(self):
        return self.seconds.pop(0) if self.seconds else QUIET


@pytest.mark.parametrize(
    "seconds",
    [
        [QUIET, BUSY],
        [BUSY, QUIET, QUIET, BUSY],
        [BUSY, QUIET, BUSY, QUIET, BUSY, QUIET, BUSY],
    ],
)
async def test_a_rest_between_rounds_of_work_is_not_taken_for_its_end(seconds):
    rig = Replayed(seconds)
    await rig.settle()
    assert rig.seconds == []
