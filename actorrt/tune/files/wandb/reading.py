"""Reading the keys that W&B's sweep files have and ours do not."""

import os
import re
import sys
from typing import Any

from actorrt._util.config_file import Entry, suggest
from actorrt.actors.scripts import script_arguments
from actorrt.storage.metrics import Mode
from actorrt.tune.files.entries import boolean, one_of, whole
from actorrt.tune.files.wandb.command import CONFIG_VARIABLE, TRIAL_MACROS, MacroLine
from actorrt.tune.files.wandb.parameters import finite, read_parameters
from actorrt.tune.files.wandb.search import ITERATIONS_MAX, Bayes, Brackets, GridOrRandom, Limited

_LAUNCH_KEYS = ("job", "image_uri", "docker_image_uri", "scheduler", "launch")
_IMPUTE_KEYS = ("impute", "impute_while_running")
KEYS = (
    *("program", "command", "method", "metric", "parameters", "early_terminate", "run_cap"),
    *("name", "project", "entity", "description", "controller", "apiVersion", "kind"),
)
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")


def is_wandb_file(root: Entry) -> bool:
    keys = root.fields().keys()
    return "space" not in keys and bool(keys & {"parameters", "method", "program"})


def refuse_launch_keys(root: Entry) -> None:
    for key, field in root.fields().items():
        if key in _LAUNCH_KEYS:
            raise field.error(f"`{key}` is for W&B Launch, which cannot run here. Remove it.")


def read_search(root: Entry, fields: dict[str, Entry]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The space, and the keywords of `tune.run`."""
    for key in ("method", "parameters"):
        if key not in fields:
            raise root.error(f"a W&B sweep file needs `{key}`.")
    method = one_of("grid", "random", "bayes")(fields["method"])
    for key in ["method"] * (method == "bayes") + ["early_terminate"]:
        if key in fields and "metric" not in fields:
            raise fields[key].error(f"this `{key}` compares trials, so it needs a `metric`.")
    space = read_parameters(fields["parameters"], method)
    try:
        searcher: Limited = Bayes() if method == "bayes" else GridOrRandom()
    except ImportError:
        raise fields["method"].error("`method: bayes` needs Optuna: pip install optuna.") from None
    settings: dict[str, Any] = {"searcher": searcher}
    cap = whole(1)(fields["run_cap"]) if "run_cap" in fields else None
    if method == "grid":
        searcher.run_cap = cap
    else:
        settings["num_samples"] = cap or -1
    if "metric" in fields:
        metric, mode, target = _objective(fields["metric"])
        settings |= {"metric": metric, "mode": mode}
        searcher.target = None if target is None else (metric, mode, target)
    if "early_terminate" in fields:
        settings["scheduler"] = _brackets(fields["early_terminate"])
    return space, settings


def _objective(entry: Entry) -> tuple[str, Mode, float | None]:
    fields = entry.given(["name", "goal", "target", *_IMPUTE_KEYS])
    if "name" not in fields:
        raise entry.error("`metric` needs a `name`: the key that the script gives to wandb.log.")
    for key in _IMPUTE_KEYS:
        if key in fields and fields[key].text().lower() not in ("worst", "false"):
            raise fields[key].error(
                f"`{key}` is not supported, because actorrt does not impute results. Remove it."
            )
    goal = one_of("minimize", "maximize")(fields["goal"]) if "goal" in fields else "minimize"
    target = finite(fields["target"]) if "target" in fields else None
    return fields["name"].text(), "min" if goal == "minimize" else "max", target


def _brackets(entry: Entry) -> Brackets:
    fields = entry.given(["type", "min_iter", "max_iter", "s", "eta", "strict"])
    if "type" not in fields:
        raise entry.error("`early_terminate` needs `type: hyperband`.")
    one_of("hyperband")(fields["type"])
    if "strict" in fields:
        boolean(fields["strict"])
    if (eta := finite(fields["eta"]) if "eta" in fields else 3) <= 1:
        raise fields["eta"].error("`eta` must be above 1.")
    counts = {key: whole(1)(fields[key]) for key in ("min_iter", "max_iter", "s") if key in fields}
    if "max_iter" in counts and "s" in counts:
        first = last = counts["max_iter"] / eta
        if last < 1:
            raise fields["max_iter"].error("`max_iter` must be at least `eta`, or there is no bracket.")
        for _ in range(min(counts["s"] - 1, 1000)):
            first = first / eta if first >= eta else first
    elif "min_iter" in counts:
        first, last = counts["min_iter"], counts.get("max_iter", ITERATIONS_MAX)
    else:
        raise entry.error("`early_terminate` needs `min_iter`, or both `max_iter` and `s`.")
    with entry.checking():
        return Brackets(first, last, eta)


def read_line(root: Entry, fields: dict[str, Entry], env: dict[str, str]) -> MacroLine:
    """The command, with the macros filled in that are the same for every trial."""
    entry = fields.get("command", root)
    written = [item.text() for item in entry.items()] if "command" in fields else _DEFAULT_COMMAND
    # `env` would only cost a warm start, unless it is given variables or options.
    if written[:1] == ["${env}"] and not re.match(r"-|\w+=", "".join(written[1:2])):
        written = written[1:]
    is_ours = script_arguments(["python", "train.py"]) is not None
    macros = {"${env}": "/usr/bin/env", "${interpreter}": "python" if is_ours else sys.executable}
    if "program" in fields:
        macros["${program}"] = fields["program"].text()
    elif "${program}" in written:
        raise entry.error("a W&B sweep file needs `program`: the script to run.")

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise entry.error(f"`command` uses {match[0]}, but {match[1]} is not set. Export it.")
        return os.environ[match[1]]

    valid = [*macros, *TRIAL_MACROS]
    for word in written:
        if re.fullmatch(r"\$\{\w*\}", word) and word not in valid:
            raise entry.error(f"`command` has the unknown macro {word}. {suggest(word, valid)}")
    words = [macros.get(word) or _VARIABLE.sub(variable, word) for word in written]
    if not words or not words[0] or words[0] in TRIAL_MACROS:
        raise entry.error("`command` must begin with a program, such as ${interpreter}.")
    files = {} if "WANDB_DIR" in os.environ else {"WANDB_DIR": "${trial_dir}"}
    return MacroLine(words, {**files, **env, CONFIG_VARIABLE: "${trial_dir}/wandb-config.yaml"}, "macros")


def library_variables(fields: dict[str, Entry], env: dict[str, str]) -> dict[str, str]:
    """Nothing goes to W&B's servers, unless the user asks for that with WANDB_MODE=online."""
    named = {f"WANDB_{key.upper()}": fields[key].text() for key in ("project", "entity") if key in fields}
    if {**os.environ, **env}.get("WANDB_MODE") == "online":
        return {**named, **env}
    return {"WANDB_ERROR_REPORTING": "false", **named, **env, "WANDB_MODE": "offline"}
