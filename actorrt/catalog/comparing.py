"""What runs were given and what came of them, as plain data that can be set side by side."""

import difflib
import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from actorrt.catalog.reader import RunReader
from actorrt.elastic.ledger import ElasticLedger
from actorrt.runs import source_copies
from actorrt.runs.formatting.plain_json import jsonable
from actorrt.runs.formatting.text import format_value
from actorrt.runs.inputs.parts import Fingerprint
from actorrt.storage.damage import damage_named
from actorrt.storage.files import read_file
from actorrt.storage.metrics import flatten
from actorrt.storage.run_folder import RunFolderError, names_in
from actorrt.tune.inputs import without_options
from actorrt.tune.summary import SweepSummary

SECTIONS = ("config", "inputs", "code", "libraries")
_SETTINGS_COMPARED = ("metric", "mode", "constraints", "seed", "resources", "function", "replicas")
# The name of a fingerprint's part that stands for an entry of a space or of a config.
_ENTRY = re.compile(r"""(?:the space's |config\[)(['"])(?P<path>.*)\1\]?$""")


class Value(NamedTuple):
    text: str | None  # None for what cannot be shown, such as a file.
    digest: str | None = None


Section = dict[str, Value]


class RunFacts:
    """A run's results, and its latest configuration, inputs, code and libraries."""

    def __init__(self, reader: RunReader) -> None:
        ledger = reader.summary.ledger
        self.overview = reader.overview()
        self.metrics: dict[str, Any] = self.overview.get("metrics", {})
        self.best: dict[str, Any] | None = None
        if isinstance(reader.summary, SweepSummary) and self.overview["best"]:
            self.best = reader.summary.leaders(1)[0]
            self.metrics = self.best["metrics"]
        elif isinstance(reader.summary, SweepSummary) and (front := reader.summary.front()):
            self.metrics = {
                f"{mode} {name} on the front": jsonable(
                    (min if mode == "min" else max)(trial.last_value(name) for trial in front)
                )
                for name, mode in self.overview["objectives"].items()
            }
        self.files: dict[str, bytes] | None = None
        self.sections: dict[str, Section] = {}  # Only those that the run has recorded.
        self.notes: list[str] = []
        with damage_named(f"The run in {reader.run}", RunFolderError):
            self._add_config(reader, ledger.inputs[-1] if ledger.inputs else {})
            copies = self._add_source(f"{reader.run}/source")
        if not copies:
            self.notes.append("has no record of its code and libraries")
        if max(copies, len(ledger.inputs)) > 1:
            self.notes.append("was resumed with changes, and the latest version is compared")
        if reader.kind.name in ("launch", "job"):
            self.notes.append("has no record of its command's arguments")

    def _add_config(self, reader: RunReader, parts: Fingerprint) -> None:
        ledger, inputs = reader.summary.ledger, {}
        space = {} if parts else dict(reader.settings.get("space", {}))
        for name, (digest, text) in without_options(parts).items():
            if entry := _ENTRY.match(name):
                space[entry["path"]] = text
            inputs[name] = Value(None if _ENTRY.search(name) else text, digest)
        if isinstance(ledger, ElasticLedger):
            space = {name: repr(value) for name, value in flatten(ledger.config)}
        settings = {f"({it})": str(reader.settings[it]) for it in _SETTINGS_COMPARED if it in reader.settings}
        self.sections["config"] = {name: Value(text) for name, text in {**space, **settings}.items()}
        if parts:
            inputs.pop("the space's list of parameters", None)
            self.sections["inputs"] = inputs

    def _add_source(self, folder: str) -> int:
        """Returns how many copies of its source the run has."""
        if not (count := sum(name.endswith(".json") for name in names_in(folder))):
            return 0
        description = json.loads(read_file(f"{folder}/{count}.json"))
        if description["format_version"] > source_copies.FORMAT_VERSION:
            raise RunFolderError(f"{folder} was written by a later release. Upgrade actorrt.")
        try:
            with zipfile.ZipFile(io.BytesIO(read_file(f"{folder}/{count}.zip"))) as archive:
                self.files = {name: archive.read(name) for name in archive.namelist()}
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"source/{count}.zip: {error}") from error
        code = {"git commit": Value(commit[:12])} if (commit := description.get("git_commit")) else {}
        for name, text in self.files.items():
            code[name] = Value(None, hashlib.sha256(text).hexdigest())
        versions = {"Python": description.get("python", "").split(" ")[0], **description.get("libraries", {})}
        self.sections.update(code=code, libraries={name: Value(it) for name, it in versions.items()})
        return count


def differences(runs: Sequence[RunFacts]) -> dict[str, dict[str, list[Value | None]] | None]:
    """By section, the entries that differ among the runs that have it. None if fewer than two have it."""
    found = {title: _differing([run.sections.get(title) for run in runs]) for title in SECTIONS}
    if inputs := found["inputs"]:
        # A digest also tells apart values that look alike, such as large arrays. Otherwise it is a repeat.
        for name in [name for name in inputs if _is_shown_by(name, found["config"] or {})]:
            del inputs[name]
    return found


def cells_of(
    runs: Sequence[RunFacts],
    title: str,
    values: Sequence[Value | None],
    show: Callable[[str], str] = format_value,
) -> list[str]:
    """One difference in words: "-" for a run without that entry, and "?" for one without that section.

    Versions are numbered where their text is missing, or is alike once `show` has cut it short.
    """
    texts = {it: show(it.text) if it.text else "" for it in values if it}
    if not all(texts.values()) or len(set(texts.values())) < len(texts):
        texts = {it: f"#{number} {text}".rstrip() for number, (it, text) in enumerate(texts.items(), 1)}
    absent = ("-" if title in run.sections else "?" for run in runs)
    return [texts[it] if it else mark for it, mark in zip(values, absent, strict=True)]


def source_diff(old: RunFacts, new: RunFacts) -> Iterator[str]:
    """The lines of a unified diff, or none if either run has no copy of its source."""
    if old.files is None or new.files is None:
        return
    for name in sorted({*old.files, *new.files}):
        before, after = (it.get(name, b"").decode(errors="replace") for it in (old.files, new.files))
        if before != after:
            was, now = (f"{run.overview['name']}/{name}" for run in (old, new))
            yield from difflib.unified_diff(before.splitlines(), after.splitlines(), was, now, lineterm="")


def _differing(sections: Sequence[Section | None]) -> dict[str, list[Value | None]] | None:
    known = [section for section in sections if section is not None]
    if len(known) < 2:
        return None
    names = dict.fromkeys(name for section in known for name in section)
    return {
        name: [(section or {}).get(name) for section in sections]
        for name in names
        if len({section.get(name) for section in known}) > 1
    }


def _is_shown_by(part: str, config: Mapping[str, object]) -> bool:
    """Whether that part of a fingerprint is an entry of the configuration, or holds one."""
    entry = _ENTRY.search(part)
    return entry is not None and any(f"{name}/".startswith(f"{entry['path']}/") for name in config)
