"""A reader of YAML and JSON that gives plain data and the line of each value.

`yaml.safe_load` would drop a duplicate key in silence, turn the label value `1.10` into 1.1 and
expand aliases without bound, so the data is built here from PyYAML's events.
"""

import json
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from profiles.config.problems import ConfigError, Path, Problem
from profiles.refusal import quote

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 << 20
"""Values and characters are counted with every alias expanded."""
MAX_TOTAL_BYTES = 4 << 20
BLOCK = "|"
"""A last step in a path of `Document.lines`: the first line inside a literal block."""

# Where Kubernetes and Berth want text, an unquoted number or boolean is kept as it was typed.
_TEXT_FIELDS = frozenset(
    {"name", "key", "value", "profile", "schedulerName", "defaultProfile", "default_profile"}
    | {"cohort_name", "cohortName", "resource_queue", "resourceQueue", "parent", "flavor"}
    | {"namespace", "cohort", "parentName", "clusterQueue", "topologyName"}
)
_TEXT_COLLECTIONS = frozenset(
    {"values", "labels", "annotations", "matchLabels", "nodeSelector", "node_selector"}
    | {"nodeLabels", "queues"}
)
_LISTS_WITH_NUMERIC_VALUE = ("priority_classes", "priorityClasses")
_TYPED_TAGS = frozenset(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))
# JSON writes a character beyond U+FFFF as two escapes, which YAML does not read.
_SURROGATE_PAIR = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Document(NamedTuple):
    """One YAML or JSON document: its source's name, its data and the line of each path."""

    source: str
    data: Any
    lines: dict[Path, int]
    unquoted: Set[Path] = frozenset()
    """The paths of the scalars that have no quotes, even those that were kept as text."""

    def locate(self, problem: Problem) -> Problem:
        """Gives the problem the line of its value, or of the nearest one around it."""
        path = problem.path
        while path and path not in self.lines:
            path = path[:-1]
        return problem._replace(source=self.source, line=self.lines.get(path))


@dataclass(slots=True)
class Allowance:
    """The limits on the texts that are read together, and how much of each they have used."""

    max_file_bytes: int = MAX_BYTES
    max_bytes: int = MAX_TOTAL_BYTES
    max_values: int = MAX_VALUES
    max_characters: int = MAX_CHARACTERS
    size: int = 0
    values: int = 0
    characters: int = 0

    @property
    def excess(self) -> str | None:
        """The limit that has been passed, in words."""
        if self.size > self.max_bytes:
            return f"over the limit of {self.max_bytes} bytes for all files together"
        if self.values > self.max_values:
            return f"over the limit of {self.max_values} values in all, aliases expanded"
        if self.characters > self.max_characters:
            return f"over {self.max_characters} characters, aliases expanded"
        return None


@dataclass(slots=True)
class _Node:
    """A YAML scalar, sequence or mapping, before aliases are expanded and scalars are typed."""

    line: int
    content: "str | list[_Node]"
    """A mapping's content alternates keys and values."""
    is_mapping: bool = False
    is_plain: bool = False
    is_block: bool = False


def read(
    source: str,
    content: bytes | str,
    problems: list[Problem],
    first_line: int = 1,
    allowance: Allowance | None = None,
) -> list[Document]:
    """Returns the non-empty documents. Raises on unreadable text; adds lesser `problems`."""
    allowance = allowance or Allowance()
    allowance.size += len(content)
    if len(content) > allowance.max_file_bytes:
        message = f"larger than the limit of {allowance.max_file_bytes} bytes"
        raise ConfigError([Problem((), message, source)])
    if excess := allowance.excess:
        raise ConfigError([Problem((), excess, source)])
    reader = _Reader(source, problems, first_line, allowance)
    try:
        if isinstance(content, bytes):
            content = content.decode(json.detect_encoding(content))
        if content.lstrip().startswith("{"):
            content = _SURROGATE_PAIR.sub(
                lambda m: json.loads(f'"{m[0]}"') if m[1] else m[0], content
            )
        documents = [reader.document(root) for root in reader.roots(content)]
    except UnicodeError as error:
        message = f"not UTF-8 or UTF-16 text ({error}). Save it as UTF-8."
        raise ConfigError([Problem((), message, source)]) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + first_line if error.problem_mark else None
        message = f"not valid YAML or JSON: {error.problem} {error.context or ''}".strip()
        if line and "\t" in "".join(str(content).splitlines()[line - first_line :][:1]):
            message += ". This line has a tab; indent with spaces."
        elif (at := str(content).find("\N{NO-BREAK SPACE}")) >= 0:
            where = str(content).count("\n", 0, at) + first_line
            message += f". Line {where} has a no-break space; type a plain one."
        raise ConfigError([Problem((), message, source, line)]) from None
    except yaml.YAMLError as error:
        message = f"not valid YAML or JSON: {str(error).splitlines()[0]}"
        raise ConfigError([Problem((), message, source)]) from None
    return [document for document in documents if document.data is not None]


