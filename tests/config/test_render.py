"""What Berth accepts and renders, judged by kube-scheduler itself."""

import json

import pytest
import yaml

from berth.sandbox import binaries
from profiles.config.kube_profile import PLUGINS, Plugins, Profile
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.render import render
from tests.support.build import REQUIRED, ZONE, expression, gang_profile
from tests.support.commands import run

KUBE = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
URL = "http://127.0.0.1:8888"


@pytest.fixture
async def kube_scheduler_reads(tmp_path):
    program = await binaries.install() / "kube-scheduler"

    async def read(configuration):
        """The configuration with its defaults filled in, or None if it is refused."""
        (tmp_path / "in").write_text(json.dumps(configuration))
        flags = "--config=in", "--write-config-to=out", "--secure-port=0", f"--master={URL}"
        ran = await run(program, *flags, cwd=tmp_path)
        return yaml.safe_load((tmp_path / "out").read_text()) if ran.status == 0 else None

    return read


def rendered(config, **options):
    return render(Policy(SchedulerConfig.from_dict(config), **options), URL)


def profile(**fields):
    return {"profiles": [{"schedulerName": "ours", **fields}]}


def args(plugin, **given):
    return profile(pluginConfig=[{"name": plugin, "args": given}])


def scoring(kind="MostAllocated", **more):
    return args("NodeResourcesFit", scoringStrategy={"type": kind, **more})


def shape(*points):
    ratio = {"shape": [{"utilization": used, "score": score} for used, score in points]}
    return scoring("RequestedToCapacityRatio", requestedToCapacityRatio=ratio)


def plugins(point, enabled=(), disabled=()):
    named = {"enabled": [{"name": n} for n in enabled], "disabled": [{"name": n} for n in disabled]}
    return profile(plugins={point: named})


def spread(kind="List", copies=1, **changes):
    sound = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return args(
        "PodTopologySpread", defaultingType=kind, defaultConstraints=[sound | changes] * copies
    )


def added(*requirement, kind="matchExpressions"):
    terms = {"nodeSelectorTerms": [{kind: [expression(*requirement)]}]}
    return args("NodeAffinity", addedAffinity={REQUIRED: terms})


EXPLICIT_SORT = plugins("queueSort", ["PrioritySort"], ["*"])
ACCEPTED = [
    {"percentageOfNodesToScore": 40, "podInitialBackoffSeconds": 2, "podMaxBackoffSeconds": 8},
    profile(percentageOfNodesToScore=100),
    plugins("multiPoint", PLUGINS),
    plugins("multiPoint", ["PrioritySort", "DefaultBinder"], ["*"]),
    plugins("score", disabled=["SelectorSpread", "*"]),
    EXPLICIT_SORT,
    scoring(
        resources=[{"name": "cpu"}, {"name": "memory", "weight": 0}, {"name": "a/b", "weight": 100}]
    ),
    shape((0, 0), (80, 10), (100, 0)),
    args("NodeResourcesFit", apiVersion=KUBE["apiVersion"], kind="NodeResourcesFitArgs"),
    args(
        "NodeResourcesFit",
        ignoredResources=["example.com/x"],
        ignoredResourceGroups=["example.com"],
    ),
    args("NodeResourcesBalancedAllocation", resources=[{"name": "nvidia.com/gpu", "weight": 1}]),
    args("DefaultPreemption", minCandidateNodesPercentage=0, minCandidateNodesAbsolute=1),
    args("InterPodAffinity", hardPodAffinityWeight=0, ignorePreferredTermsOfExistingPods=True),
    args("VolumeBinding", bindTimeoutSeconds=0),
    args("DynamicResources", filterTimeout="1m30s"),
    args("ImageLocality", anything=1),
    spread(minDomains=2, nodeTaintsPolicy="Honor", matchLabelKeys=["revision"]),
    added("generation", "Gt", "3"),
    added("metadata.name", "NotIn", "n", kind="matchFields"),
]
REFUSED = [
    {"percentageOfNodesToScore": 101},
    {"podInitialBackoffSeconds": 0},
    {"podInitialBackoffSeconds": 11},
    {"podMaxBackofSeconds": 11},
    {"profiles": [{"schedulerName": "twin"}] * 2},
    {"profiles": [*EXPLICIT_SORT["profiles"], {"schedulerName": "other"}]},
    profile(percentageOfNodesToScore=-1),
    profile(plugin={}),
    profile(plugins={"scoring": {}}),
    profile(plugins={"score": {"enabled": [{"name": "ImageLocality", "weight": -1}]}}),
    profile(pluginConfig=[{"name": "NodeAffinity"}] * 2),
    plugins("multiPoint", ["NodeResourceFit"]),
    plugins("multiPoint", ["Coscheduling"]),
    plugins("multiPoint", ["ImageLocality"] * 2),
    plugins("multiPoint", disabled=["*"]),
    plugins("queueSort", disabled=["*"]),
    plugins("bind", disabled=["DefaultBinder"]),
    scoring("Most"),
    scoring("RequestedToCapacityRatio"),
    scoring(resources=[{"name": "cpu", "weight": 101}]),
    scoring(resources=[{"name": "cpu", "weight": -1}]),
    scoring(resources=[{"name": "cpu", "weight": 1.5}]),
    scoring(resources=[{"name": "cpu", "weight": "1"}]),
    shape(),
    shape((0, 11)),
    shape((101, 0)),
    shape((50, 1), (50, 2)),
    args("NodeResourcesFit", scoringStrategy={}),
    args("NodeResourcesFit", scoringStratgy={"type": "MostAllocated"}),
    args("NodeResourcesFit", kind="NodeAffinityArgs"),
    args("NodeResourcesFit", ignoredResourceGroups=["example.com/x"]),
    args("NodeResourcesBalancedAllocation", resources=[{"name": "cpu", "weight": 2}]),
    args("NodeResourcesBalancedAllocation", resources=[{"name": "cpu"}] * 2),
    args("DefaultPreemption", minCandidateNodesPercentage=0, minCandidateNodesAbsolute=0),
    args("InterPodAffinity", hardPodAffinityWeight=101),
    args("VolumeBinding", bindTimeoutSeconds=-1),
    args("DynamicResources", filterTimeout="soon"),
    spread("System"),
    spread(copies=2),
    spread(maxSkew=0),
    spread(topologyKey="not a key"),
    spread(labelSelector={}),
    added("zone", "In"),
    added("zone", "In", "not a value"),
    added("generation", "Gt", "three"),
    added("metadata.name", "In", "a", "b", kind="matchFields"),
]


