"""Reads the YAML and JSON files that users write, within limits, and with errors that name the place.

ruamel.yaml and `json` do the parsing. Scalars keep their text, because the reader of a key decides its type.
"""

import contextlib
import difflib
import io
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import VersionedResolver

FILE_BYTES_MAX = 1 << 20
# These three count an alias as all that it stands for.
VALUES_MAX = 50_000
CHARS_MAX = 1 << 20
DEPTH_MAX = 32

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_DIGITS_MAX = 100  # So that every whole number is also a float.
_PROBLEM_CHARS_MAX = 1000
_TIGHT_PAIR = re.compile(r"[A-Za-z_][\w./-]*:[^ /]")  # `a:1`, which YAML takes for text.
_TAG_PREFIX = "tag:yaml.org,2002:"
_TYPED_TAGS = ("int", "float", "bool", "null")
_OTHER_TAGS = ("str", "seq", "map", "timestamp", "merge", "value")  # The last three are read as text.
_YAML_ADVICE = (
    "Use ordinary spaces, not tabs, and put a space after each key's colon. "
    "Put text with ${...} in quotes, and text with backslashes in single quotes."
)
_JSON_ADVICE = "JSON has double quotes, and no comments or trailing commas."
_SCALARS = YAML(typ="safe", pure=True)


class FileKind(NamedTuple):
    name: str  # Begins a sentence.
    needs: str  # What even the shortest one holds. With nothing here, it may be empty.
    error: Callable[[str], Exception]
    bytes_max: int = FILE_BYTES_MAX

    def error_at(self, path: str, place: str, problem: str) -> Exception:
        message = f"{place}: {problem}"
        if len(message) > _PROBLEM_CHARS_MAX:
            half = _PROBLEM_CHARS_MAX // 2
            message = f"{message[:half]} ... {message[-half:]}"
        return self.error(f"{path}, {message}")


def suggest(word: str, valid: Collection[str]) -> str:
    """A sentence that names the nearest of `valid`, or all if none is near."""
    by_lowercase = {name.lower(): name for name in valid}
    if near := difflib.get_close_matches(word.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[near[0]]!r}?"
    return f"Valid here: {', '.join(valid) or 'none'}."


