"""Slips in a configuration or a checked manifest, which are found with no cluster."""

import pytest
import yaml

from berth.cli.checked_files import workloads_in
from berth.config import split_groups
from profiles.config.documents import Sections
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from profiles.policy import Policy
from tests.config.test_guarantees import holder, node

JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 2
  template:
    metadata: {labels: {replicas: "2"}}
    spec:
      nodeSelector: {size: large}
      containers: [{name: main, image: x, resources: {limits: {cpu: "1"}}}]
"""
CONFIG_MAP = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: scheduler}
data:
  notes: The other file is a KubeSchedulerConfiguration.
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    profiles: [{schedulerName: packing}]
    profils: []
"""


def split_warnings(groups, pools="ab"):
    flavors = [
        {"name": name, "selector": [{"key": "pool", "operator": "in", "values": list(name)}]}
        for name in ("a", "b", "ab")
    ]
    queues = [{"name": "q", "resource_groups": groups}]
    config = SchedulerConfig.from_dict({"resource_flavors": flavors, "resource_queues": queues})
    return list(split_groups.warnings(Policy(config), list(map(node, pools))))


def group(*quota):
    return holder("", *quota)["resource_groups"][0]


def test_groups_that_share_no_node_are_shown_as_one_that_can_be_pasted():
    apart = [group("a", 16), group("b", 64, "cpu")]
    [warning] = split_warnings(apart)

    assert "for gpu (on 'a') and for cpu (on 'b') share no node" in warning
    meant = yaml.safe_load(warning.partition("one group: ")[2])
    assert [
        (flavor["name"], {each["name"]: each["nominal_quota"] for each in flavor["resources"]})
        for flavor in meant["flavors"]
    ] == [("b", {"gpu": 0, "cpu": 64}), ("a", {"gpu": 16})]
    assert split_warnings([meant]) == []
    assert split_warnings(apart, pools="a") == []
    assert split_warnings([group("a", 16), group("ab", 64, "cpu")]) == []


def test_a_scheduler_file_in_a_config_map_is_read_with_the_outer_lines():
    sections = Sections()
    sections.add_texts([("map.yaml", CONFIG_MAP)])

    assert sections.raw == {"profiles": [{"schedulerName": "packing"}]}
    assert [(p.source, p.line, p.path) for p in sections.problems] == [
        ("map.yaml", 10, ("profils",))
    ]


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("name: train", "labels: {}", ":3: metadata.name: Required value"),
        ("name: train", "name: My_Job", ":4: metadata.name: Invalid value: 'My_Job': a lowercase"),
        ("name: train", f"name: {'a' * 64}", ":4: metadata.name: .* no more than 63"),
        ("kind: Job", "kind: JOB", ":2: kind: no matches for kind 'JOB' in version 'batch/v1'"),
        ("parallelism: 2", 'parallelism: "2"', ":6: spec.parallelism: .* without quotes"),
        ('replicas: "2"', "version: 1.10", r':8: .*labels.version: .* quotes, as "1\.10"'),
        ("name: train", "name: train\n  annotations: {a: 4}", ":5: metadata.annotations.a: .* 4:"),
        ("name: train", "name: 2024", ":4: metadata.name: .* must be a string"),
        ("size: large", "spot: yes", ":10: .*nodeSelector.spot: .* must be a string"),
        ("image: x", "env: [{name: A, value: 1}]", r":11: .*env\[0\].value: .* must be a string"),
        ("image: x", "args: [--rate, 1e-3]", r":11: .*args\[1\]: .* must be a string"),
    ],
)
def test_what_the_api_server_would_refuse_is_told_with_its_line(tmp_path, old, new, told):
    (file := tmp_path / "job.yaml").write_text(JOB.replace(old, new))
    with pytest.raises(ConfigError, match=f"job.yaml{told}"):
        workloads_in([str(file)])


def test_generated_names_and_the_names_of_other_objects_pass(tmp_path):
    role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: 'a:B'}}"
    text = JOB.replace("name: train", "generateName: train-")
    (file := tmp_path / "job.yaml").write_text(f"{text}---\n{role}")
    assert workloads_in([str(file)])[0]["kind"] == "Job"


def test_a_custom_resources_metadata_is_checked_and_its_own_fields_are_not(tmp_path):
    head = "apiVersion: example.com/v1\nkind: Training\n"
    own = "spec: {labels: {cat: 1}, args: [1], env: [{value: 1}], rule: {value: 2}}\n"
    (file := tmp_path / "own.yaml").write_text(
        f"{head}{own}metadata: {{name: a, labels: {{<<: {{n: 1}}, n: '1'}}}}"
    )
    assert workloads_in([str(file)])[0]["kind"] == "Training"

    file.write_text(f"{head}{own}metadata: {{name: A, labels: {{n: 1}}}}")
    with pytest.raises(ConfigError, match=r"metadata.name: .* RFC 1123.*\n.*metadata.labels.n: "):
        workloads_in([str(file)])
