"""One call of sbatch: its words, its script and its variables."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from actorrt.engines.slurm.options import as_flags
from actorrt.runs.formatting.text import assignments
from actorrt.wire.auth.tokens import TOKEN_VARIABLE

_EXPORT_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|[^,])+""")  # sbatch does not split inside quotes.


class SbatchCall:
    """A call of sbatch. Variables go only in its environment, because any user can read a command line.

    Users' options stay out of `#SBATCH` lines, whose quoting cannot carry every text.
    """

    def __init__(
        self, name: str, options: Mapping[str, str | None], command: list[str], variables: Mapping[str, str]
    ) -> None:
        self.name = name
        ours = {"job-name": name, "open-mode": "append", "ignore-pbs": None, "parsable": None}
        flags = {**options, **ours}
        items = _EXPORT_ITEM.findall(flags.get("export") or os.environ.get("SBATCH_EXPORT") or "")
        if variables and (path := flags.pop("export-file", None)):  # With it, sbatch drops its environment.
            items = [*filter(None, os.fsdecode(Path(path).read_bytes()).split("\0"))] or ["NONE"]
        names, given = _split_values(items)
        self.variables = {**given, **variables}
        if items:
            wanted = ["ALL"] if "ALL" in names else [*names, *variables, TOKEN_VARIABLE]
            flags["export"] = ",".join(dict.fromkeys(wanted))
        self.words = ["sbatch", *as_flags(flags)]
        # With `exec`, as Slurm may signal only the script's own process.
        self.script = f"#!/bin/sh\nexec {shlex.join(command)}\n"

    def as_shell_command(self) -> str:
        program = '"$(command -v sbatch)"' if "PATH" in self.variables else "sbatch"
        words = [*assignments(self.variables), program, *map(shlex.quote, self.words[1:])]
        return " \\\n  ".join(words) + f" <<'EOF'\n{self.script}EOF\n"


def _split_values(items: list[str]) -> tuple[list[str], dict[str, str]]:
    """The names in an `export` list, and the values that it gives. As in sbatch, the later item wins."""
    names: list[str] = []
    values: dict[str, str] = {}
    for item in items:
        name, has_value, value = item.partition("=")
        if item.upper() == "ALL":
            names.append("ALL")
            values = {key: text for key, text in values.items() if key not in os.environ}
        elif item.upper() not in ("NONE", "NIL"):
            names.append(name)
            values |= {name: value} if has_value else {}
    return names, values
