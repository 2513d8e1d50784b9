"""The rules of the planner's structure, and the seams that new policies plug into."""

import ast
import dataclasses
import re
from pathlib import Path

import pytest

from extender.planner.cache.workload import PodInfo, Workload
from extender.planner.cycle import decisions
from extender.planner.cycle.schedule_one import Cycle
from extender.planner.model import phases
from extender.planner.model.phases import PodPhase
from extender.planner.model.reasons import Code
from extender.planner.slicing import at_once
from extender.planner.views import dry_run
from tests.support.build import PREEMPTS, one_queue
from tests.support.histories import Unreliable
from tests.support.preempting import preempting, start
from tests.support.world import World

ROOT = Path(__file__).parents[2]


def table(page, heading):
    """The rows of the first table under a heading of the manual, as lists of cells."""
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1]
    rows = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows]


@pytest.mark.parametrize(
    ("heading", "transitions"),
    [("Pod phases", phases.POD_TRANSITIONS), ("Workload phases", phases.WORKLOAD_TRANSITIONS)],
)
def test_the_manual_shows_the_transitions_that_the_code_allows(heading, transitions):
    shown = {
        row[0]: tuple(re.findall(r"\w+", row[-1].replace("None", "")))
        for row in table("architecture.md", heading)
    }

    assert shown == transitions


def test_the_manual_lists_every_reason_code_once():
    shown = [
        code
        for row in table("waiting.md", "Reason codes")
        for code in re.findall(r"`(\w+)`", row[0])
    ]

    assert sorted(shown) == sorted(code.public for code in Code)


def test_an_illegal_transition_is_an_error(planner_errors):
    world = World()
    world.pod("p")

    world.members("p")[0].enter(PodPhase.BINDING)

    [error] = planner_errors
    assert (error.msg, vars(error)["from"], error.to) == (
        "illegal transition",
        "Pending",
        "Binding",
    )
    planner_errors.clear()


def test_nothing_else_in_the_extender_touches_the_planners_state():
    files = [
        path
        for path in (ROOT / "extender").rglob("*.py")
        if "planner" not in path.parts[len(ROOT.parts) :]
    ]
    nodes = [(path.name, node) for path in files for node in ast.walk(ast.parse(path.read_text()))]

    assert len(files) > 20
    assert [name for name, node in nodes if getattr(node, "attr", "") == "state"] == []


def test_every_package_module_and_class_says_what_it_is():
    packages = ("berth", "extender", "profiles", "webhook")
    silent = [
        f"{path.relative_to(ROOT)} {getattr(node, 'name', '')}"
        for package in packages
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]

    assert silent == []


def fingerprint(state):
    """Every record's every field. What the node cache remembers of past searches is left out."""
    records = [state, *state.pods.values(), *state.workloads.values(), *state.reservations.all]
    records += [
        each for w in state.workloads.values() for each in (w.backoff, w.stall_backoff) if each
    ]

    def shallow(value):
        return (
            list(value.items() if isinstance(value, dict) else value)
            if isinstance(value, dict | list | set)
            else value
        )

    fields = [shallow(getattr(r, f.name)) for r in records for f in dataclasses.fields(r)]
    free = [node.free.copy() for node in state.nodes.by_name.values()]
    return fields, free, dict(state.ledger.usage), list(state.queue)


def test_deciding_changes_nothing():
    decided = set()
    for seed in range(12):
        history = Unreliable(seed)
        for _ in range(100):
            history.move()
            world = history.world
            if history.chance.random() < 0.2:
                history.pod_arrives()
            while world.state.dirty:
                world.planner.step(world.now)
            before = fingerprint(world.state)
            for entry in world.state.queue.firsts():
                cycle = Cycle(world.state, entry, world.now + 700, height=1)
                decided.add(type(at_once(cycle.decide())))
            assert fingerprint(world.state) == before
            world.plan()

    assert decided >= {
        decisions.Admit,
        decisions.Preempt,
        decisions.Wait,
        decisions.Reserve,
        decisions.GiveUp,
    }


@pytest.mark.parametrize("kind", [PodInfo, Workload])
def test_a_dry_run_copies_a_field_that_it_has_never_heard_of(monkeypatch, kind):
    larger = dataclasses.make_dataclass("Larger", [("novel", list, None)], bases=(kind,), eq=False)
    monkeypatch.setattr(f"extender.planner.lifecycle.pod_events.{kind.__name__}", larger)
    world = preempting()
    start(world, "p", gpu=1)

    def record(state):
        [member] = state.pods.values()
        return member if kind is PodInfo else member.workload

    record(world.state).novel = [{"pods": set(world.members("p"))}]
    planner = at_once(dry_run.of(world.state, world.now))
    copy = planner.state

    assert record(copy).novel == [{"pods": set(copy.pods.values())}]
    assert copy.ledger.usage == world.state.ledger.usage
    record(world.state).novel = [object()]
    with pytest.raises(TypeError):
        at_once(dry_run.of(world.state, world.now))


def planned(world):
    while world.planner.step(world.now):
        pass
    return {member.pod.name for member in world.state.pods.values() if member.node}


def test_a_pod_can_be_charged_for_what_takes_no_room_on_its_node():
    world = World(one_queue(gpu=1))
    world.node("n", gpus=0)
    world.several("p", 2, cpu=1)
    shape = world.named("p")[0].shape
    world.change("p", shape=shape._replace(charged_as=(("nvidia.com/gpu", 1),)))

    assert planned(world) == {"p-0"}
    assert world.ledger == {("main", "any", "gpu"): 1}


def test_the_queue_and_the_victims_go_by_queue_priority_and_not_by_the_spec():
    world = World(one_queue(preemption=PREEMPTS))
    world.node("n")
    start(world, "running", gpu=8, priority=5)
    start(world, "first", gpu=8, priority=2)
    start(world, "raised", gpu=8, priority=1)

    world.change("raised", priority=9)
    world.settle()

    assert world.named("raised")[0].spec_priority == 1
    assert (world.evicted, world.runs("raised"), world.runs("first")) == (["running"], 1, 0)
