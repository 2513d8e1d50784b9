"""Plugins and arguments of a kube-scheduler that is newer than Berth."""

import pytest

from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.config.warnings import warnings_for
from profiles.policy import Policy
from profiles.render import render


def config(**profile):
    return SchedulerConfig.from_dict({"profiles": [{"schedulerName": "own", **profile}]})


def enabling(name, point="multiPoint"):
    return {"plugins": {point: {"enabled": [{"name": name}]}}}


def giving(name, **args):
    return {"pluginConfig": [{"name": name, "args": args}]}


def rendered(given):
    profiles = render(Policy(given), "http://127.0.0.1:1")["profiles"]
    return next(each for each in profiles if each["schedulerName"] == "own")


@pytest.mark.parametrize(
    ("profile", "named"),
    [
        (enabling("NodeDeclaredFeatures"), "the plugin 'NodeDeclaredFeatures'"),
        (enabling("NodeResourcesFitPlus"), "the plugin 'NodeResourcesFitPlus'"),
        (enabling("DynamicResources", "score"), "DynamicResources under score"),
        (giving("DynamicResources", bindingTimeout="5m"), "the argument 'bindingTimeout'"),
        (giving("GangScheduling", depth=2), "the plugin 'GangScheduling'"),
    ],
)
def test_what_berth_does_not_know_is_passed_on_with_a_warning(profile, named):
    given = config(**profile)

    [warning] = warnings_for(given)
    assert named in warning
    assert rendered(SchedulerConfig.from_dict(given.to_dict())) == {
        "schedulerName": "own",
        **profile,
    }


@pytest.mark.parametrize(
    "profile",
    [
        enabling("NodeResourceFit"),
        enabling("imagelocality"),
        giving("NodeResourcesFit", scoringStratgy={}),
        giving("GangTopology", somethingElse=1),
    ],
)
def test_a_typing_mistake_is_still_an_error(profile):
    with pytest.raises(ConfigError):
        config(**profile)


def test_a_curve_beside_another_type_is_refused_and_a_stored_one_is_not_rendered():
    curve = {"requestedToCapacityRatio": {"shape": [{"utilization": 0, "score": 1}]}}
    stored = config(
        **giving("NodeResourcesFit", scoringStrategy={"type": "MostAllocated", **curve})
    )

    with pytest.raises(ConfigError, match=r"1\.36 does not start"):
        stored.check_as_new()
    [entry] = rendered(stored)["pluginConfig"]
    assert entry["args"] == {"scoringStrategy": {"type": "MostAllocated"}}
