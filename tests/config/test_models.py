import pytest
from hypothesis import given
from hypothesis import strategies as st

from profiles.config import warnings
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.render import render
from tests.support import fuzz
from tests.support.build import config, expression, flavor, gang_profile, one_queue, queue, rule

KUEUE = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "batch"}}}


def with_quota(name="cpu", cohort=None, **fields):
    group = {
        "covered_resources": ["cpu"],
        "flavors": [{"name": "f", "resources": [{"name": name, **fields}]}],
    }
    return config([flavor("f")], [{"name": "q", "cohort_name": cohort, "resource_groups": [group]}])


def with_selector(*arguments):
    return {"resource_flavors": [{"name": "f", "selector": [expression(*arguments)]}]}


def with_instance(**settings):
    return config([flavor("f", advanced_instance_config=settings)])


def with_rule(**fields):
    return config(queues=[queue("q", {})], rules=[rule("q", **fields)])


TWO_GROUPS = {
    "name": "q",
    "resource_groups": with_quota()["resource_queues"][0]["resource_groups"] * 2,
}
INVALID = {
    "flavor 'f' is given twice": config([flavor("f"), flavor("f")]),
    "queue 'q' is given twice": config(queues=[queue("q", {}), queue("q", {})]),
    "resource 'cpu' is given twice": config([flavor("f")], [TWO_GROUPS]),
    "it is blank": config([flavor("  ")]),
    "needs at least one value": with_selector("k", "in"),
    "takes no values": with_selector("k", "exists", "v"),
    "Did you mean 'in'?": with_selector("k", "IN", "v"),
    "expected text, not '1.1'": with_selector("k", "in", 1.1),
    "'gpu' is not in covered_resources": with_quota("gpu"),
    "is negative": with_quota(nominal_quota=-1),
    "more than three decimals": with_quota(nominal_quota=0.0001),
    "expected a number": with_quota(nominal_quota=True),
    "'64GB' is not a quantity": with_quota(nominal_quota="64GB"),
    "needs a cohort_name": with_quota(borrowing_limit=1),
    "is above nominal_quota": with_quota(cohort="c", nominal_quota=1, lending_limit="1500m"),
    "needs resource_groups": config(queues=[queue("q", {}, cohort_name="c")]),
    "needs reclaim_within_cohort": one_queue(preemption={"borrow_within_cohort": "lower_priority"}),
    "default 60 is above max 50": with_rule(priority_policy={"max": 50, "default": 60}),
    "min 50 is above default 5": with_rule(priority_policy={"min": 50, "default": 5}),
    "less than or equal to 1000": with_rule(priority_policy={"default": 1001}),
    "expected a whole number": with_rule(priority_policy={"min": True}),
    "there is no profile 'gpu-binpak'": with_rule(profile="gpu-binpak"),
    "there is no profile 'x'": {"default_profile": "x"},
    "is not a label's value": with_instance(metadata={"labels": {"a": "b:c"}}),
    "is not for a flavor to set": with_instance(metadata={"annotations": {"berth.dev/queue": "q"}}),
    "operator Exists takes no value": with_instance(
        spec={"tolerations": [{"operator": "Exists", "value": "v"}]}
    ),
    "Move 'own' to another queue": config(
        [flavor("kueue", advanced_instance_config=KUEUE), flavor("own")],
        [queue("q", {"kueue": {"cpu": 1}, "own": {"cpu": 1}})],
    ),
    "aks-system is reserved": {"profiles": [{"schedulerName": "aks-system"}]},
    "Did you mean 'STRICT_PACK'?": {
        "profiles": [gang_profile(topologyStrategy={"r": "STRICTPACK"})]
    },
    "Did you mean 'timeoutSeconds'?": {"profiles": [gang_profile(timeOutSeconds=1)]},
}


@pytest.mark.parametrize("told", INVALID)
def test_an_invalid_configuration_is_refused_with_the_cause(told):
    with pytest.raises(ConfigError) as caught:
        SchedulerConfig.from_dict(INVALID[told])

    [problem] = caught.value.problems
    assert told in problem.message


@pytest.mark.parametrize(
    ("resource", "quota", "limit"),
    [
        ("cpu", 0.1, 100),
        ("cpu", "1500m", 1500),
        ("memory_gb", 1.5, 3 << 29),
        ("memory_gb", "64", 64 << 30),
        ("memory_gb", "512Mi", 512 << 20),
        ("memory", "1G", 10**9),
        ("gpu", 2.5, 17_500),
        ("nvidia.com/gpu", 2.9, 2),
        ("example.com/fpga", "1e2", 100),
    ],
)
def test_quotas_are_exact_in_the_schedulers_units(resource, quota, limit):
    policy = Policy(SchedulerConfig.from_dict(one_queue(**{resource: quota})))

    assert policy.quotas["main", "any", resource].nominal == limit


WARNED = {
    "no rule is a catch-all": with_rule(labels={"team": "a"}),
    "rule 1 matches every pod": config(queues=[queue("q", {})], rules=[rule("q"), rule("q")]),
    "no scheduling_rules": config(queues=[queue("q", {})], rules=[]),
    "cpu on flavor 'any' is unlimited": one_queue(cpu=None, gpu=1),
    "advanced_instance_config.spec.volumes has no effect": with_instance(spec={"volumes": []}),
    "advanced_instance_config.IamInstanceProfile has no": with_instance(IamInstanceProfile={}),
    "'default-scheduler' becomes 'berth'": {"profiles": [{}]},
}


@pytest.mark.parametrize("told", WARNED)
def test_a_doubtful_configuration_gets_a_warning(told):
    [warning] = warnings.warnings_for(SchedulerConfig.from_dict(WARNED[told]))

    assert told in warning


RICH = one_queue(gpu=1, profiles=[gang_profile(topologyStrategy={"r": "STRICT_PACK"})]) | {
    "resource_flavors": [
        flavor(
            "any", {"a": "b"}, advanced_instance_config={"spec": {"tolerations": [{"key": "k"}]}}
        )
    ]
}


@given(st.data())
def test_any_mangled_configuration_is_either_refused_clearly_or_usable(data):
    try:
        config = SchedulerConfig.from_dict(data.draw(fuzz.mangled(RICH)))
    except ConfigError as error:
        assert all(problem.message for problem in error.problems)
    else:
        assert SchedulerConfig.from_dict(config.to_dict()) == config
        assert render(Policy(config), "http://127.0.0.1")["profiles"]
