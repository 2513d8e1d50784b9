"""Evaluates the CEL selectors of DeviceClasses and claims, as far as that is cheap and certain."""

import operator
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from extender.informers.devices.objects import Device, Value
from profiles import quantity

_MAX_LENGTH = 2048
_UNBOUNDED = re.compile(r"\.\s*(all|exists|exists_one|existsOne|map|filter|replace|format)\s*\(|\+")
"""Loops and growing strings. A tenant could make those cost any amount, on every device."""
_TEXT = re.compile(r"""'[^'\\]*'|"[^"\\]*\"""")
_MAX_BINDINGS = 4
_MAX_REMEMBERED = 4096
_VERSION = re.compile(r"([0-9]{1,5})\.([0-9]{1,5})\.([0-9]{1,5})")
_BASE = 100_000


class Selector:
    """One expression. Devices that are alike in what it mentions share one evaluation."""

    def __init__(self, text: str) -> None:
        self._text, self._program = text, _compile(text)
        self._results: dict[object, bool | None] = {}

    def selects(self, device: Device) -> bool | None:
        """Returns None if Berth cannot tell."""
        if self._program is None:
            return None
        # With no way to build or to list names, it can read only those that it spells out.
        read = tuple(e for e in device.facts.items() if _short_name(e[0]) in self._text)
        key = device.id[0], device.is_shareable, read
        if key not in self._results:
            if len(self._results) >= _MAX_REMEMBERED:
                self._results.clear()
            self._results[key] = self._evaluate(*key)
        return self._results[key]

    def _evaluate(
        self, driver: str, is_shareable: bool, facts: tuple[tuple[str, Value], ...]
    ) -> bool | None:
        # A domain that the device does not have is an empty map.
        domains = [driver, *(text[1:-1] for text in _TEXT.findall(self._text))]
        tables: dict[str, dict[str, dict[str, object]]] = {
            table: {domain: {} for domain in domains} for table in ("attributes", "capacity")
        }
        try:
            for name, (kind, value) in facts:
                read = _READERS.get(kind)
                table = tables["capacity" if kind == "quantity" else "attributes"]
                entries = table.setdefault(name.rpartition("/")[0] or driver, {})
                entries[_short_name(name)] = read(str(value)) if read else value
        except ValueError:
            return None
        device = {"driver": driver, "allowMultipleAllocations": is_shareable, **tables}
        result = self._program.eval(data={"device": device}).value()
        return result if isinstance(result, bool) else None


@lru_cache(maxsize=512)
def selector(text: str) -> Selector:
    return Selector(text)


@lru_cache(maxsize=1024)
def _short_name(name: str) -> str:
    return name.rpartition("/")[2].rstrip()


def _compile(text: str) -> Any:
    code = _TEXT.sub("''", text)
    is_large = len(text) > _MAX_LENGTH or code.count("bind") > _MAX_BINDINGS
    # With an escape in it, a string could hide the end of another.
    if is_large or "size" in code or _UNBOUNDED.search(text if "\\" in text else code):
        return None
    try:
        return _environment().compile(text)
    # The library has no build for the newest Pythons.
    except (RuntimeError, ImportError):
        return None


def _quantity(text: str) -> float:
    return float(quantity.parse(text))


def _version(text: str) -> float:
    if not (found := _VERSION.fullmatch(text)):
        raise ValueError("only a version of three numbers can be compared")
    major, minor, patch = map(int, found.groups())
    return float((major * _BASE + minor) * _BASE + patch)


_READERS: dict[str, Callable[[str], float]] = {"quantity": _quantity, "version": _version}


@cache
def _environment() -> Any:
    """Returns CEL with Kubernetes' quantities and versions, both of which are doubles here."""
    # The library is large, so a cluster with no DeviceClass never loads it.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    number, text, whole, truth = cel.Type.DOUBLE, cel.Type.STRING, cel.Type.INT, cel.Type.BOOL
    functions: dict[str, tuple[Any, list[Any], Callable[..., object]]] = {
        "quantity": (number, [text], _quantity),
        "semver": (number, [text], _version),
        "compareTo": (whole, [number, number], lambda a, b: (a > b) - (a < b)),
        "isGreaterThan": (truth, [number, number], operator.gt),
        "isLessThan": (truth, [number, number], operator.lt),
        "asInteger": (whole, [number], int),
        "major": (whole, [number], lambda version: int(version) // _BASE**2),
        "minor": (whole, [number], lambda version: int(version) // _BASE % _BASE),
        "patch": (whole, [number], lambda version: int(version) % _BASE),
    }
    declared = [
        cel.FunctionDecl(name, [cel.Overload(name, result, given, given[0] is number, work)])
        for name, (result, given, work) in functions.items()
    ]
    return cel.NewEnv(
        variables={"device": cel.Type.Map(text, cel.Type.DYN)},
        extensions=[
            cel.CelExtension("kubernetes", declared),
            *(ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()),
        ],
    )