class Entry:
    """One value of a file. Its `place` is its key's line in YAML, and a path such as `$.a[0]` in JSON."""

    def __init__(self, node: Node, path: str, kind: FileKind, name: str, place: str) -> None:
        self.name = name
        self.place = place
        self.is_mapping = isinstance(node, MappingNode)
        self.is_list = isinstance(node, SequenceNode)
        self.is_plain = isinstance(node, ScalarNode) and node.style is None  # It has no quotes.
        self._tag = str(node.tag).removeprefix(_TAG_PREFIX)
        self.is_null = self._tag == "null"
        self._node = node
        self._path = path
        self._kind = kind
        if self._tag not in (*_TYPED_TAGS, *_OTHER_TAGS):
            raise self.error(f"the tag {node.tag} is not supported. Write a plain value.")

    @property
    def folder(self) -> str:
        """Of its file."""
        return os.path.dirname(self._path)

    def error(self, problem: str) -> Exception:
        return self._kind.error_at(self._path, self.place, problem)

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Gives the error of a check this entry's place, unless it has one."""
        try:
            yield
        except (TypeError, ValueError) as error:
            if str(error).startswith(f"{self._path}, "):
                raise
            raise self.error(str(error)) from None

    def fields(self, valid: Collection[str] | None = None) -> dict[str, "Entry"]:
        if not self.is_mapping:
            if not self.is_list:
                self.text()  # Its errors are more precise.
            raise self.error(f"{self.name} must hold `key: value` pairs, not {self._shown()}.")
        merged: dict[str, Entry] = {}
        own: dict[str, Entry] = {}
        for key_node, node in self._node.value:
            place = _line_of(key_node) or f"{self.place}.{key_node.value}"
            key = self._inner(key_node, "A key", place).text()
            entry = self._inner(node, key, place)
            if key == "<<":
                for source in entry.items() if entry.is_list else [entry]:
                    merged = {**source.fields(valid), **merged}
            elif key in own:
                raise entry.error(f"{key!r} is given twice, first on {own[key].place}. Remove one.")
            elif ":" in key or "\xa0" in key:
                raise entry.error(f"{key!r} is not a name. Indent, and follow a colon, with ordinary spaces.")
            elif valid is not None and key not in valid:
                raise entry.error(f"unknown key {key!r}. {suggest(key, valid)}")
            else:
                own[key] = entry
        return {**merged, **own}

    def given(self, valid: Collection[str] | None = None) -> dict[str, "Entry"]:
        """Its fields, without those that are left blank."""
        return {
            key: entry
            for key, entry in self.fields(valid).items()
            if entry.is_mapping or entry.is_list or (not entry.is_null and entry.text())
        }

    def items(self) -> list["Entry"]:
        if not self.is_list:
            raise self.error(f"{self.name} must be a list such as [1, 2], not {self._shown()}.")
        return [
            self._inner(node, self.name, _line_of(node) or f"{self.place}[{index}]")
            for index, node in enumerate(self._node.value)
        ]

    def text(self) -> str:
        """A scalar as it was written."""
        if self.is_mapping or self.is_list:
            raise self.error(f"{self.name} must be text, not {self._shown()}. If it is text, quote it.")
        text: str = self._node.value
        if self.is_plain and (line := _line_of(self._node)):
            if line != self.place and _TIGHT_PAIR.match(text):
                problem = f"{text!r} needs an ordinary space after its colon. If it is text, quote it."
                raise self._kind.error_at(self._path, line, problem)
            if not (text[:1] + text[-1:]).isprintable():
                raise self.error(
                    f"{text!r} begins or ends with an invisible character. Use ordinary spaces, or quote it."
                )
        if "\0" in text:
            raise self.error(f"{self.name} holds a NUL character. Remove it.")
        return text

    def value(self) -> Any:
        if self.is_mapping:
            return {key: entry.value() for key, entry in self.fields().items()}
        if self.is_list:
            return [entry.value() for entry in self.items()]
        return self._constructed(self._tag, self.text())

    def option(self) -> Any:
        """The value, where text may be meant: a number that would lose its spelling, as 1.10, stays text."""
        if self.is_mapping:
            return {key: entry.option() for key, entry in self.fields().items()}
        if self.is_list:
            return [entry.option() for entry in self.items()]
        value = self.value()
        is_respelt = self.is_plain and type(value) in (int, float) and str(value) != self.text()
        return self.text() if is_respelt else value

    def number(self) -> Any:
        """The value, where only a number can be meant, so that quotes make no difference."""
        if self.is_mapping or self.is_list or self._tag in _TYPED_TAGS:
            return self.value()
        text = self.text().strip()
        return self._constructed(_tag_of(text).removeprefix(_TAG_PREFIX), text)

    def _inner(self, node: Node, name: str, place: str) -> "Entry":
        return Entry(node, self._path, self._kind, name, place)

    def _constructed(self, tag: str, text: str) -> Any:
        if tag not in _TYPED_TAGS:
            return text
        if tag == "int" and re.match(r"[-+]?0[0-9]", text):  # It may be octal, an id, or the tail of 0,01.
            raise self.error(
                f"{text} has a leading zero. Write decimals with a point, as in 0.01, and quote text."
            )
        if tag == "int" and len(text) > _DIGITS_MAX:
            raise self.error(f"a whole number has at most {_DIGITS_MAX} digits. If it is text, quote it.")
        try:
            return getattr(_SCALARS.constructor, f"construct_yaml_{tag}")(ScalarNode(None, text))
        except (ValueError, LookupError):
            raise self.error(f"{text!r} is no !!{tag}. Correct it, or write it as quoted text.") from None

    def _shown(self) -> str:
        return "a mapping" if self.is_mapping else "a list" if self.is_list else repr(self._node.value)


def _line_of(node: Any) -> str | None:
    return f"line {node.start_mark.line + 1}" if node.start_mark else None


def _tag_of(plain_text: str) -> str:
    return str(_SCALARS.resolver.resolve(ScalarNode, plain_text, (True, False)))


class _PastLimit(Exception):
    pass


class _Size:
    """The keys and values that a document has had so far."""

    def __init__(self) -> None:
        self._values = self._chars = 0

    def add(self, content: object, depth: int) -> None:
        self._values += 1
        self._chars += len(content) if isinstance(content, str) else 0
        if depth >= DEPTH_MAX:
            raise _PastLimit(f"this is nested more than {DEPTH_MAX} deep. Check that brackets are closed.")
        if self._values > VALUES_MAX or self._chars > CHARS_MAX:
            raise _PastLimit(
                f"with aliases written out, the limit is {VALUES_MAX:,} keys and values of {CHARS_MAX:,} "
                "characters in all. Keep data in a file of its own."
            )

    def add_alias(self, node: Node, depth: int) -> None:
        if node.end_mark is None:
            raise _PastLimit("an alias is used inside its own anchor. Write the value out.")
        self.add(node.value, depth)
        for item in [] if isinstance(node, ScalarNode) else node.value:
            for child in item if isinstance(node, MappingNode) else [item]:
                self.add_alias(child, depth + 1)


