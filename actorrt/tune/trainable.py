"""Trainables that are classes or names, and their conversion into what a rank runs."""

import functools
import logging
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from actorrt.actors.client.context import context
from actorrt.gang.plain_metrics import as_metrics
from actorrt.gang.rank.reporting import get_checkpoint, new_checkpoint, report, save_on_request
from actorrt.runs.arguments import Distributed
from actorrt.storage import upgrade

logger = logging.getLogger("actorrt")

_STATE_FILE = "returned-state.pkl"

_registered: dict[str, Any] = {}


class Trainable:
    """The base of a trainable that runs one step at a time, so that a sweep can pause it after any step.

    Define `step`. Also define `save_checkpoint` and `load_checkpoint`, or a paused trial must repeat all
    of its steps when it continues.

    Example:
        ```python
        class Model(tune.Trainable):
            def setup(self, config):
                self.weight = 0.0

            def step(self):
                self.weight += self.config["lr"]
                return {"weight": self.weight}

            def save_checkpoint(self, folder):
                return self.weight

            def load_checkpoint(self, checkpoint):
                self.weight = checkpoint

        await tune.run(Model, {"lr": 0.1}, stop={"training_iteration": 3})
        ```
    """

    checkpoint_every = 0
    """The number of steps between checkpoints. A trial is also saved when it is paused, stopped or done."""

    config: dict[str, Any]
    """The trial's parameters."""

    iteration: int
    """The number of steps taken so far, including those before the checkpoint that was loaded."""

    def setup(self, config: dict[str, Any], *args: Any, **data: Any) -> None:
        """Build the model. Each attempt calls this first, with the sweep's `data` as keywords."""

    def step(self) -> Any:
        """Train for one iteration and return its metrics. `"done": True` among them ends the trial."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def save_checkpoint(self, folder: Path) -> Any:
        """Write the state into `folder`, or return it as a value that can be pickled."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Restore the state from the folder, or from the value if `save_checkpoint` returned one."""

    def cleanup(self) -> None:
        """Release what `setup` acquired. Each attempt calls this last, unless it is killed."""


def register_trainable(name: str, trainable: Any) -> None:
    """Register a name that can be passed in place of a trainable, in this process.

    Args:
        name: The name to register.
        trainable: A function of a config, or a `Trainable` subclass.

    Example:
        ```python
        tune.register_trainable("square", lambda config: {"loss": config["x"] ** 2})
        ```
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"register_trainable takes a name and then the trainable, not {name!r} first.")
    _registered[name] = resolve(trainable)


def resolve(trainable: Any) -> Any:
    """The function or `Trainable` class that is meant."""
    if isinstance(trainable, str):
        if trainable not in _registered:
            names = ", ".join(map(repr, sorted(_registered))) or "none"
            raise ValueError(f"No trainable is named {trainable!r}. Registered names: {names}.")
        return _registered[trainable]
    if isinstance(trainable, Distributed):
        return trainable
    if not callable(trainable) or (isinstance(trainable, type) and not issubclass(trainable, Trainable)):
        raise TypeError(
            f"The trainable must be a function of a config, or a subclass of tune.Trainable, "
            f"not {trainable!r}."
        )
    if isinstance(trainable, type):
        step, save, load = (
            getattr(trainable, name) is not getattr(Trainable, name)
            for name in ("step", "save_checkpoint", "load_checkpoint")
        )
        if not step:
            raise TypeError(f"{trainable.__name__} must define step().")
        if save != load:
            raise TypeError(f"{trainable.__name__} must define both save_checkpoint and load_checkpoint.")
    return trainable


def as_function(cls: type[Trainable]) -> Callable[..., None]:
    return functools.partial(_run_steps, cls)


def _run_steps(cls: type[Trainable], config: dict[str, Any], /, **data: Any) -> None:
    trainable, restored = cls(), get_checkpoint()
    trainable.config, trainable.iteration = config, restored.metrics["training_iteration"] if restored else 0
    if restored and restored.metrics.get("done"):
        return

    def save(folder: str | Path) -> None:
        state = trainable.save_checkpoint(Path(folder))
        is_path = isinstance(state, str | os.PathLike) and os.fspath(state).startswith(os.fspath(folder))
        if state is not None and not is_path:  # Returning the path is a habit.
            Path(folder, _STATE_FILE).write_bytes(pickle.dumps(state))

    trainable.setup(config, **data)
    try:
        if restored and cls.save_checkpoint is Trainable.save_checkpoint:
            logger.warning(
                "%s has no save_checkpoint, so it takes its first %d steps again. "
                "Define save_checkpoint and load_checkpoint to spare that.",
                cls.__name__,
                trainable.iteration,
            )
            steps, trainable.iteration = trainable.iteration, 0
            while trainable.iteration < steps:
                trainable.step()
                trainable.iteration += 1
        elif restored:
            returned = restored.local() / _STATE_FILE
            trainable.load_checkpoint(
                upgrade.loads(returned.read_bytes()) if returned.exists() else restored.local()
            )
        save_on_request(save)
        done, is_preempted, here = False, False, context()
        while not (done or is_preempted):
            metrics, folder = as_metrics(trainable.step()), None
            trainable.iteration += 1
            done, is_preempted = bool(metrics.get("done")), here.preempting
            is_due = trainable.checkpoint_every and trainable.iteration % trainable.checkpoint_every == 0
            if done or is_due or is_preempted:
                save(folder := new_checkpoint())
            report(metrics, checkpoint=folder)
    finally:
        trainable.cleanup()
