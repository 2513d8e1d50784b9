"""The import of Kueue's objects from files."""

import json
from pathlib import Path

import pytest
import yaml

from profiles import routing
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import load
from profiles.keys import KUEUE_QUEUE
from profiles.kueue import conversion
from profiles.kueue.inventory import MAX_BYTES, Inventory
from profiles.policy import Policy
from profiles.refusal import Refusal
from profiles.workloads.submission import Submission
from tests.support.commands import berth

SETUP = Path(__file__).with_name("kueue.yaml").read_text()
CONVERTED = yaml.safe_load("""
resource_flavors:
- name: h100
  selector: [{key: generation, operator: in, values: ["1.10"]}]
  node_taints: [{key: reserved, value: "true", effect: NoSchedule}]
  advanced_instance_config: {spec: {tolerations: [{key: nvidia.com/gpu, operator: Exists}]}}
cohorts: [{name: lab, parent: company, weight: 2}, {name: company}]
resource_queues:
- name: vision
  cohort_name: lab
  weight: 500m
  queueing_strategy: strict_fifo
  flavor_fungibility: {when_can_borrow: try_next_flavor}
  preemption:
    within_resource_queue: lower_priority
    reclaim_within_cohort: any
    borrow_within_cohort: lower_priority
  resource_groups:
  - covered_resources: [memory, nvidia.com/gpu]
    flavors:
    - name: h100
      resources:
      - {name: memory, nominal_quota: 64Gi}
      - {name: nvidia.com/gpu, nominal_quota: 8, borrowing_limit: 4, lending_limit: 0}
- name: unqueued
priority_classes: [{name: urgent, value: 900}]
scheduling_rules:
- selector:
  - {key: namespace, operator: in, values: [team-a]}
  - {key: kueue.x-k8s.io/queue-name, operator: in, values: [training]}
  resource_queue: vision
  resume_suspended: true
- selector: [{key: kueue.x-k8s.io/queue-name, operator: does_not_exist}]
  resource_queue: unqueued
""")


def kueue(kind, name, namespace=None, **spec):
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def groups(*covered, flavor="any", **quota):
    resources = [{"name": covered[0], "nominalQuota": 4, **quota}]
    return [{"coveredResources": covered, "flavors": [{"name": flavor, "resources": resources}]}]


def cluster_queue(name="main", **spec):
    usual = {"namespaceSelector": {}, "resourceGroups": groups("cpu")}
    return kueue("ClusterQueue", name, **usual | spec)


def local_queue(name="jobs", namespace="a", clusterQueue="main", **spec):
    return kueue("LocalQueue", name, namespace, clusterQueue=clusterQueue, **spec)


def controller(version="v1beta2", **settings):
    return {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **settings}


def classes(*values):
    return [kueue("WorkloadPriorityClass", f"p{v}") | {"spec": None, "value": v} for v in values]


def from_texts(*texts):
    inventory = Inventory()
    inventory.add_texts((f"{index}.yaml", text) for index, text in enumerate(texts))
    return conversion.convert(inventory)


def imported(*objects):
    """With a flavor, a ClusterQueue and a LocalQueue, unless the objects redefine them."""
    usual = kueue("ResourceFlavor", "any"), cluster_queue(), local_queue()
    by_name = {(each["kind"], str(each.get("metadata"))): each for each in (*usual, *objects)}
    return from_texts("\n---\n".join(map(json.dumps, by_name.values())))


def new_warnings(*objects):
    usual = imported().warnings
    return "\n".join(each for each in imported(*objects).warnings if each not in usual)


def queue_of(config, namespace, label=None):
    pod = {"metadata": {"labels": {KUEUE_QUEUE: label} if label else {}}, "spec": {}}
    try:
        return routing.rule_for(Policy(config), Submission.read(namespace, pod)).queue.name
    except Refusal:
        return None