class _LimitedComposer(Composer):
    """Stops at a limit before the rest of the file is read."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False  # YAML allows them.
        self._size = _Size()
        self._nesting = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.event = event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            self._size.add_alias(node := super().compose_node(parent, index), self._nesting)
            return node
        self._size.add(getattr(event, "value", None), self._nesting)
        self._nesting += 1
        node = super().compose_node(parent, index)
        self._nesting -= 1
        return node


def read_bytes(path: str | os.PathLike[str], kind: FileKind) -> bytes:
    with open(path, "rb") as file:
        data = file.read(kind.bytes_max + 1)
    if len(data) > kind.bytes_max:
        raise kind.error(
            f"{path} is larger than {kind.bytes_max:,} bytes, which is the limit. Check the path."
        )
    return data


def read_yaml(path: str | os.PathLike[str], kind: FileKind) -> Entry:
    return parse_yaml(read_bytes(path, kind), str(path), kind)


def parse_yaml(source: str | bytes, path: str, kind: FileKind) -> Entry:
    """`path` names the source in errors."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _LimitedComposer
    try:
        node = yaml.compose(source)
    except _PastLimit as error:
        raise kind.error_at(path, str(_line_of(yaml.composer.event)), str(error)) from None
    except ReaderError as error:
        if isinstance(source, bytes) and error.encoding != "unicode":
            raise _not_utf8(source, error.position, path, kind) from None
        problem = f"control character {error.character:#04x}. Remove it, and save the file as UTF-8."
        raise kind.error_at(path, f"character {error.position + 1}", problem) from None
    except MarkedYAMLError as error:
        begun = f" on line {error.context_mark.line + 1}" if error.context_mark else ""
        cause = ", ".join(filter(None, [error.context and error.context + begun, error.problem]))
        place = f"line {(error.problem_mark or error.context_mark).line + 1}"
        raise kind.error_at(path, place, f"this is not valid YAML: {cause}. {_YAML_ADVICE}") from None
    except (ValueError, OverflowError, KeyError, AssertionError):  # ruamel.yaml gives these no place.
        raise kind.error(f"{path} has an escape or a %YAML version out of range. {_YAML_ADVICE}") from None
    if node is None or node.value == "":
        if kind.needs:
            raise kind.error(f"{path} is empty. {kind.name} needs at least {kind.needs}.")
        return Entry(MappingNode("map", []), path, kind, kind.name, "line 1")
    return Entry(node, path, kind, kind.name, str(_line_of(node)))


class _JsonNumber(str):
    """A number as it was written."""


def parse_json(source: str | bytes, path: str, kind: FileKind) -> Entry:
    """`path` names the source in errors."""
    as_written: dict[str, Any] = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), _JsonNumber)
    try:
        node = _json_node(json.loads(source, object_pairs_hook=tuple, **as_written), _Size(), 0)
    except _PastLimit as error:
        raise kind.error_at(path, "$", str(error)) from None
    except UnicodeDecodeError as error:
        raise _not_utf8(error.object, error.start, path, kind) from None
    except json.JSONDecodeError as error:
        problem = f"this is not valid JSON: {error.msg}. {_JSON_ADVICE}"
        raise kind.error_at(path, f"line {error.lineno}", problem) from None
    except RecursionError:
        raise kind.error(f"{path} is nested too deeply. Check that its brackets are closed.") from None
    return Entry(node, path, kind, kind.name, "$")


def _json_node(value: Any, size: _Size, depth: int) -> Node:
    size.add(value, depth)
    if isinstance(value, tuple):
        return MappingNode("map", [[_json_node(part, size, depth + 1) for part in pair] for pair in value])
    if isinstance(value, list):
        return SequenceNode("seq", [_json_node(item, size, depth + 1) for item in value])
    if type(value) is str:
        return ScalarNode("str", value, style='"')
    text = str(value) if isinstance(value, _JsonNumber) else json.dumps(value)
    return ScalarNode(_tag_of(text), text)


def _not_utf8(data: bytes, position: int, path: str, kind: FileKind) -> Exception:
    line = data.count(b"\n", 0, position) + 1
    return kind.error_at(path, f"line {line}", "this is not UTF-8. Save the file as UTF-8.")


class _Yaml11Resolver(VersionedResolver):
    """Has text such as `no` and `12:30` quoted, because kubectl and PyYAML read YAML 1.1."""

    processing_version = (1, 1)


def to_yaml(documents: Iterable[Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Yaml11Resolver
    yaml.default_flow_style, yaml.allow_unicode, yaml.width = False, False, CHARS_MAX
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda data: True
    yaml.dump_all(documents, text := io.StringIO())
    return text.getvalue()
