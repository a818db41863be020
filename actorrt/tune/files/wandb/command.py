"""A command that gets its parameters as W&B's agent passes them, and reports through `wandb.log`."""

import json
import os
import statistics
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML

from actorrt.tune.files.command import Command
from actorrt.tune.files.command_line import CommandLine
from actorrt.tune.files.command_output import ResultFinder
from actorrt.tune.files.wandb.site import sitecustomize

CONFIG_VARIABLE = "WANDB_SWEEP_PARAM_PATH"
# The words that each macro gives for one parameter.
_SPELLINGS: dict[str, Callable[[str, Any], list[str]]] = {
    "${args}": lambda name, value: [f"--{name}={value}"],
    "${args_no_boolean_flags}": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
    "${args_no_equals}": lambda name, value: [f"--{name}", str(value)],
    "${args_no_hyphens}": lambda name, value: [f"{name}={value}"],
    "${args_append_hydra}": lambda name, value: [f"+{name}={value}"],
    "${args_override_hydra}": lambda name, value: [f"++{name}={value}"],
}
TRIAL_MACROS = (*_SPELLINGS, "${args_json}", "${args_json_file}")
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "last": lambda values: values[-1],
}


class MacroLine(CommandLine):
    def fill(
        self, config: Mapping[str, Any], trial_id: str, trial_dir: str
    ) -> tuple[list[str], dict[str, str]]:
        """One trial's arguments and variables. This also writes the files that they name."""
        _, env = CommandLine([], self.env, "flags").fill(config, trial_id, trial_dir)
        os.makedirs(trial_dir, exist_ok=True)
        yaml = YAML(typ="safe", pure=True)
        yaml.version = (1, 1)  # As the library reads it: there `1e-05` is text, and `no` is false.
        fields = {name: {"value": value} for name, value in config.items()}
        yaml.dump({"wandb_version": 1, **fields}, Path(env[CONFIG_VARIABLE]))
        words = []
        for word in self.words:
            if word in _SPELLINGS:
                words += [part for item in config.items() for part in _SPELLINGS[word](*item)]
            elif word == "${args_json_file}":
                words.append(os.path.join(trial_dir, "wandb-config.json"))
                Path(words[-1]).write_text(json.dumps(config))
            else:
                words.append(json.dumps(config) if word == "${args_json}" else word)
        return words, env


class LoggedResults(ResultFinder):
    """Reads the lines that `sitecustomize` sends."""

    def __init__(self, metrics: list[str]) -> None:
        super().__init__(metrics, [])
        self._histories: dict[str, list[float]] = {
            metric: [] for metric in metrics if metric.rpartition(".")[2] in _SUMMARIES
        }

    def _values_in(self, line: str) -> dict[str, Any]:
        """With the summaries that `define_metric` would make, such as `loss.min`."""
        values = super()._values_in(line)
        for metric, history in self._histories.items():
            name, _, summary = metric.rpartition(".")
            if metric not in values and isinstance(values.get(name), int | float):
                history.append(values[name])
                numbers = [value for value in history if value == value] or history  # NaN has no order.
                values[metric] = _SUMMARIES[summary](history if summary == "last" else numbers)
        return values

    def describe_absence(self) -> str:
        found = f" It did log: {', '.join(map(repr, self._held))}." if self._held else ""
        advice = "" if found else " To read what it prints instead, add a `pattern`."
        return f"gave no {self._missing()} to wandb.log.{found}{advice}"


class WandbCommand(Command):
    def _follow(self, become: Callable[[], NoReturn], shown: str) -> None:
        if self.patterns:
            return super()._follow(become, shown)
        with tempfile.TemporaryDirectory() as folder:
            os.mkfifo(path := os.path.join(folder, "logged"))

            def become_watched() -> NoReturn:
                os.environ[sitecustomize.PIPE_VARIABLE] = path
                folders = [sitecustomize.FOLDER, os.environ.get("PYTHONPATH")]
                os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
                sitecustomize.install()  # For a warm start, which is past that point.
                become()

            with open(path, "r+b", buffering=0) as pipe:  # Also for writing, so that it never ends.
                return self._report(become_watched, shown, LoggedResults(self._metrics), pipe.fileno())
