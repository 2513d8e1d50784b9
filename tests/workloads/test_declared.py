"""The kinds that the configuration declares under `workload_kinds`."""

import pytest

from profiles import keys
from profiles.config import workload_kinds
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.config.warnings import warnings_for
from profiles.policy import Policy
from profiles.refusal import Refusal
from profiles.workloads.kinds import ALL
from tests.support import build
from tests.workloads.manifests import gang_of, gangs_of, pods_of, with_live

NAMED = {"group": "example.com", "kind": "Training"}
TEMPLATE = build.template(build.pod("x"))
TRAINING = {
    "apiVersion": "example.com/v1",
    "kind": "Training",
    "metadata": {"name": "t", "annotations": {keys.GANG_SIZE: "all"}},
    "spec": {
        "head": TEMPLATE,
        "workers": 3,
        "roles": {"a": {"replicas": 2, "template": TEMPLATE}, "b": {"template": TEMPLATE}},
        "groups": [{"size": 4}, {"size": 5}],
    },
}


def config_of(*entries):
    return SchedulerConfig.from_dict({"workload_kinds": list(entries)})


def kinds_of(*pod_sets, **more):
    return Policy(config_of(NAMED | {"pod_sets": list(pod_sets), **more})).kinds


WORKERS = {"count_path": "spec.workers", "template_path": "spec.head"}


def test_the_kinds_that_berth_reads_are_listed_with_the_declared_ones():
    with pytest.raises(Refusal, match=r"Use Pod, .*, Training of example\.com, or have it"):
        pods_of(TRAINING | {"apiVersion": "other.example.com/v1"}, kinds_of(WORKERS))


@pytest.mark.parametrize(
    ("pod_sets", "size"),
    [
        ([WORKERS], 3),
        ([{"countPath": ".spec.workers", "templatePath": "spec.head"}], 3),
        ([WORKERS, {"template_path": "spec.head"}], 4),
        ([WORKERS, {"template_path": "spec.absent"}], 3),
        ([WORKERS | {"count_path": "spec.absent", "count": 2}], 2),
        ([{"count_path": "spec.roles.*.replicas", "template_path": "spec.roles.*.template"}], 3),
        ([WORKERS | {"count_path": "spec.groups[*].size"}], 9),
    ],
)
def test_the_size_is_the_sum_over_the_paths(pod_sets, size):
    found = gangs_of(TRAINING, kinds_of(*pod_sets))

    assert [(gang.name, gang.size) for gang in found] == [("t", size)] * size


def test_it_has_its_suspend_field_and_its_type():
    kinds = kinds_of(WORKERS, suspend_path="spec.run.paused", workload_type="service")
    paused = TRAINING | {"spec": TRAINING["spec"] | {"run": {"paused": True}}}

    first = pods_of(paused, kinds)[0]

    assert (first.suspendable.owner_spec.is_suspended, first.workload_type) == (True, "service")
    assert pods_of(TRAINING, kinds_of(WORKERS))[0].suspendable is None


@pytest.mark.parametrize(
    ("spec", "told"),
    [({"groups": [{"size": "4"}]}, "size must be a whole number"), ({}, "has nothing at")],
)
def test_an_object_that_does_not_fit_its_paths_is_refused(spec, told):
    first = pods_of(TRAINING, kinds_of(WORKERS | {"count_path": "spec.groups.*.size"}))[0]

    with pytest.raises(Refusal, match=told):
        gang_of(with_live(first, "Training", {"spec": spec}))


def test_a_check_needs_the_templates():
    with pytest.raises(Refusal, match="template_path"):
        pods_of(TRAINING, kinds_of({"count_path": "spec.workers"}))


@pytest.mark.parametrize(
    ("entries", "told"),
    [
        ([NAMED | {"group": "example.com/v1"}], "API group with no version"),
        ([NAMED | {"kind": "trainings"}], "a kind as in a manifest"),
        ([{"kind": "Training"}], "group: required"),
        ([NAMED, NAMED], "'Training.example.com' is given twice"),
        ([NAMED | {"suspend_path": "suspend"}], "is not a path"),
        ([NAMED | {"suspend_path": "spec.*.suspend"}], "not one field under spec"),
        ([NAMED | {"pod_sets": [WORKERS | {"template_path": "spec.*"}]}], "as many"),
        ([NAMED | {"pod_set": []}], "pod_sets"),
    ],
)
def test_a_wrong_entry_is_refused_with_the_fix(entries, told):
    with pytest.raises(ConfigError, match=told):
        config_of(*entries)


def test_a_built_in_kind_keeps_its_adapter():
    config = config_of({"group": "ray.io", "kind": "RayJob", "suspend_path": "spec.other"})

    assert Policy(config).kinds.of("ray.io/v1", "RayJob").suspend_field == ("spec", "suspend")
    assert warnings_for(config) == [
        "workload_kinds: RayJob of ray.io is built in, so its entry has no effect"
    ]


def test_the_warning_knows_every_built_in_custom_resource():
    known = {(group, name) for group, names in workload_kinds.BUILT_IN.items() for name in names}

    assert known == {(kind.group, kind.name) for kind in ALL if "." in kind.group}