AS_LIST = {"apiVersion": "v1", "kind": "List", "items": list(yaml.safe_load_all(SETUP))}
FORMS = {
    "v1beta2": SETUP,
    "v1beta1": SETUP.replace("v1beta2", "v1beta1").replace("cohortName", "cohort"),
    "unquoted": SETUP.replace('"', ""),
    "UTF-16 with CRLF": SETUP.replace("\n", "\r\n").encode("utf-16"),
    "a List in JSON": json.dumps(AS_LIST),
    "everything twice": f"{SETUP}---\n{SETUP}",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_configuration(form):
    config, warnings = from_texts(FORMS[form])

    assert config.to_dict() == CONVERTED
    assert [each for each in warnings if each.startswith("0.yaml")] == []


def test_the_defaults_that_the_api_server_fills_in_are_not_warned_of():
    stored = cluster_queue(
        flavorFungibility={"whenCanBorrow": "Borrow", "whenCanPreempt": "TryNextFlavor"},
        preemption={"borrowWithinCohort": {"policy": "Never"}, "reclaimWithinCohort": "Never"},
        queueingStrategy="BestEffortFIFO",
        stopPolicy="None",
        fairSharing={"weight": "1"},
    )

    assert imported(stored | {"status": {"pendingWorkloads": 3}}) == imported()


def test_a_pod_gets_the_queue_that_kueue_would_give_it():
    config, _ = imported(
        cluster_queue("nobody", namespaceSelector=None),
        cluster_queue("unqueued"),
        local_queue("jobs", "b", "unqueued"),
        local_queue("default", "b"),
        local_queue("default", "c", "nobody"),
        local_queue("held", "a", stopPolicy="Hold"),
    )
    wanted = {
        ("a", "jobs"): "main",
        ("b", "jobs"): "unqueued",
        ("b", "default"): "main",
        ("b", None): "main",
        ("a", None): "unqueued-pods",
        ("c", None): None,
        ("c", "jobs"): None,
        ("a", "held"): None,
    }

    assert {pod: queue_of(config, *pod) for pod in wanted} == wanted


def test_unlabelled_pods_are_refused_where_kueue_manages_them():
    config, _ = imported(controller(manageJobsWithoutQueueName=True))

    assert (queue_of(config, "a", "jobs"), queue_of(config, "a")) == ("main", None)


@pytest.mark.parametrize(
    ("wanted", "labels", "queue", "told"),
    [
        ({"team": "x"}, {"team": "x"}, "main", ""),
        ({"team": "x"}, {}, None, "leaves this namespace out"),
        ({"team": "x"}, None, "main", "cannot be evaluated"),
        ({"kubernetes.io/metadata.name": "a"}, None, "main", ""),
        (
            {"kubernetes.io/metadata.name": "b", "team": "x"},
            None,
            None,
            "leaves this namespace out",
        ),
    ],
)
def test_a_namespace_selector_is_evaluated_as_far_as_it_can_be(wanted, labels, queue, told):
    objects = [cluster_queue(namespaceSelector={"matchLabels": wanted})]
    if labels is not None:
        objects.append({"kind": "Namespace", "metadata": {"name": "a", "labels": labels}})

    assert queue_of(imported(*objects).config, "a", "jobs") == queue
    assert told in new_warnings(*objects) if told else not new_warnings(*objects)


@pytest.mark.parametrize(
    ("spec", "state"),
    [
        ({"stopPolicy": "Hold"}, "paused"),
        ({"stopPolicy": "HoldAndDrain"}, "draining"),
        ({"resourceGroups": None, "cohortName": "lab"}, "paused"),
        ({"resourceGroups": groups("credits")}, "paused"),
        ({"resourceGroups": groups("cpu", flavor="gone")}, "paused"),
    ],
)
def test_a_queue_that_admits_nothing_in_kueue_is_not_open(spec, state):
    assert imported(cluster_queue(**spec)).config.resource_queues[0].state == state


def test_a_quota_that_is_left_out_is_zero_and_not_unlimited():
    config, _ = imported(cluster_queue(resourceGroups=groups("cpu", "pods", nominalQuota=None)))

    assert [quota.nominal for quota in Policy(config).quotas.values()] == [0, 0]


def test_work_under_a_priority_threshold_is_not_exposed_to_preemption():
    borrow = {"policy": "LowerPriority", "maxPriorityThreshold": 5}
    queue = cluster_queue(preemption={"reclaimWithinCohort": "Any", "borrowWithinCohort": borrow})

    assert imported(queue).config.resource_queues[0].preemption.borrow_within_cohort == "never"
    assert "maxPriorityThreshold" in new_warnings(queue)


def test_a_flavor_has_only_nodes_with_its_labels_and_its_topologys_levels():
    flavor = kueue("ResourceFlavor", "any", nodeLabels={"workload-type": "gpu"}, topologyName="t")

    config, _ = imported(flavor, kueue("Topology", "t", levels=[{"nodeLabel": "rack"}]))

    made = Policy(config).flavors["any"]
    assert (made.node_selector, made.on_workloads) == ({"workload-type": "gpu"}, ())
    assert made.on_nodes == (("rack", "Exists", ()),)


@pytest.mark.parametrize(
    ("given", "values", "default"),
    [
        ((1000, 0, 7), [1000, 0, 7], None),
        ((10_000, 5, 2**31 - 1), [200, 100, 300], None),
        ((-5, 50, 0, -(2**31)), [100, 300, 200, 0], 200),
        (range(1, 2001), [n // 2 for n in range(1, 2001)], None),
    ],
)
def test_priorities_keep_their_order_and_that_of_work_with_no_class(given, values, default):
    config, warnings = imported(*classes(*given))

    assert [each.value for each in config.priority_classes] == values
    assert {r.priority_policy and r.priority_policy.default for r in config.scheduling_rules} == {
        default
    }
    assert any("renumbered" in each for each in warnings) == (list(given) != values)


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        (controller(fairSharing={}), (0, True)),
        (controller("v1beta1", fairSharing={"enable": True}), (0, True)),
        (controller("v1beta1", fairSharing={}), None),
        (controller(admissionFairSharing={"usageHalfLifeTime": "1h0m0s"}), (3600, False)),
        (controller(), None),
    ],
)
def test_fair_sharing_comes_from_the_controllers_settings_or_their_config_map(settings, wanted):
    data = {"controller_manager_config.yaml": yaml.safe_dump(settings)}

    for form in (settings, {"apiVersion": "v1", "kind": "ConfigMap", "data": data}):
        assert Policy(imported(form).config).fair_sharing == wanted


@pytest.mark.parametrize(
    ("given", "told"),
    [
        (cluster_queue(preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"}), "Newer"),
        (cluster_queue(flavorFungibility={"whenCanPreempt": "Preempt"}), "whenCanPreempt"),
        (cluster_queue(flavorFungibility={"preference": "PreemptionOverBorrowing"}), "preference"),
        (cluster_queue(admissionChecks=["a"]), "spec.admissionChecks"),
        (cluster_queue(admissionChecksStrategy={"admissionChecks": [{}]}), "ChecksStrategy"),
        (cluster_queue(concurrentAdmissionPolicy={}), "concurrentAdmissionPolicy"),
        (
            cluster_queue(admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
            "Scope",
        ),
        (cluster_queue(namespaceSelector=None), "no namespaceSelector, so admits nobody"),
        (cluster_queue(resourceGroups=groups("cpu", borrowingLimit=1)), "need a cohort"),
        (cluster_queue(resourceGroups=groups("cpu", lendLimit=1)), "Did you mean 'lendingLimit'"),
        (cluster_queue("gpus", resourceGroups=groups("amd.com/gpu")), "cover 'amd.com/gpu', which"),
        (local_queue(fairSharing={"weight": 2}), "LocalQueue 'a/jobs': spec.fairSharing.weight"),
        (local_queue(clusterQueue="gone"), "ClusterQueue 'gone' was not given"),
        (local_queue(namespace=None), "has no namespace"),
        (kueue("ResourceFlavor", "any", topologyName="gone"), "topologyName"),
        (classes(7)[0] | {"metadata": {"name": "default"}}, "set priority_policy.default to 7"),
        (kueue("AdmissionCheck", "a"), "AdmissionCheck: 'a' is not carried over"),
        (kueue("Clusterqueue", "a"), "Did you mean 'ClusterQueue'?"),
        ({"apiVersion": "batch/v1", "kind": "Job"}, "passed over: 'Job'"),
        (controller(waitForPodsReady={"timeout": "5m"}), "waitForPodsReady"),
        (controller(fairSharing={"preemptionStrategies": ["LessThanInitialShare"]}), "Strategies"),
        (controller(resources={"transformations": [{}]}), "resources.transformations"),
        (controller(resources={"excludeResourcePrefixes": ["cpu"]}), "does not charge 'cpu'"),
        (controller(featureGates={"PartialAdmission": False}), "'PartialAdmission'"),
        (controller(newSetting=1), "newSetting: unknown field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_carried_over_is_named(given, told):
    assert told in new_warnings(given)


@pytest.mark.parametrize(
    ("texts", "told"),
    [
        ([SETUP, ""], "1.yaml: there is no object in it"),
        (["apiVersion: v1\nkind: List\nitems: []"], "found none of Kueue's objects"),
        (["resource_queues: []"], "0.yaml:1: expected a Kubernetes object"),
        ([SETUP.replace("v1beta2", "v2")], "apiVersion: must be kueue.x-k8s.io/v1beta2 or"),
        (
            [SETUP.replace("StrictFIFO", "StrictFifo")],
            "0.yaml:29: ClusterQueue 'vision': spec.queueingStrategy: 'StrictFifo' is not allowed",
        ),
        ([SETUP.replace("64Gi", "64GB")], "0.yaml:41: ClusterQueue 'vision': spec.resourceGroups"),
        ([SETUP, SETUP.replace("900", "9")], "with other settings, at 0.yaml:52. Keep one."),
        ([SETUP.replace("company", "lab")], "0.yaml:13: Cohort 'lab': once converted, parent: the"),
        (
            [json.dumps(cluster_queue()), json.dumps(controller(manageJobsWithoutQueueName=True))],
            "with no rules Berth would admit everything",
        ),
        ([b"#" * (MAX_BYTES + 1)], "larger than the limit of 8388608 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_place(texts, told):
    with pytest.raises(ConfigError) as caught:
        from_texts(*texts)

    assert told in str(caught.value)


@pytest.mark.parametrize("form", ["yaml", "json"])
async def test_the_command_prints_a_configuration_and_warns_apart(tmp_path, form):
    first, rest = SETUP.split("---\n", 1)
    (tmp_path / "flavor.yml").write_text(first)

    ran = await berth(
        "config", "import", "-f", tmp_path, "-f", "-", "-o", form, stdin=rest.encode()
    )

    assert load([("out", ran.out)]).config.to_dict() == CONVERTED
    assert "warning: Kueue admits no work that requests a resource outside" in ran.err
