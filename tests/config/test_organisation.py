"""The keys for cohorts, weights, user limits, budgets and fair sharing."""

from pathlib import Path

import pytest

from profiles.config.problems import ConfigError
from profiles.config.references import MAX_DEPTH
from profiles.config.scheduler_config import SchedulerConfig, load
from profiles.config.warnings import warnings_for
from profiles.policy import Policy
from profiles.resources import GPU_PARTS
from tests.support.build import branch, leaf, tree


def chain(depth):
    return [branch(f"c{n}", f"c{n - 1}" if n else None) for n in range(depth)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (tree(branch("a", "b"), branch("b", "a")), "cycle: 'a' > 'b' > 'a'"),
        (tree(branch("a", "a")), "cycle: 'a' > 'a'"),
        (tree(*chain(MAX_DEPTH + 1)), "deeper than the limit of 8"),
        (tree(branch("a"), branch("a")), "cohort 'a' is given twice"),
        (tree(branch("a", borrows=1)), "needs a parent on the cohort"),
        (tree(branch("a", weight=-1)), "from 0 to 1,000,000"),
        (tree(branch("a", weight=True)), "expected a number"),
        (tree(branch("a", budget={"period": "month"})), "needs an amount"),
        (tree(branch("a", budget={"gpu_hour": 1})), "Did you mean 'gpu_hours'"),
        (tree(branch("a", budget={"gpus_hours": 1})), "'gpus' is not a resource"),
        (tree(branch("a", budget={"gpu_hours": -1})), "is negative"),
        (tree(branch("a", budget={"gpu_hours": 1, "gpuHours": 2})), "already given"),
        (tree(branch("a", budget={"gpu_hours": 1, "period": "year"})), "'year' is not allowed"),
        (tree(leaf("q", "a", user_limits={"gpus": 1})), "'gpus' is not a resource"),
        (tree(fair_sharing={"half_life": 7}), "Give it a unit"),
        (tree(fair_sharing={"preemption": "sometimes"}), "expected true or false"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(ConfigError, match=message):
        SchedulerConfig.from_dict(given)


def test_the_deepest_tree_is_accepted():
    assert len(Policy(SchedulerConfig.from_dict(tree(*chain(MAX_DEPTH)))).cohorts) == MAX_DEPTH


def test_either_spelling_reads_alike_and_survives_being_stored():
    text = """
    fairSharing: {halfLife: 1d12h, preemption: true}
    resourceQueues:
    - name: q
      weight: 0.5
      userLimits: {gpu: 16, memory_gb: 64Gi}
      budget: {gpuHours: 0.5, memoryGbHours: 2, example.com/fpga_hours: 1, period: week}
    """
    config = load([("f", text)]).config

    for each in (config, *map(SchedulerConfig.from_dict, (config.dump(), config.to_dict()))):
        policy = Policy(each)
        queue = policy.queues["q"]
        assert (policy.fair_sharing, queue.weight) == ((129_600, True), 0.5)
        assert [limit for _, limit in queue.user_limits] == [16 * GPU_PARTS, 64 << 30]
        assert [amount for _, amount in queue.budget.amounts] == [
            1800 * GPU_PARTS,
            7200 << 30,
            3600,
        ]


def test_what_can_have_no_effect_is_warned_of():
    given = tree(branch("empty"), leaf("q", "typo"), fair_sharing={"preemption": True})

    found = " ".join(warnings_for(SchedulerConfig.from_dict(given)))

    assert "cohort 'empty' has no members" in found
    assert "cohort 'typo' is not under cohorts" in found
    assert "no queue sets reclaim_within_cohort" in found


def test_the_example_is_valid_with_no_warning():
    config = SchedulerConfig.from_yaml(Path(__file__).parents[2] / "examples/organisation.yaml")

    assert (len(config.cohorts), warnings_for(config)) == (3, [])
