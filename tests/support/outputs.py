"""What Berth gives to programs, in the form in which the released fixtures have it."""

import enum
import inspect
import json

import aiohttp
import typer
from prometheus_client.parser import text_string_to_metric_families

import berth
from berth import cli
from profiles import keys
from tests.support import commands

_ENUMERATED_LABELS = ("state", "cause", "verb", "hook")


async def answer(cluster, question, given=None):
    """The JSON for a command line or an HTTP request, with `given` as its input or body.

    `cluster` is None for a command that needs none.
    """
    how, *words = question.split()
    if how == "berth":
        run = cluster.berth if cluster else commands.berth
        ran = await run(*words, stdin=json.dumps(given).encode())
        assert ran.status == 0, ran.err
        return json.loads(ran.out)
    url = cluster.box.url("http") + words[0]
    async with aiohttp.ClientSession() as http, http.request(how, url, json=given) as response:
        assert response.status == 200, await response.text()
        return await response.json()


async def metrics(cluster):
    """By name, each one's type and labels, with the values of those that Berth enumerates."""
    found = {}
    for family in text_string_to_metric_families(await cluster.read("/metrics")):
        for sample in family.samples:
            labels = found.setdefault(sample.name, {"type": family.type, "labels": {}})["labels"]
            for label, value in sample.labels.items():
                known = labels.setdefault(label, [])
                if label in _ENUMERATED_LABELS and value not in known:
                    known.append(value)
    return found


async def events(cluster):
    """By reason, the kinds that it was given for, each with the Event's type."""
    found = {}
    for event in await cluster.client.items("/api/v1/events"):
        if event["source"].get("component") == "berth":
            found.setdefault(event["reason"], {})[event["involvedObject"]["kind"]] = event["type"]
    return found


def log(cluster):
    """The lines by their `event`."""
    found = {}
    for line in cluster.log():
        found.setdefault(line["event"], []).append(line)
    return found


def command_line(command=None, name="berth"):
    """By command, each spelling of each flag, and each argument by its place."""
    command = command or typer.main.get_command(cli.app)
    flags, places = {}, iter(range(len(command.params)))
    for each in command.params:
        is_flag, kind = each.param_type_name == "option", each.type_descriptor.annotation
        for spelling in [*each.opts, *each.secondary_opts] if is_flag else [str(next(places))]:
            flags[spelling] = {
                "required": each.required,
                "takes_value": not getattr(each, "is_flag", False),
                "repeats": each.multiple or each.nargs != 1,
                "choices": list(kind) if isinstance(kind, enum.EnumType) else [],
                "default": each.default,
            }
    found = {name: flags}
    for word, inner in getattr(command, "commands", {}).items():
        found |= command_line(inner, f"{name} {word}")
    return json.loads(json.dumps(found))


def sdk_parameters(path):
    """Of the SDK's function or class with this dotted name: each one's place, or None if it can
    only be given by name, and whether it is required."""
    found = berth
    for name in path.split(".")[1:]:
        found = getattr(found, name)
    return {
        each.name: {
            "place": None if each.kind is each.KEYWORD_ONLY else place,
            "required": each.default is each.empty and each.kind is not each.VAR_POSITIONAL,
        }
        for place, each in enumerate(inspect.signature(found).parameters.values())
    }


def key_values():
    """The texts and numbers in profiles/keys.py, whatever their Python names."""
    constants = [value for name, value in vars(keys).items() if name.isupper()]
    several = [value for value in constants if isinstance(value, tuple | dict)]
    single = [value for value in constants if isinstance(value, str | int)]
    return [*single, *(each for value in several for each in value)]
