"""Usage and history from the planner's reports, in virtual time, through stored checkpoints."""

import random
from collections import Counter

import pytest

from extender.accounting import formats, recorder, usage
from extender.accounting.recorder import Checkpoint, Found, Recorder
from extender.planner.model.actions import Cancelled, Metered
from extender.planner.slicing import at_once
from profiles.times import DAY, HOUR
from profiles.workloads.naming import Name
from tests.support.build import PREEMPTS, cohort, one_queue, sharer
from tests.support.world import World, owner


class Books:
    """What the leader's accounts do, without a cluster."""

    def __init__(self, world):
        self.world, self.finished = world, []
        self._begin(Checkpoint(world.now), [])
        self.store()
        world.listen = self._hear

    def store(self):
        at_once(self.recorder.meter.settle(self.world.now))
        packed = formats.pack_usage(self.recorder.meter.rows), formats.pack_open_runs(self.recorder)
        self.stored = self.world.now, *map(at_once, packed)

    def kill(self, down_for=0, meanwhile=lambda: None):
        world = self.world
        world.listen = lambda action: None
        world.wait(down_for / 2)
        meanwhile()
        world.wait(down_for / 2)
        found = [Found(each, []) for each in world.planner.running(world.now)]
        self._begin(formats.read_checkpoint(*self.stored), found + self.finished)
        world.listen = self._hear

    def finish(self, name, outcome="succeeded"):
        """The pods stay in the API, as a Job's do."""
        world = self.world
        for member in [each for each in world.members(name) if each.runs]:
            self.recorder.note_exit(member.pod.uid, outcome)
            report = Metered(member.pod, member.queue, member.charges, False, None, world.now)
            self.finished.append(Found(report, [], outcome))
            world.delete(member.pod.name)
        world.run()

    def hours(self, *by, part=0, resource="gpu"):
        at_once(self.recorder.meter.settle(self.world.now))
        totals = Counter()
        for key, amounts in self.recorder.meter.rows.items():
            totals[tuple(getattr(key, name) for name in by)] += amounts.get(resource, [0] * 3)[part]
        return {
            k[0] if len(k) == 1 else k: pytest.approx(v, rel=1e-3)
            for k, v in totals.items()
            if v > 1e-9
        }

    def runs(self):
        runs = self.recorder.runs
        at_once(runs.close_idle(self.world.now, self._has_waiting_pods))
        return [run.shown() for run in (*runs.ended, *runs.open)]

    def _has_waiting_pods(self, uid):
        return any(
            p.parent and p.parent.uid == uid and not p.node_name for p in self.world.pods.values()
        )

    def _begin(self, checkpoint, found):
        self.unseen = recorder.unseen(checkpoint, found)
        self.recorder = Recorder(self.world.state.policy, checkpoint)
        at_once(self.recorder.catch_up(found))

    def _hear(self, action):
        if isinstance(action, Metered):
            self.recorder.note(action, [action.pod.parent] if action.pod.parent else [])
        elif isinstance(action, Cancelled):
            self.recorder.runs.cancel(action.pod, [], action.at)


def recorded(config=None):
    world = World(config or one_queue(gpu=8, preemption=PREEMPTS))
    world.node("n", gpus=16)
    return world, Books(world)


def test_use_is_split_at_midnight_and_into_own_borrowed_and_lost():
    world, books = recorded(cohort(sharer("a", 4), sharer("b", 8, reclaim="any")))
    world.now = DAY - HOUR
    world.pod("ann", gpu=2, cpu=3, queue="a", user="ann")
    world.run()
    world.wait(HOUR / 2)
    world.pod("bob", gpu=6, queue="a", user="bob")
    world.run()
    world.wait(2 * HOUR)
    world.pod("cy", gpu=8, queue="b", user="cy")
    world.settle()
    world.wait(HOUR)

    assert books.hours("user") == {"ann": 7, "bob": 12, "cy": 8}
    assert books.hours("day") == {0: 2 + 3, 1: 5 + 9 + 8}
    assert books.hours("user", part=1) == {"ann": 2, "bob": 6}
    assert books.hours("user", part=2) == {"bob": 12}
    assert books.hours("flavor", resource="cpu") == {"any": 10.5}


