"""A JSON Schema of the files that Berth reads, for editors. `config validate` checks more."""

from typing import Any

from pydantic.alias_generators import to_snake

from profiles import keys
from profiles.config import kube_profile, plugin_args
from profiles.config.models import Spec
from profiles.keys import Json

_TEXT = {"type": ["string", "number", "boolean"]}
"""An unquoted number or boolean is read as the text that was typed."""


def of_files() -> Json:
    spec = Spec.model_json_schema()
    models: Json = spec.pop("$defs") | {"Spec": spec}
    for model in plugin_args.BY_PLUGIN.values():
        args = model.model_json_schema()
        models |= args.pop("$defs", {}) | {model.__name__: args}
    spec["properties"]["rawConfig"] = {"type": "string"}
    for name in ("MatchExpression", "NodeRequirement"):
        models[name]["properties"]["values"]["items"] = _TEXT
    plugins = [*kube_profile.PLUGINS, plugin_args.GANG_TOPOLOGY]
    models["PluginConfig"]["properties"]["name"] = {"enum": plugins}
    models["PluginConfig"]["allOf"] = [
        {
            "if": {"properties": {"name": {"const": plugin}}},
            "then": {"properties": {"args": _ref(model.__name__)}},
        }
        for plugin, model in plugin_args.BY_PLUGIN.items()
    ]
    for model_schema in models.values():
        _allow_both_spellings(model_schema)

    kube = {key: spec["properties"][key] for key in kube_profile.KubeSettings.spellings()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Berth scheduler configuration",
        "anyOf": [
            _ref("Spec"),
            _envelope("kind", kind={"const": keys.CONFIG_KIND}, spec=_ref("Spec")),
            _envelope("kind", kind={"const": "KubeSchedulerConfiguration"}, **kube),
            _envelope("config", config=_ref("Spec")),
        ],
        "$defs": models,
    }


def _allow_both_spellings(model: Json) -> None:
    properties = model["properties"]
    properties |= {to_snake(key): value for key, value in properties.items()}
    model["additionalProperties"] = False
    for key in model.pop("required", ()):
        either = [{"required": [spelling]} for spelling in dict.fromkeys((to_snake(key), key))]
        model.setdefault("allOf", []).append({"anyOf": either})


def _envelope(required: str, **properties: Any) -> Json:
    return {"type": "object", "required": [required], "properties": properties}


def _ref(name: str) -> Json:
    return {"$ref": f"#/$defs/{name}"}
