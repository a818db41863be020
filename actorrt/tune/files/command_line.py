"""Turning a configuration into a command's arguments and variables. No shell is involved."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

PassAs = Literal["flags", "equals", "assignments", "variables", "macros"]  # The last is for W&B's files.
FLAG_STYLES = ("flags", "equals")
PASS_AS = (*FLAG_STYLES, "assignments", "variables")

TRIAL_PLACEHOLDERS = ("trial_id", "trial_dir")
_PLACEHOLDER = re.compile(r"\$(\$?)\{([^{}]*)\}")
_WHOLE_ASSIGNMENT = re.compile(r"[^-=][^=]*=\$\{[^{}]*\}")
_UNQUOTED = re.compile(r"[\w/:+.$%*@?|-]+( +[\w/:+.$%*@?|-]+)*", re.ASCII)  # In Hydra's grammar.


def placeholders(text: str) -> list[str]:
    return [name for escaped, name in _PLACEHOLDER.findall(text) if not escaped]


def dotted(config: Mapping[str, Any]) -> dict[str, Any]:
    """The leaves of a configuration, under names such as `optimizer.lr`."""
    leaves = {}
    for key, value in config.items():
        if isinstance(value, dict):
            leaves.update({f"{key}.{name}": leaf for name, leaf in dotted(value).items()})
        else:
            leaves[key] = value
    return leaves


class CommandLine(NamedTuple):
    words: list[str]
    env: dict[str, str]
    pass_as: PassAs
    when_false: Mapping[str, list[str]] = {}  # The words for a flag that is false. By default, none.

    def fill(
        self, config: Mapping[str, Any], trial_id: str, trial_dir: str
    ) -> tuple[list[str], dict[str, str]]:
        """One trial's arguments and added variables. A parameter with a placeholder goes only there."""
        unplaced = dotted(config)
        values = {"trial_id": trial_id, "trial_dir": trial_dir, **unplaced}

        def substitute(match: re.Match[str]) -> str:
            escaped, name = match.groups()
            if escaped:
                return match[0][1:]
            if name not in values:
                raise ValueError(f"The command uses ${{{name}}}, but this trial has only {list(values)}.")
            unplaced.pop(name, None)
            is_assigned = self.pass_as == "assignments" and _WHOLE_ASSIGNMENT.fullmatch(match.string)
            return (as_override if is_assigned and match.string in self.words else _as_text)(values[name])

        words = [_PLACEHOLDER.sub(substitute, word) for word in self.words]
        env = {name: _PLACEHOLDER.sub(substitute, text) for name, text in self.env.items()}
        for name, value in unplaced.items():
            if self.pass_as == "equals" and not isinstance(value, bool | None):
                words.append(f"{flag_of(name)}={_as_text(value)}")
            elif self.pass_as in FLAG_STYLES:
                words += self.when_false.get(name, []) if value is False else _as_flag(name, value)
            elif self.pass_as == "assignments":
                words.append(f"{name}={as_override(value)}")
            elif value is not None:
                env[name] = _as_text(value)
        return words, env


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_override(value: Any) -> str:
    """The value in Hydra's grammar. Text is quoted only where Hydra would read it as something else."""
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_override(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return repr(value) if isinstance(value, float) else _as_text(value)
    if _UNQUOTED.fullmatch(value) and not _reads_as_constant(value):
        return value
    # Backslashes are doubled only where they come before a quote, the closing one included.
    return "'" + re.sub(r"(\\+)(?='|\Z)", r"\1\1", value).replace("'", "\\'") + "'"


def _reads_as_constant(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return text.lower() in ("true", "false", "null")
    return True


def flag_of(name: str) -> str:
    return name if name.startswith("-") else f"--{name}"


def _as_flag(name: str, value: Any) -> list[str]:
    flag = flag_of(name)
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, list):
        return [flag, *map(_as_text, value)]
    text = _as_text(value)
    if text.startswith("-"):  # On its own, argparse would take even -1e-05 for another flag.
        return [f"{flag}={text}" if flag.startswith("--") else flag + text]
    return [flag, text]
