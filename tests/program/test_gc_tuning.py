"""In a process of its own, as the collector's settings are global."""

import sys

from tests.support.commands import run

SCRIPT = """
import gc, weakref
from berth.server import gc_tuning

class Record:
    def __init__(self):
        self.itself = self

visited = []
def note(phase, collection):
    if phase == "start":
        visited.append(sum(len(gc.get_objects(n)) for n in range(collection["generation"] + 1)))

gc_tuning.shorten_pauses()
with gc_tuning.loading():
    loaded = [Record() for _ in range(100_000)]
gc.callbacks.append(note)
later = [Record() for _ in range(400_000)]
gc.callbacks.remove(note)
first = weakref.ref(loaded[0])
del loaded, later
gc_tuning.sweep()
print(len(visited), max(visited), first())
"""


async def test_no_collection_visits_the_whole_heap_and_a_sweep_frees_what_was_set_aside():
    collections, most_visited, survivor = (await run(sys.executable, "-c", SCRIPT)).out.split()

    assert int(collections) > 100
    assert int(most_visited) < 100_000
    assert survivor == "None"
