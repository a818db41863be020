"""YAML as a tree that remembers its lines, with the plain scalars of YAML 1.2.

PyYAML's own rules would read `1e-4` as text, `no` as false and `12:30` as 750.
"""

import codecs
import contextlib
import difflib
import os
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import yaml

FILE_BYTES_MAX = 1 << 20
# These three count an alias as all that it stands for.
VALUES_MAX = 50_000
CHARS_MAX = 1 << 20
DEPTH_MAX = 32

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_DIGITS_MAX = 100  # So that every whole number is also a float.
_PROBLEM_CHARS_MAX = 1000
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_TIGHT_PAIR = re.compile(r" *(- )?[A-Za-z_][\w./-]*:[^\s/]")  # `a:1`, which YAML takes for text.
_WHOLE = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_REAL = re.compile(r"[-+]?([0-9]+(_[0-9]+)*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)")
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_STANDARD_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS: dict[str, tuple[type, ...]] = {
    "float": (float, int),
    "int": (int,),
    "bool": (bool,),
    "null": (type(None),),
}
_LOOKALIKES = "\u2018\u2019\u201c\u201d\u201e\u00ab\u2013\u2014\u2212"  # Typographic quotes and dashes.


class FileKind(NamedTuple):
    name: str  # Begins a sentence.
    needs: str  # What even the shortest one holds. With nothing here, it may be empty.
    error: Callable[[str], Exception]
    bytes_max: int = FILE_BYTES_MAX

    def error_at(self, path: str, line: int, problem: str) -> Exception:
        if len(problem) > _PROBLEM_CHARS_MAX:
            half = _PROBLEM_CHARS_MAX // 2
            problem = f"{problem[:half]} ... {problem[-half:]}"
        return self.error(f"{path}, line {line}: {problem}")


def suggest(word: str, valid: Collection[str]) -> str:
    """A sentence that names the nearest of `valid`, or all if none is near."""
    by_lowercase = {name.lower(): name for name in valid}
    if near := difflib.get_close_matches(word.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[near[0]]!r}?"
    return f"Valid here: {', '.join(valid) or 'none'}."


class _PastLimit(Exception):
    pass


class _Loader(yaml.BaseLoader):
    """Stops at a limit before the rest is read, and keeps the tree finite for those who walk it."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.event_line = 1
        self._values = self._chars = self._depth = self._deepest = 0
        self._sizes: dict[str, tuple[int, int, int]] = {}  # Values, characters and depth, by anchor.

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self.event_line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if event.anchor not in self._sizes:
                raise _PastLimit("an alias is used inside its own anchor. Write the value out.")
            self._count(*self._sizes[event.anchor])
            return node
        values, chars, deepest, self._deepest = self._values, self._chars, self._deepest, 0
        self._count(1, len(getattr(event, "value", "")), 1)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor is not None:
            self._sizes[event.anchor] = (
                self._values - values,
                self._chars - chars,
                self._deepest - self._depth,
            )
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, values: int, chars: int, depth: int) -> None:
        self._values += values
        self._chars += chars
        self._deepest = max(self._deepest, self._depth + depth)
        if self._deepest > DEPTH_MAX:
            raise _PastLimit(f"this is nested more than {DEPTH_MAX} deep. Check that brackets are closed.")
        if self._values > VALUES_MAX or self._chars > CHARS_MAX:
            raise _PastLimit(
                f"with aliases written out, the limit is {VALUES_MAX:,} keys and values of {CHARS_MAX:,} "
                "characters in all. Keep data in a file of its own."
            )

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """Tags plain scalars, so that `!!str 1` can be told from `1`."""
        plain = kind is yaml.ScalarNode and implicit[0]
        return "plain" if plain else super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


class Entry:
    """One value of a file. `line` is that of its key."""

    def __init__(self, node: yaml.Node, path: str, kind: FileKind, name: str, line: int) -> None:
        self.name = name
        self.line = line
        self.is_mapping = isinstance(node, yaml.MappingNode)
        self.is_list = isinstance(node, yaml.SequenceNode)
        self._tag = node.tag.removeprefix(_STANDARD_TAG)
        self.is_plain = self._tag == "plain"  # A scalar with no quotes and no tag.
        self.is_null = self._tag == "null" or (self.is_plain and node.value.lower() in ("", "~", "null"))
        self._node = node
        self._path = path
        self._kind = kind
        if self._tag in _TYPED_TAGS:
            if type(self._typed()) not in _TYPED_TAGS[self._tag]:
                raise self.error(f"{self._shown()} is no !!{self._tag}. Correct it, or remove the tag.")
        elif self._tag not in ("plain", "str", "seq", "map"):
            raise self.error(f"the tag {node.tag} is not supported. Write a plain value.")

    def error(self, problem: str) -> Exception:
        return self._kind.error_at(self._path, self.line, problem)

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """Gives the error of a check this entry's line, unless it has one."""
        try:
            yield
        except (TypeError, ValueError) as error:
            if str(error).startswith(f"{self._path}, line "):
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
            line = key_node.start_mark.line + 1
            key = self._inner(key_node, "A key", line).text()
            entry = self._inner(node, key, line)
            if key == "<<":
                for source in entry.items() if entry.is_list else [entry]:
                    merged = {**source.fields(valid), **merged}
            elif key in own:
                raise entry.error(f"{key!r} is given twice, first on line {own[key].line}. Remove one.")
            elif ":" in key or "\xa0" in key_node.value:
                raise entry.error(
                    f"{key_node.value!r} is not a name. Indent, and follow a colon, with ordinary spaces."
                )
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
        return [self._inner(node, self.name, node.start_mark.line + 1) for node in self._node.value]

    def text(self) -> str:
        """A scalar as it was written."""
        if self.is_mapping or self.is_list:
            raise self.error(f"{self.name} must be text, not {self._shown()}. If it is text, quote it.")
        text: str = self._node.value
        if self._node.tag == "plain":
            text = text.strip()  # Of no-break spaces.
            line = self._node.start_mark.line + 1
            if ":\xa0" in text or (line > self.line and _TIGHT_PAIR.match(text)):
                problem = f"{text!r} needs an ordinary space after its colon. If it is text, quote it."
                raise self._kind.error_at(self._path, line, problem)
            if text and text[0] in _LOOKALIKES:
                raise self.error(f"{text!r} begins with a typographic quote or dash. Retype it, or quote it.")
            if _INVISIBLE.search(text):
                raise self.error(f"{text!r} holds an invisible character. Retype it, or quote it.")
        if "\0" in text:
            raise self.error(f"{self.name} holds a NUL character. Remove it.")
        return text

    def value(self) -> Any:
        if self.is_mapping:
            return {key: entry.value() for key, entry in self.fields().items()}
        if self.is_list:
            return [entry.value() for entry in self.items()]
        return self._typed() if self.is_plain or self._tag in _TYPED_TAGS else self.text()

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
        return self.value() if self.is_mapping or self.is_list else self._typed()

    def _inner(self, node: yaml.Node, name: str, line: int) -> "Entry":
        return Entry(node, self._path, self._kind, name, line)

    def _typed(self) -> Any:
        text = self.text().strip()
        if _WHOLE.fullmatch(text):
            if re.match(r"[-+]?0[0-9]", text):  # Octal, an id, or the tail of 0,01 in a list?
                raise self.error(
                    f"{text} has a leading zero. Write decimals with a point, as in 0.01, and quote text."
                )
            if len(text) > _DIGITS_MAX:
                raise self.error(f"a whole number has at most {_DIGITS_MAX} digits. If it is text, quote it.")
            return float(text) if self._tag == "float" else int(text)
        if _REAL.fullmatch(text):
            return float(text.lower().replace(".inf", "inf"))
        return (SWITCHES if self._tag == "bool" else _CONSTANTS).get(text.lower(), text)

    def _shown(self) -> str:
        return "a mapping" if self.is_mapping else "a list" if self.is_list else repr(self._node.value)


