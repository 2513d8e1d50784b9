"""What users of release 21079bd type, import or parse with no cluster is still there."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

import berth
from tests.support import outputs
from tests.support.released import left, lost, recorded, stored

CHART = Path(__file__).parents[2] / "helm"
NAMES, OFFLINE = recorded("names"), recorded("offline")


def without_prose(schema):
    """Descriptions come from docstrings, which may change."""
    if not isinstance(schema, dict):
        return schema
    return {key: without_prose(value) for key, value in schema.items() if key != "description"}


@pytest.mark.parametrize("question", OFFLINE["answers"])
async def test_a_command_gives_every_key_and_value_that_it_gave(question):
    answer = await outputs.answer(None, question, OFFLINE["given"])

    assert lost(OFFLINE["answers"][question], answer, values=True) == []


async def test_the_schema_has_every_definition_key_and_value_that_it_had():
    schema = await outputs.answer(None, "berth config schema")

    assert lost(without_prose(recorded("schema")), schema, values=True) == []
    for config in (OFFLINE["given"], *(stored(each)["config"] for each in left("ConfigMap"))):
        jsonschema.Draft202012Validator(schema).validate(config)


def test_each_command_takes_the_flags_that_it_took():
    released, today = recorded("commands"), outputs.command_line()

    assert lost(released, today, values=True) == []
    for command, flags in released.items():
        assert {flag for flag, about in today[command].items() if about["required"]} <= set(flags)


def test_the_sdk_exports_the_names_that_it_did():
    for module in (berth, berth.scheduler):
        released = NAMES["exports"][module.__name__]

        assert set(released) <= set(module.__all__)
        assert [name for name in released if not hasattr(module, name)] == []


@pytest.mark.parametrize("path", NAMES["parameters"])
def test_a_call_of_the_sdk_takes_the_parameters_that_it_took(path):
    released, today = NAMES["parameters"][path], outputs.sdk_parameters(path)

    assert lost(released, today, values=True) == []
    assert {name for name, about in today.items() if about["required"]} <= set(released)


def test_a_configuration_has_the_attributes_that_it_had():
    def attributes(value, released):
        if isinstance(released, list):
            return [attributes(*pair) for pair in zip(value, released, strict=True)]
        if isinstance(released, dict) and not isinstance(value, dict):
            return {key: attributes(getattr(value, key), each) for key, each in released.items()}
        return value

    config = berth.SchedulerConfig.from_dict(OFFLINE["given"])

    assert attributes(config, NAMES["attributes"]) == NAMES["attributes"]


def test_a_config_error_has_problems_with_the_attributes_that_they_had():
    with pytest.raises(berth.ConfigError) as raised:
        berth.SchedulerConfig.from_dict({"resource_qeues": []})

    [problem] = raised.value.problems
    assert [name for name in NAMES["problem"] if not hasattr(problem, name)] == []


def test_each_label_annotation_and_fixed_name_is_still_defined():
    assert set(NAMES["keys"]) - set(outputs.key_values()) == set()


def test_the_chart_has_and_accepts_the_values_that_it_had():
    released = recorded("chart-values")
    schema = json.loads((CHART / "values.schema.json").read_text())

    assert lost(released, yaml.safe_load((CHART / "values.yaml").read_text())) == []
    jsonschema.validate(released, schema)
