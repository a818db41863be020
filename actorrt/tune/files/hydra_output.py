"""Giving each trial of a Hydra app an output folder of its own.

Hydra names that folder after the second in which the app starts, so trials that start together share one.
"""

import os
import re
import shutil
from collections.abc import Iterator

_HYDRA_MAIN = re.compile(r"^[^#\n]*(\bhydra\.main\s*\(|\bfrom hydra import .*\bmain\b)", re.MULTILINE)
_IMPORT = re.compile(r"^\s*(?:from\s+(\.*[\w.]*)\s+)?import\s+([\w.]+)", re.MULTILINE)
_SCRIPT = re.compile(r"[\w./-]+\.py\b|(?<=-m )[\w.]+")
_SOURCE_BYTES_MAX = 1 << 18
_FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")


def find_hydra_app(words: list[str]) -> int | None:
    """The position of the word that runs a Hydra app: a script, a module, or a wrapper of either."""
    for position, word in enumerate(words):
        if position and words[position - 1] == "-m":
            files = _module_files(word, ".")
        elif word.endswith((".py", ".sh")) or not position:
            files = [word if position or os.path.isfile(word) else shutil.which(word) or word]
        else:
            continue
        if any(_HYDRA_MAIN.search(_read(file)) for first in files for file in (first, *_files_run_by(first))):
            return position
    return None


def with_output_folder(words: list[str], app_position: int, folder: str) -> list[str]:
    """Add the overrides that send the app's output to `folder`, unless the command has its own."""
    overrides = [at for at in range(app_position + 1, len(words)) if re.match(r"[^-=][^=]*=", words[at])]
    given = {words[at].lstrip("+").partition("=")[0] for at in overrides}
    quoted = folder.replace("'", r"\'").replace("${", r"\${")
    added = [f"{key}='{quoted}'" for key in _FOLDER_KEYS if key not in given]
    end = overrides[-1] + 1 if overrides else len(words)  # Hydra takes overrides only side by side.
    return [*words[:end], *added, *words[end:]]


def _files_run_by(file: str) -> Iterator[str]:
    """The modules beside a Python file that it imports, or the scripts that a shell script passes "$@" to."""
    source, root = _read(file), os.path.dirname(file)
    for package, name in _IMPORT.findall(source):
        for module in (package, f"{package}.{name}"):
            # An app that is only imported for its helpers does not read this command's arguments.
            if not re.search(r"\b(argparse|click|typer|fire|absl)\b", source):
                yield from _module_files(module.strip("."), root)
    for line in source.replace("\\\n", " ").splitlines():
        for script in _SCRIPT.findall(line) if "$@" in line else ():
            yield from [script] if script.endswith(".py") else _module_files(script, ".")


def _module_files(module: str, root: str) -> list[str]:
    stems = [os.path.join(base, module.replace(".", "/")) for base in {root, ".", "src"}] if module else []
    return [stem + ending for stem in stems for ending in (".py", "/__main__.py")]


def _read(file: str) -> str:
    """The text of a script, and nothing for a binary or a missing file."""
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return ""
    with open(file, "rb") as opened:
        data = opened.read(_SOURCE_BYTES_MAX)
    return "" if b"\0" in data else data.decode(errors="replace")
