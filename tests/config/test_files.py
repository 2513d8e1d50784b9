"""Files as people save them."""

import json
import textwrap

import jsonschema
import pytest
import yaml

from profiles.config import schema, yaml_tree
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig, load

CLEAN = """\
resource_flavors:
- name: pool-é
  selector:
  - {key: generation, operator: in, values: ["1.10", "010", "true", "no", "2024-01-01"]}
  - {key: tier, operator: not_in, values: ["7"]}
resource_queues:
- name: "2024"
  resource_groups:
  - covered_resources: [cpu]
    flavors: [{name: pool-é, resources: [{name: cpu, nominal_quota: 10}]}]
scheduling_rules:
- resource_queue: "2024"
  priority_policy: {max: 49, on_violation: force_update}
"""
PROFILES = """\
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 40
profiles:
- schedulerName: Packed
  pluginConfig:
  - name: NodeResourcesFit
    args: {scoringStrategy: {type: MostAllocated}}
"""


def read(*texts):
    return load((f"{index}.yaml", text) for index, text in enumerate(texts)).config


def problems(*texts):
    with pytest.raises(ConfigError) as caught:
        read(*texts)
    return str(caught.value).splitlines()


def nested(head, text, spaces=2):
    return head + textwrap.indent(text, " " * spaces)


def resource(spec, version="berth.dev/v1alpha1", name="berth"):
    head = (
        f"apiVersion: {version}\nkind: SchedulerConfiguration\nmetadata: {{name: {name}}}\nspec:\n"
    )
    return nested(head, spec)


def aks(raw_config):
    return resource(nested("rawConfig: |\n", raw_config), "aks.azure.com/v1alpha1", "upstream")


FROM_KUBECTL = resource(CLEAN).replace("{name: berth}", "{name: berth, uid: x, generation: 3}")
FROM_KUBECTL += "status: {phase: Succeeded}\n"
CAMEL = CLEAN
for snake in ("e_f", "e_q", "e_g", "d_r", "l_q", "g_r", "y_p", "n_v"):
    CAMEL = CAMEL.replace(snake, snake[0] + snake[2].upper())

SAME = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": b"\xfe\xff" + CLEAN.encode("utf-16-be"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-le"),
    "unquoted": CLEAN.replace('"', ""),
    "Kubernetes' operators": CLEAN.replace(": in,", ": In,").replace("not_in", "NotIn"),
    "camelCase": CAMEL,
    "JSON": json.dumps(yaml.safe_load(CLEAN)),
    "JSON with tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    "anchors": CLEAN.replace('name: "2024"', "name: &q 2024").replace('queue: "2024"', "queue: *q"),
    "merge keys": CLEAN.replace("{max: 49,", "{<<: [{max: 49}, {max: 1}],"),
    "documents": "---\n" + CLEAN.replace("resource_queues", "---\n---\nresource_queues") + "...\n",
    "empty keys": CLEAN + "profiles:\n",
    "custom resource": resource(CAMEL),
    "kubectl get": FROM_KUBECTL,
    "kubectl get, a list": "apiVersion: v1\nkind: List\nitems:\n-\n" + nested("", FROM_KUBECTL),
    "config get": nested("version: 3\nis_active: true\ncreated_at: 2026-01-01\nconfig:\n", CLEAN),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_reads_as_the_clean_file(form):
    assert read(SAME[form]).to_dict() == yaml.safe_load(CLEAN)


def test_json_escapes_beyond_the_basic_plane_are_read():
    config = {"resource_queues": [{"name": "team-\N{ROCKET} \\ud83d\\ude80"}]}

    assert read(json.dumps(config)).to_dict() == config


def test_profiles_read_the_same_bare_as_raw_config_and_as_spec_profiles():
    structured = PROFILES.split("\n", 2)[2]

    forms = [PROFILES, aks(PROFILES), resource(structured), aks(PROFILES).replace("\n", "\r\n")]

    assert [read(form).to_dict() for form in forms] == [yaml.safe_load(structured)] * 4


@pytest.mark.parametrize("text", ["{}", resource("")])
def test_an_empty_mapping_is_an_empty_configuration(text):
    assert read(text) == SchedulerConfig()


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "\ufeff\r\n", "null"])
@pytest.mark.parametrize("others", [(), ("{}",)], ids=["alone", "beside another"])
def test_a_file_with_no_document_is_refused(text, others):
    with pytest.raises(ConfigError, match=r"0\.yaml: there is no configuration in it.*write \{\}"):
        read(text, *others)


