"""What the callbacks for Lightning and Hugging Face share."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actorrt.actors.client.context import context
from actorrt.gang.rank.reporting import get_checkpoint

_FILE_NAME = "optimizer_settings.json"
_RATES = ("lr", "initial_lr", "max_lr", "min_lr")


def check_world_size(world_size: int, remedy: str) -> None:
    """Refuse a Trainer that would train a separate model in each rank."""
    if (ranks := context().world_size) > 1 and world_size != ranks:
        raise ValueError(f"This run has {ranks} ranks, but the Trainer is set up for {world_size}. {remedy}")


def check_resumed(step: int, remedy: str) -> None:
    """Refuse a new model, which would continue the old one's history and push out its checkpoints."""
    if step == 0 and (saved := get_checkpoint()) and saved.metrics.get("step"):
        raise ValueError(
            f"The Trainer starts at step 0, and not from {saved}. {remedy} "
            "If you load the weights yourself, use ReportCallback(require_resume=False)."
        )


class OptimizerSettings:
    """Keeps the optimizer settings that an attempt asks for, when its checkpoint was saved with others.

    A framework restores the learning rate and its kin along with the optimizer's state. A trial that
    population-based training has mutated would so train with its donor's values, and claim its own.
    """

    def __init__(self, configured: Sequence[Mapping[str, Any]]) -> None:
        """`configured` has each parameter group as the code made it, before any checkpoint was loaded."""
        self._configured = [_numbers(group) | _base_rate(group) for group in configured]

    def save(self, folder: Path, optimizers: Sequence[Any]) -> None:
        if context().rank == 0:
            current = [_numbers(group) for group in groups_of(optimizers)]
            (folder / _FILE_NAME).write_text(json.dumps({"configured": self._configured, "current": current}))

    def reapply(self, step: int, optimizers: Sequence[Any], schedulers: Sequence[Any]) -> None:
        """Apply what has changed since the checkpoint. A value that the user has set since is left alone."""
        saved = get_checkpoint()
        if saved is None or saved.metrics.get("step") != step or not (file := saved / _FILE_NAME).exists():
            return
        then = json.loads(file.read_text())
        groups = groups_of(optimizers)
        for group, new, old, current in zip(
            groups, self._configured, then["configured"], then["current"], strict=False
        ):
            restored = _numbers(group)
            for name in new.keys() - _RATES:
                if old.get(name) == restored.get(name) != new[name]:
                    group[name] = tuple(new[name]) if isinstance(new[name], list) else new[name]
            # Scaled, so that a schedule goes on from the same point of its curve.
            if old.get("lr") and (factor := new.get("lr", old["lr"]) / old["lr"]) != 1:
                group.update(
                    {name: current[name] * factor for name in _RATES if _is_as(name, restored, current)}
                )
                _scale_base_rate(schedulers, group, current.get("initial_lr"), factor)


def groups_of(optimizers: Sequence[Any]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in optimizer.param_groups]


def _is_as(name: str, group: dict[str, Any], saved: dict[str, Any]) -> bool:
    return name in saved and group.get(name) == saved[name]


def _scale_base_rate(
    schedulers: Sequence[Any], group: dict[str, Any], rate: float | None, factor: float
) -> None:
    for scheduler in schedulers:
        scheduler = getattr(scheduler, "scheduler", scheduler)  # Both frameworks may wrap it.
        _scale_base_rate(getattr(scheduler, "_schedulers", ()), group, rate, factor)
        for index, base in enumerate(getattr(scheduler, "base_lrs", ())):
            if base == rate and scheduler.optimizer.param_groups[index] is group:
                scheduler.base_lrs[index] = base * factor


def _base_rate(group: Mapping[str, Any]) -> dict[str, Any]:
    """A scheduler has already changed `lr`, and keeps the given one as `initial_lr`."""
    return _numbers({"lr": group.get("initial_lr")})


def _numbers(group: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are numbers or tuples of them, as JSON would give them back."""

    def is_number(value: object) -> bool:
        return isinstance(value, int | float) and not isinstance(value, bool)

    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in group.items()
        if is_number(value) or (isinstance(value, tuple) and all(map(is_number, value)))
    }