def _syntax_advice(lines: list[str]) -> str:
    """`lines` end where the parser gave up."""
    for number, line in enumerate(lines, 1):
        if line.lstrip(" ").startswith("\xa0"):  # It passes for part of a key, and fails further on.
            return f"Indent line {number} with ordinary spaces, not no-break spaces."
    text = "\n".join(line[:_PROBLEM_CHARS_MAX] for line in lines[-2:])
    if "\t" in text or "\xa0" in text:
        return "Replace tabs and no-break spaces with ordinary spaces."
    if "```" in text:
        return "Remove the Markdown fence."
    if text.rpartition("\n")[2].startswith("---"):
        return "Remove the `---`: a file holds one document."
    if any(map(_TIGHT_PAIR.match, text.split("\n"))):
        return "Put a space after each key's colon."
    if "\\" in text and '"' in text:
        return "Put text with backslashes in single quotes."
    if re.search(r"[\[{].*\$\{", text):
        return "Between brackets or braces, put text that holds ${...} in quotes."
    return "Check the indentation, and quote text."


def _control_character(text: str, position: int, path: str, kind: FileKind) -> Exception:
    problem = f"control character {ord(text[position]):#04x}. Remove it, and save as UTF-8."
    return kind.error_at(path, text.count("\n", 0, position) + 1, problem)


def read_text(path: str | os.PathLike[str], kind: FileKind) -> str:
    with open(path, "rb") as file:
        data = file.read(kind.bytes_max + 1)
    if len(data) > kind.bytes_max:
        raise kind.error(
            f"{path} is larger than {kind.bytes_max:,} bytes, which is the limit. Check the path."
        )
    try:
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise kind.error_at(str(path), line, "this is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:  # As in UTF-16 without a byte order mark.
        raise _control_character(text, text.index("\0"), str(path), kind)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_yaml(path: str | os.PathLike[str], kind: FileKind) -> Entry:
    return parse_yaml(read_text(path, kind), str(path), kind)


def parse_yaml(text: str, path: str, kind: FileKind) -> Entry:
    """`path` names the text in errors."""
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
    except _PastLimit as error:
        raise kind.error_at(path, loader.event_line, str(error)) from None
    except yaml.reader.ReaderError as error:
        raise _control_character(text, error.position, path, kind) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = f" on line {error.context_mark.line + 1}" if error.context_mark else ""
        problem = f"{error.problem}" + (f" ({error.context}{begun})" if error.context else "")
        advice = _syntax_advice(text.split("\n")[:line])
        raise kind.error_at(path, line, f"this is not valid YAML: {problem}. {advice}") from None
    except (ValueError, OverflowError):  # PyYAML checks neither "\\U..." nor the number after %YAML.
        problem = "an escape or a version is out of range. Put text with backslashes in single quotes."
        raise kind.error_at(path, loader.line + 1, problem) from None
    if node is None or (node.tag, node.value) == ("plain", ""):
        if kind.needs:
            raise kind.error(f"{path} is empty. {kind.name} needs at least {kind.needs}.")
        return Entry(yaml.MappingNode("map", []), path, kind, kind.name, 1)
    return Entry(node, path, kind, kind.name, node.start_mark.line + 1)