@pytest.mark.parametrize("settings", ACCEPTED, ids=range(len(ACCEPTED)))
async def test_what_kube_scheduler_accepts_reaches_it_untouched(kube_scheduler_reads, settings):
    ours = rendered(KUBE | settings)

    assert await kube_scheduler_reads(KUBE | settings)
    assert await kube_scheduler_reads(ours)
    ours["profiles"] = [each for each in ours["profiles"] if each["schedulerName"] == "ours"]
    assert {key: ours[key] for key in settings} == settings


@pytest.mark.parametrize("settings", REFUSED, ids=range(len(REFUSED)))
async def test_what_kube_scheduler_refuses_berth_refuses(kube_scheduler_reads, settings):
    assert await kube_scheduler_reads(KUBE | settings) is None
    with pytest.raises(ConfigError):
        SchedulerConfig.from_dict(KUBE | settings)


@pytest.mark.parametrize("plugin", PLUGINS)
async def test_berth_knows_each_plugins_extension_points(kube_scheduler_reads, plugin):
    for point in (field.alias for field in Plugins.model_fields.values()):
        settings = KUBE | plugins(point, [plugin])
        try:
            ours = not SchedulerConfig.from_dict(settings).profiles[0].passed_through()
        except ConfigError:
            ours = False
        assert ours == bool(await kube_scheduler_reads(settings)), point


async def test_berth_knows_every_plugin_and_its_built_in_profiles_load(kube_scheduler_reads):
    read = await kube_scheduler_reads(rendered({}))

    profiles = {each["schedulerName"]: each for each in read["profiles"]}
    assert profiles.keys() == {"berth", "gpu-binpack", "memory-locality", "zone-spread"}
    defaults = profiles["berth"]["plugins"]["multiPoint"]["enabled"]
    assert {plugin["name"] for plugin in defaults} == PLUGINS.keys()
    assert read["leaderElection"]["leaderElect"] is False


async def test_gang_topology_is_read_and_left_out(kube_scheduler_reads):
    ours = gang_profile("ours", timeout_seconds=300)
    ours["plugins"] = {"multiPoint": {"enabled": [{"name": "GangTopology"}]}}

    file = rendered({"profiles": [ours]})

    assert "GangTopology" not in json.dumps(file)
    verbs, binder = (await kube_scheduler_reads(file))["extenders"]
    assert (verbs["filterVerb"], verbs["httpTimeout"], verbs["nodeCacheCapable"]) == (
        "filter",
        "10s",
        True,
    )
    # The hold, then the commit, then a margin.
    assert (binder["bindVerb"], binder["httpTimeout"]) == ("bind", "11m0s")


def test_default_scheduler_becomes_berth_unless_berth_is_the_only_scheduler():
    config = {"profiles": [{"schedulerName": "default-scheduler", "percentageOfNodesToScore": 7}]}

    def sampling(**options):
        profiles = rendered(config, **options)["profiles"]
        return {each["schedulerName"]: each.get("percentageOfNodesToScore") for each in profiles}

    assert sampling()["berth"] == 7
    assert "default-scheduler" not in sampling()
    single = sampling(single_scheduler=True)
    assert (single["default-scheduler"], single["berth"]) == (7, 2)
    config["profiles"].append({"schedulerName": "berth"})
    with pytest.raises(ConfigError, match="a profile has that name already"):
        sampling()


def test_a_sample_size_for_all_profiles_overrides_that_of_the_built_in_one():
    file = rendered({"percentageOfNodesToScore": 40})

    assert file["percentageOfNodesToScore"] == 40
    assert not any("percentageOfNodesToScore" in each for each in file["profiles"])


async def test_a_retired_profile_with_its_own_queue_sort_still_loads(kube_scheduler_reads):
    points = {"multiPoint": {"disabled": [{"name": "PrioritySort"}]}}
    points |= EXPLICIT_SORT["profiles"][0]["plugins"]
    old = Profile.model_validate({"schedulerName": "old", "plugins": points})
    policy = Policy(SchedulerConfig(), past_profiles=[old])

    read = await kube_scheduler_reads(render(policy, URL, in_use={"old"}))

    assert "old" in [each["schedulerName"] for each in read["profiles"]]