@pytest.mark.parametrize("seed", range(20))
def test_kills_at_any_moment_lose_nothing_and_count_nothing_twice(seed):
    chance, (world, books) = random.Random(seed), recorded(one_queue(gpu=16))
    began, wanted, ended = {}, Counter(), Counter()

    def finish():
        for name in chance.sample(sorted(began), min(len(began), 1)):
            user, gpus, at = began.pop(name)
            wanted[user] += gpus * (world.now - at) / HOUR
            ended[outcome := chance.choice(["succeeded", "failed"])] += 1
            books.finish(name, outcome)

    for number in range(120):
        world.wait(chance.choice([5, 100, HOUR, 5 * HOUR]))
        move = chance.choice(["start", "start", "finish", "store", "kill"])
        if move == "start" and len(began) < 4:
            user, gpus, _ = began[f"p{number}"] = (
                chance.choice("xyz"),
                chance.randint(1, 4),
                world.now,
            )
            world.pod(f"p{number}", gpu=gpus, user=user)
            world.run()
        elif move == "finish":
            finish()
        elif move == "store":
            books.store()
        elif move == "kill":
            books.kill(chance.choice([10, DAY]), finish)
    while began:
        finish()

    assert books.hours("user") == dict(+wanted)
    assert Counter(run["outcome"] for run in books.runs()) == ended


def test_a_pod_that_is_deleted_during_an_outage_counts_up_to_the_last_checkpoint():
    world, books = recorded()
    world.pod("gone", gpu=2, user="ann")
    world.pod("stays", gpu=1, user="bob")
    world.run()
    world.wait(HOUR)
    books.store()

    books.kill(2 * HOUR, lambda: world.delete("gone"))

    assert books.hours("user") == {"ann": 2, "bob": 3}
    assert [(run["name"], run["outcome"]) for run in books.runs()] == [
        ("gone", "unknown"),
        ("stays", "running"),
    ]
    assert [(span.user, span.ended - span.began) for span in books.unseen] == [("bob", 2 * HOUR)]


def test_a_preempted_gang_is_one_run_that_names_its_preemptor_even_after_a_kill():
    world, books = recorded()
    world.gang("low", 2, gpu=4, grace=30, **owner("Job", "low"))
    world.run()
    world.pod("urgent", gpu=8, priority=9)
    world.run()
    books.store()

    books.kill(10, lambda: world.settle())

    [low] = [run for run in books.runs() if run["name"] == "low"]
    assert (low["outcome"], low["counts"]) == ("preempted", {"preempted": 2})
    assert (low["preempted_by"], low["policy"]) == ("ns/urgent", "within_resource_queue")


def test_a_sweep_is_one_entry_with_counts_however_long_it_waits_in_between():
    world, books = recorded()
    world.several("sweep", 12, gpu=2, **owner("Job", "sweep"))
    world.run()
    world.pod("urgent", gpu=8, priority=9)
    books.finish("sweep-0", "failed")
    for pod in world.reap():
        world.replace(pod)
    world.run()
    books.finish("urgent")
    while world.named("sweep"):
        world.wait(HOUR)
        books.runs()
        books.finish("sweep")
    world.wait(10)

    assert [(run["name"], run["outcome"], run["counts"]) for run in books.runs()] == [
        ("sweep", "preempted", {"failed": 1, "preempted": 3}),
        ("urgent", "succeeded", {"succeeded": 1}),
        ("sweep", "succeeded", {"succeeded": 11}),
    ]
    assert books.recorder.runs.ended[0].is_called(Name.read("job/sweep"))


def test_each_other_end_has_its_own_outcome():
    world, books = recorded()
    world.pod("timed", gpu=1, limit=60)
    world.pod("removed", gpu=1)
    world.gang("broken", 2, gpu=1)
    world.gang("huge", 3, gpu=8)
    world.run()
    books.finish(world.named("broken")[0].name, "failed")
    for name in ("broken", "removed", "huge"):
        world.delete(name)
    world.wait(61)
    world.settle()

    assert {run["name"]: (run["outcome"], run["pods"]) for run in books.runs()} == {
        "timed": ("max_runtime_exceeded", 1),
        "removed": ("deleted", 1),
        "broken": ("failed", 2),
        "huge": ("cancelled", 3),
    }


def test_rows_past_a_days_limit_are_added_up_and_not_dropped(monkeypatch):
    monkeypatch.setattr(usage, "MAX_ROWS_A_DAY", 2)
    world, books = recorded()
    for name in "abcde":
        world.pod(name, gpu=1, user=name)
    world.run()
    world.wait(HOUR)

    hours = books.hours("user")
    assert (hours.pop(usage.OTHERS), list(hours.values())) == (3, [1, 1])