class _Reader:
    """A builder of documents from PyYAML's events, within the limits on depth and size."""

    def __init__(
        self, source: str, problems: list[Problem], first_line: int, allowance: Allowance
    ) -> None:
        self._source = source
        self._problems = problems
        self._first_line = first_line
        self._allowance = allowance
        self._lines: dict[Path, int] = {}
        self._unquoted: set[Path] = set()
        self._scalars = yaml.SafeLoader("")

    def roots(self, text: str) -> Iterator[_Node]:
        anchors: dict[str, _Node] = {}
        open_nodes: list[tuple[_Node, str | None]] = []
        for count, event in enumerate(yaml.parse(text, Loader=_Loader)):
            line = self._first_line + (event.start_mark.line if event.start_mark else 0)
            # A value takes at most four events, so a text with far too many is not parsed whole.
            if count > 4 * self._allowance.max_values + 1:
                self._allowance.values += count
                self._check_limits(0, line)
            if isinstance(event, yaml.CollectionStartEvent):
                self._check_limits(len(open_nodes), line)
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                open_nodes.append((_Node(line, [], is_mapping), event.anchor))
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                node, anchor = open_nodes.pop()
            elif isinstance(event, yaml.ScalarEvent):
                is_plain = event.implicit[0] or event.tag in _TYPED_TAGS
                node, anchor = (
                    _Node(line, event.value, False, is_plain, event.style == "|"),
                    event.anchor,
                )
            elif isinstance(event, yaml.AliasEvent):
                # An anchor counts only once its value is whole, so no value can hold itself.
                if event.anchor not in anchors:
                    raise self._fatal(f"no anchor &{event.anchor} ends before this alias", line)
                node, anchor = anchors[event.anchor], None
            else:
                continue
            if anchor:
                anchors[anchor] = node
            if open_nodes and isinstance(siblings := open_nodes[-1][0].content, list):
                siblings.append(node)
            else:
                yield node

    def document(self, root: _Node) -> Document:
        self._lines, self._unquoted = {(): root.line}, set()
        return Document(self._source, self._build(root, (), 0), self._lines, self._unquoted)

    def _build(self, node: _Node, path: Path, depth: int) -> Any:
        self._allowance.values += 1
        self._allowance.characters += len(node.content) if isinstance(node.content, str) else 0
        self._check_limits(depth, node.line)
        if node.is_block:
            self._lines[(*path, BLOCK)] = node.line + 1
        # What a merge key brought to this path may be overridden.
        (self._unquoted.add if node.is_plain else self._unquoted.discard)(path)
        if isinstance(node.content, str):
            return self._scalar(node.content, path) if node.is_plain else node.content
        if node.is_mapping:
            return self._mapping(node.content, path, depth)
        for index, item in enumerate(node.content):
            self._lines[(*path, index)] = item.line
        return [self._build(item, (*path, i), depth + 1) for i, item in enumerate(node.content)]

    def _mapping(self, content: list[_Node], path: Path, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value in zip(content[::2], content[1::2], strict=True):
            key = key_node.content
            if not isinstance(key, str):
                raise self._fatal("a key must be text. Is a template left unfilled?", key_node.line)
            if key == "<<" and key_node.is_plain:
                is_list = isinstance(value.content, list) and not value.is_mapping
                for base in value.content if is_list else [value]:
                    if not (isinstance(base, _Node) and base.is_mapping):
                        raise self._fatal("<< takes a mapping or a list of them", key_node.line)
                    merged = self._build(base, path, depth + 1) | merged
            elif key in own:
                message = f"{quote(key)} is already given on line {lines[key]}. Keep one."
                self._problems.append(Problem((*path, key), message, self._source, key_node.line))
            else:
                own[key], lines[key] = self._build(value, (*path, key), depth + 1), key_node.line
        self._lines.update({(*path, key): line for key, line in lines.items()})
        return merged | own

    def _scalar(self, text: str, path: Path) -> Any:
        tag = self._scalars.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        if tag not in _TYPED_TAGS or (_wants_text(path) and not tag.endswith("null")):
            return text
        try:
            if ":" in text:
                return text  # YAML 1.1 would read 1:30 as ninety.
            if tag.endswith("int") and text.isdigit():
                return int(text)  # YAML 1.1 would read a quota of 010 as eight.
            return self._scalars.construct_object(yaml.ScalarNode(tag, text))
        except ValueError:
            return text

    def _check_limits(self, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            raise self._fatal(f"nested deeper than the limit of {MAX_DEPTH} levels", line)
        if excess := self._allowance.excess:
            raise self._fatal(excess, line)

    def _fatal(self, message: str, line: int) -> ConfigError:
        return ConfigError([Problem((), message, self._source, line)])


def _wants_text(path: Path) -> bool:
    section, parent, key = (None, None, None, *path)[-3:]
    if key == "value" and section in _LISTS_WITH_NUMERIC_VALUE:
        return False
    return key in _TEXT_FIELDS or parent in _TEXT_COLLECTIONS