def test_all_errors_come_at_once_with_file_line_path_and_advice():
    text = """\
resource_flavors:
- name: spot
  selctor: []
resource_queues:
- name: research
  name: research
  resource_groups:
  - covered_resources: [gpus]
    flavors: [{name: sopt}]
scheduling_rules:
- resource_queue: reserch
  priority_policy: {min: 50, max: 49}
"""
    group = "resource_queues[0].resource_groups[0]"
    assert problems(text) == [
        "0.yaml:3: resource_flavors[0].selctor: unknown key. Did you mean 'selector'?",
        "0.yaml:6: resource_queues[0].name: 'name' is already given on line 5. Keep one.",
        f"0.yaml:8: {group}.covered_resources[0]: 'gpus' is not a resource. Did you mean 'gpu'? "
        "Full names such as nvidia.com/gpu work too.",
        f"0.yaml:9: {group}.flavors[0].name: there is no flavor 'sopt'. Did you mean 'spot'?",
        "0.yaml:11: scheduling_rules[0].resource_queue: there is no queue 'reserch'. "
        "Did you mean 'research'?",
        "0.yaml:12: scheduling_rules[0].priority_policy.max: min 50 is above max 49. "
        "Change one of them.",
    ]


def test_an_error_inside_raw_config_has_its_line_in_the_outer_file():
    text = aks(PROFILES.replace("MostAllocated", "MostAlocated"))

    [problem] = problems(text)

    assert "MostAlocated" in text.splitlines()[12]
    assert problem.startswith("0.yaml:13: profiles[0].pluginConfig[0].args.scoringStrategy.type:")
    assert problem.endswith("Did you mean 'MostAllocated'?")


def test_a_file_that_cannot_be_read_does_not_hide_the_next_ones_errors():
    assert [line[:8] for line in problems("a: [", "profiles: 3")] == ["0.yaml:2", "1.yaml:1"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 35))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (b"#" * (yaml_tree.MAX_BYTES + 1), "larger than the limit of 1048576 bytes"),
        ("[" * 41 + "]" * 41 + "\n", "expected a mapping"),
        ("[" * 42 + "]" * 42, "nested deeper than the limit of 40 levels"),
        ("- " * 400_000, "nested deeper than the limit of 40 levels"),
        ("[" * 500_000, "nest"),
        (BOMB, "over the limit of 100000 values"),
        (f"a: &a {'x' * 500_000}\nb: [{'*a,' * 50_000}]", "characters, aliases expanded"),
        ("a: &a [*a]", "no anchor &a ends before this alias"),
        ("resource_queues:\n\t- name: a", "0.yaml:2: not valid YAML"),
        ("resource_queues:\n\t- name: a", "indent with spaces"),
        ("a: 1\nb:\xa02\nc: 3", "Line 2 has a no-break space"),
        ("name: {{ team }}", "Is a template left unfilled?"),
        ("name: é".encode("latin-1"), "Save it as UTF-8"),
        (b"a: \x01", "not valid YAML"),
        ("- name: a", "expected a mapping"),
        ("apiVersion: v1\nkind: Pod", "cannot read kind 'Pod'"),
        ("apiVersion: v1\nkind: [x]", "cannot read kind"),
        (resource("", name="other"), "its name is berth"),
        (resource("", version="berth.dev/v9"), "must be berth.dev/v1alpha1"),
        (resource("") + CLEAN, "belongs inside spec"),
        (resource("rawConfig: {a: b}"), "Put | after the key"),
        (CLEAN + "  resourceQueue: other", "already given as resource_queue"),
        (CLEAN.replace("10}", ".inf}"), "is not a quantity"),
        (CLEAN.replace("10}", "1:30}"), "'1:30' is not a quantity"),
        (CLEAN.replace("10}", "1e999}"), "too large"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_file_that_is_wrong_or_over_a_limit_is_refused_with_the_cause(text, told):
    assert told in "\n".join(problems(text))


def test_what_is_berths_to_set_is_left_out_with_a_warning():
    config, warnings = load([("a.yaml", PROFILES + "leaderElection: {leaderElect: true}")])

    assert config == read(PROFILES)
    assert warnings == ["a.yaml:9: leaderElection: is Berth's to set; left out"]


def test_from_yaml_from_dict_and_to_dict_agree(tmp_path):
    (tmp_path / "a.yaml").write_text(CLEAN, encoding="utf-16")
    (tmp_path / "b.yaml").write_text(PROFILES)

    config = SchedulerConfig.from_yaml(tmp_path / "a.yaml", str(tmp_path / "b.yaml"))

    assert SchedulerConfig.from_dict(config.to_dict()) == config == read(CLEAN, PROFILES)
    with pytest.raises(ConfigError, match=r"missing\.yaml: No such file"):
        SchedulerConfig.from_yaml(tmp_path / "missing.yaml")


def test_the_schema_takes_each_form_and_catches_a_misspelt_key():
    jsonschema.Draft202012Validator.check_schema(schema.of_files())
    validator = jsonschema.Draft202012Validator(schema.of_files())

    for text in (CLEAN, CAMEL, resource(CAMEL), SAME["config get"], PROFILES, aks(PROFILES)):
        validator.validate(yaml.safe_load(text))
    for text in (CLEAN.replace("selector", "selctor"), PROFILES.replace("Most", "Mots")):
        assert not validator.is_valid(yaml.safe_load(text))
