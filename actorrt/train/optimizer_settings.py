"""An optimizer's settings, where an attempt asks for other ones than its checkpoint has."""

from collections.abc import Mapping, Sequence
from typing import Any

_RATES = ("lr", "initial_lr", "max_lr", "min_lr")


class OptimizerSettings:
    """Keeps the optimizer settings that an attempt asks for, when its checkpoint was saved with others.

    torch restores the learning rate and its kin along with the optimizer's state. A trial that
    population-based training has mutated would so train with its donor's values, and claim its own.
    """

    def __init__(self, configured: Sequence[Mapping[str, Any]]) -> None:
        """`configured` has each parameter group as the code made it, before any checkpoint was loaded."""
        self._configured = [_numbers(group) | _base_rate(group) for group in configured]

    def describe(self, optimizers: Sequence[Any]) -> dict[str, Any]:
        """What to keep in a checkpoint."""
        return {
            "configured": self._configured,
            "current": [_numbers(group) for group in groups_of(optimizers)],
        }

    def apply_changes(
        self, then: dict[str, Any], optimizers: Sequence[Any], schedulers: Sequence[Any]
    ) -> None:
        """Apply what has changed since the checkpoint. A value that the user has set since is left alone."""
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


def parameters_of(optimizers: Sequence[Any]) -> list[Any]:
    return [parameter for group in groups_of(optimizers) for parameter in group["params"]]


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
