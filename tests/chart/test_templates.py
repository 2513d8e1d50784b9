"""What the chart renders, with no cluster."""

import base64
import re
import sys

import pytest
import yaml

from berth import paths
from berth.manifests import crds, policies, webhooks
from berth.server import options
from profiles import keys
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from profiles.workloads import kinds
from tests.support.build import one_queue
from tests.support.commands import run
from tests.support.installation import CHART, CHECKOUT, helm

EVERYTHING = {
    "config": one_queue(gpu=8),
    "certificates": {"certManager": {"enabled": True}},
    "networkPolicy": {"enabled": True, "controlPlane": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "rbac": {"extraOwners": [{"apiGroups": ["example.com"], "resources": ["trainings"]}]},
}


@pytest.fixture
def template(tmp_path):
    async def run_helm(values, *flags):
        return await helm("template", "berth", CHART, *flags, values=values, home=tmp_path)

    return run_helm


@pytest.fixture
def render(template):
    async def by_kind_and_name(values, *flags):
        ran = await template(values, "--namespace", keys.OWN_NAMESPACE, *flags)
        assert ran.status == 0, ran.err
        objects = filter(None, yaml.safe_load_all(ran.out))
        return {(each["kind"], each["metadata"]["name"]): each for each in objects}

    return by_kind_and_name


def container(objects, name):
    [only] = objects["Deployment", name]["spec"]["template"]["spec"]["containers"]
    return only


async def test_it_renders_the_same_each_time_with_no_hook_and_nothing_that_berth_writes(template):
    first, second = await template(EVERYTHING), await template(EVERYTHING, "--is-upgrade")

    assert first == second
    assert first.status == 0
    for absent in ("helm.sh/hook", "caBundle", "config-digest", "kind: Secret", "name: asks"):
        assert absent not in first.out
    rendered = {each["kind"] for each in yaml.safe_load_all(first.out) if each}
    assert rendered.isdisjoint({keys.CONFIG_KIND, "Job", "Lease", "PriorityClass"})
    sources = "".join(path.read_text() for path in (CHART / "templates").iterdir())
    assert not re.search(
        r"\b(lookup|rand\w+|gen[A-Z]\w+|now|uuidv4) ", sources.replace("-lookup", "")
    )


async def test_the_charts_files_are_up_to_date(tmp_path):
    await run(sys.executable, "-m", "berth.manifests", tmp_path)

    for name in ("crd.yaml", "policies.yaml", "webhooks.yaml"):
        assert (CHART / "files" / name).read_text() == (tmp_path / name).read_text(), "make chart"


async def test_the_chart_creates_what_a_standalone_server_does(render):
    objects = await render({})

    service = {"namespace": keys.OWN_NAMESPACE, "name": paths.SERVER, "port": 443}
    registrations = webhooks.installed(lambda path: {"service": service | {"path": path}})
    del objects["CustomResourceDefinition", "schedulerconfigurations.berth.dev"]["metadata"][
        "annotations"
    ]
    groups = ("admissionregistration.k8s.io/v1", "apiextensions.k8s.io/v1")
    assert {key: each for key, each in objects.items() if each["apiVersion"] in groups} == {
        (each["kind"], each["metadata"]["name"]): each
        for each in (crds.CONFIGURATION, *registrations, *policies.OBJECTS)
    }


def test_berth_writes_no_field_of_the_registration_that_the_chart_has():
    def fields(hooks):
        return {
            (hook["name"], key, part["name"] if isinstance(part, dict) else part)
            for hook in hooks
            for key, value in hook.items()
            for part in (value if key in ("clientConfig", "matchConditions") else [None])
            if key != "name"
        }

    installed = webhooks.installed(lambda path: {"service": {}})
    written = webhooks.written_by_berth(Policy(SchedulerConfig()), base64.b64encode(b"ca"), "")

    for each in installed:
        assert fields(each["webhooks"]).isdisjoint(fields(written))
        assert each["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}


@pytest.mark.parametrize("version", ["1.34.3", "v1.34.3-eks-4096722", "v1.34.3-gke.1200+build"])
async def test_the_scheduler_is_the_stock_image_at_the_clusters_version(render, version):
    objects = await render({}, "--kube-version", version)

    assert container(objects, paths.SCHEDULER)["image"] == "registry.k8s.io/kube-scheduler:v1.34.3"


async def test_a_version_of_two_parts_gives_the_scheduler_a_real_tag(render):
    objects = await render({}, "--kube-version", "1.33")

    assert container(objects, paths.SCHEDULER)["image"].endswith("kube-scheduler:v1.33.0")


@pytest.mark.parametrize(
    ("cloud", "open_ports"), [("aks", {9443, 8080}), ("eks", {9443, 8443}), ("gke", {10250, 443})]
)
async def test_each_clouds_values_keep_to_the_ports_of_its_firewall(render, cloud, open_ports):
    objects = await render({}, "--values", CHART / f"values-{cloud}.yaml")

    server = container(objects, paths.SERVER)
    ports = {each["name"]: each["containerPort"] for each in server["ports"]}
    assert {ports["webhook"], ports["http"]} == open_ports
    assert {f"--{name}-port={port}" for name, port in ports.items()} <= set(server["args"])
    pod = objects["Deployment", paths.SERVER]["spec"]["template"]["spec"]
    assert ("sysctls" in pod["securityContext"]) == (min(open_ports) < 1024)


async def test_the_host_network_is_for_the_server_alone_and_needs_ports_of_its_own(
    render, template
):
    objects = await render({"server": {"hostNetwork": True}})
    clashing = await template({"server": {"hostNetwork": True, "ports": {"webhook": 10250}}})
    twice = await template({"server": {"ports": {"webhook": 8080}}})

    pods = (
        objects["Deployment", n]["spec"]["template"]["spec"] for n in ("berth", paths.SCHEDULER)
    )
    assert [pod.get("hostNetwork") for pod in pods] == [True, None]
    assert "not the kubelet's 10250" in clashing.err
    assert "one port twice" in twice.err


async def test_by_default_there_are_two_guarded_replicas_and_the_http_port_is_closed(render):
    objects = await render({})

    for name in (paths.SERVER, paths.SCHEDULER):
        deployment, budget = objects["Deployment", name], objects["PodDisruptionBudget", name]
        assert deployment["spec"]["replicas"] == 2
        assert budget["spec"]["selector"] == deployment["spec"]["selector"]
        assert container(objects, name).keys() > {"readinessProbe", "livenessProbe", "resources"}
    assert [port["name"] for port in objects["Service", "berth"]["spec"]["ports"]] == [
        "webhook",
        "extender",
    ]
    assert set(container(objects, paths.SERVER)["args"]) > {
        "--expose=health",
        f"--lease-seconds={options.LEASE_SECONDS}",
        f"--drain-seconds={options.DRAIN_SECONDS}",
    }
    assert {kind for kind, _ in objects}.isdisjoint({"NetworkPolicy", "ServiceMonitor", "Issuer"})


async def test_the_optional_parts_fit_the_rest(render):
    objects = await render(EVERYTHING)

    arguments, service = container(objects, paths.SERVER)["args"], objects["Service", "berth"]
    monitor, certificate = (
        objects["ServiceMonitor", "berth"],
        objects["Certificate", "berth-webhook"],
    )
    [endpoint] = monitor["spec"]["endpoints"]
    assert "--expose=metrics" in arguments
    assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert f"--webhook-secret={certificate['spec']['secretName']}" in arguments
    assert certificate["spec"]["dnsNames"] == [paths.SERVER_HOST]
    assert ("Issuer", certificate["spec"]["issuerRef"]["name"]) in objects
    assert all("from" in rule for rule in objects["NetworkPolicy", "berth"]["spec"]["ingress"])
    owners = {"apiGroups": ["example.com"], "resources": ["trainings"], "verbs": ["get"]}
    assert owners in objects["ClusterRole", "berth"]["rules"]


async def test_the_server_may_follow_every_kind_that_it_knows_and_patch_only_to_suspend(render):
    rules = (await render({}))["ClusterRole", "berth"]["rules"]

    for kind in kinds.ALL:
        own = (r for r in rules if kind.group in r["apiGroups"] and kind.plural in r["resources"])
        # Volcano's PodGroup has no status of its own to patch.
        patches = bool(kind.suspend_field) or kind.group == "scheduling.volcano.sh"
        needed = {"get", "list", "watch", *["patch"] * patches}
        assert {verb for rule in own for verb in rule["verbs"]} == needed, kind.name


async def test_no_role_has_a_wildcard_or_reads_a_secret_that_is_not_berths(render):
    objects = await render(EVERYTHING)

    for (kind, _), role in objects.items():
        for rule in role.get("rules", ()):
            assert "*" not in [*rule["apiGroups"], *rule["resources"], *rule["verbs"]]
            # Berth prunes its accounts. Below, that right is kept to a Role, so to one namespace.
            assert "delete" not in rule["verbs"] or rule["resources"] in (["pods"], ["configmaps"])
            if {"secrets", "configmaps", "pods/proxy"} & set(rule["resources"]):
                assert kind == "Role"
            if "secrets" in rule["resources"]:
                assert rule["verbs"] == ["create"] or rule["resourceNames"]


@pytest.mark.parametrize(
    ("values", "told"),
    [
        ({"mode": "third-scheduler"}, "mode"),
        ({"replicas": 3}, "replicas"),
        ({"server": {"replicas": 0}}, "replicas"),
        ({"singleScheduler": {"extenderURL": "http://berth"}}, "extenderURL"),
        ({"certificates": {"certManager": {"enabled": True}, "existingSecret": "s"}}, "Keep one"),
        ({"certificates": {"existingSecret": paths.KEYRING}}, "Choose another name"),
    ],
)
async def test_a_wrong_value_is_refused_by_name(template, values, told):
    ran = await template(values)

    assert ran.status == 1
    assert told in ran.err


async def test_the_image_runs_as_the_charts_user_and_its_context_has_the_whole_package(render):
    objects = await render({})
    dockerfile = (CHECKOUT / "Dockerfile").read_text()

    user = objects["Deployment", "berth"]["spec"]["template"]["spec"]["securityContext"]
    assert f"\nUSER {user['runAsUser']}:{user['runAsGroup']}\n" in dockerfile
    project = (CHECKOUT / "pyproject.toml").read_text()
    packages = re.search(r"^packages = (.*)", project, re.MULTILINE)[1]
    kept = (CHECKOUT / ".dockerignore").read_text().split()
    assert {f"!{name}" for name in yaml.safe_load(packages)} < set(kept)
    version = re.search(r'^version = "(.*)"', project, re.MULTILINE)[1]
    assert container(objects, "berth")["image"].endswith(f":{version}")
