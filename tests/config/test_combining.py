"""Teams' own files and folders, combined into one configuration."""

import json

import pytest
import yaml

from profiles.config import scheduler_config
from profiles.config.problems import ConfigError
from profiles.config.scheduler_config import SchedulerConfig
from tests.config.test_files import CLEAN, PROFILES, aks, problems, read, resource
from tests.support.commands import berth

OTHER_PROFILES = PROFILES.replace("Packed", "Other").replace("percentageOfNodesToScore: 40\n", "")


def team(name):
    return f"resource_queues:\n- name: {name}\nscheduling_rules:\n- resource_queue: {name}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def queues_in(*paths):
    return [queue.name for queue in SchedulerConfig.from_yaml(*paths).resource_queues]


def test_lists_join_in_order_whatever_their_form():
    config = read(team("b") + "---\n" + team("a"), resource("resourceQueues: [{name: c}]"), CLEAN)

    assert [queue.name for queue in config.resource_queues] == ["b", "a", "c", "2024"]
    assert [rule.resource_queue for rule in config.scheduling_rules] == ["b", "a", "2024"]


def test_two_aks_files_combine():
    config = read(aks(PROFILES), aks(OTHER_PROFILES))

    assert [profile.scheduler_name for profile in config.profiles] == ["Packed", "Other"]
    assert config.percentage_of_nodes_to_score == 40


@pytest.mark.parametrize(
    ("texts", "told"),
    [
        (
            [team("a"), "resource_queues: []", resource("resourceQueues:\n- name: b\n- name: a")],
            "2.yaml:7: spec.resourceQueues[1].name: 'a' is already given at "
            "0.yaml:2: resource_queues[0]. Rename or remove one.",
        ),
        (
            [aks(OTHER_PROFILES), OTHER_PROFILES],
            "1.yaml:4: profiles[0].schedulerName: 'Other' is already given at "
            "0.yaml:9: profiles[0]. Rename or remove one.",
        ),
        (
            ["profiles: [{}]", "profiles: [{}]"],
            "1.yaml:1: profiles[0].schedulerName: 'default-scheduler' is already given at "
            "0.yaml:1: profiles[0]. Rename or remove one.",
        ),
        (
            ["default_profile: berth", "\ndefaultProfile: berth"],
            "1.yaml:2: defaultProfile: this setting is already given at "
            "0.yaml:1: default_profile. Keep one.",
        ),
        (
            ["cohorts: []", "resource_queues: []\nresourceQueues: []"],
            "1.yaml:2: resourceQueues: this section is already given at "
            "1.yaml:1: resource_queues. Keep one.",
        ),
        (
            [team("a"), "scheduling_rules: []", "schedulingRules:\n- resourceQueue: b", team("c")],
            "2.yaml:2: schedulingRules[0].resourceQueue: there is no queue 'b'. Use one of: a, c.",
        ),
        ([team("a"), "resource_queues: b"], "1.yaml:1: resource_queues: expected a list, not 'b'"),
    ],
)
def test_an_error_has_the_file_line_and_path_as_typed(texts, told):
    assert problems(*texts) == [told]


def test_a_priority_classes_value_is_a_number_and_a_parents_name_is_text():
    config = read("priority_classes: [{name: 1, value: 70}]\ncohorts: [{name: a, parent: 1.10}]")

    assert (config.priority_classes[0].value, config.cohorts[0].parent) == (70, "1.10")


def test_a_folder_gives_its_files_by_name_with_those_of_subfolders(tmp_path):
    files = {
        "c.YML": team("c"),
        "b/x.yaml": team("b"),
        "a.json": json.dumps(yaml.safe_load(team("a"))),
    }
    write(tmp_path, files | dict.fromkeys(("README.md", ".git/x.yaml", "c.yaml~", ".c.yaml"), "["))
    (tmp_path / "b" / "loop").symlink_to(tmp_path)

    assert queues_in(tmp_path) == ["a", "b", "c"]


def test_a_mounted_config_map_is_read_once(tmp_path):
    write(tmp_path / "..2026_01_01.1", {"a.yaml": team("a"), "more/b.yaml": team("b")})
    (tmp_path / "..data").symlink_to("..2026_01_01.1")
    for name in ("a.yaml", "more"):
        (tmp_path / name).symlink_to(f"..data/{name}")

    assert queues_in(tmp_path) == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"notes.txt": ""}, "this folder has no .yaml, .yml or .json file"),
        ({"a.yaml": team("a"), "b.yaml": ""}, "b.yaml: there is no configuration in it"),
        ({f"{n}.yaml": "{}" for n in range(1001)}, "over the limit of 1000 files"),
        ({f"{n}.txt": "" for n in range(1101)}, "over the limit of 1100 entries"),
        (
            {f"{n}.yaml": "{} " + "#" * 1_000_000 for n in range(6)},
            "4.yaml: over the limit of 4194304 bytes for all files together",
        ),
        (
            {f"{n}.yaml": f"cohorts: [&a [{'x,' * 250}], {'*a,' * 250}]" for n in range(6)},
            "1.yaml:1: over the limit of 100000 values in all",
        ),
    ],
)
def test_a_folder_that_is_empty_or_over_a_limit_is_refused(tmp_path, monkeypatch, files, told):
    monkeypatch.setattr(scheduler_config, "MAX_FOLDER_ENTRIES", 1100)
    write(tmp_path, files)

    with pytest.raises(ConfigError) as caught:
        queues_in(tmp_path)

    [problem] = caught.value.problems
    assert told in str(problem)


@pytest.mark.parametrize("form", ["yaml", "json"])
async def test_merge_prints_one_resource_that_reads_as_the_files_do(tmp_path, form):
    write(tmp_path, {"a.yaml": CLEAN, "b.yaml": aks(PROFILES)})

    ran = await berth(
        "config", "merge", "-f", tmp_path, "-f", "-", "-o", form, stdin=team("z").encode()
    )

    merged = yaml.safe_load(ran.out)
    assert (merged["kind"], merged["metadata"]) == ("SchedulerConfiguration", {"name": "berth"})
    assert read(ran.out) == read(CLEAN, PROFILES, team("z"))
    assert "rules after it are never reached" in ran.err
