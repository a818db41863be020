"""All that a `Replica` must hand on for training to continue: to a new group, or to a checkpoint."""

from collections.abc import Mapping
from typing import Any

import torch

from actorrt.storage.checkpoint import Checkpoint
from actorrt.train.errors import TrainError
from actorrt.train.exchange.buckets import Tensor
from actorrt.train.optimizer_settings import OptimizerSettings, parameters_of
from actorrt.train.replica.sharding import shard_like

_KEYS = {"step", "model", "optimizer"}
_NO_CONTAINERS = (torch.nn.Module, torch.optim.Optimizer, torch.amp.GradScaler)
_HOW_TO_SAVE = "Save with actorrt.report(metrics, state=replica.state_dict())."


class TrainingState:
    def __init__(self, model: Any, optimizer: Any, extra: Mapping[str, Any]) -> None:
        for name, thing in extra.items():
            if not (hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")):
                raise TypeError(
                    f"state[{name!r}] is a {type(thing).__name__}, which lacks state_dict or "
                    "load_state_dict. Keep plain values in an object that has both methods."
                )
        self.step = 0
        self.model = model
        self.optimizer = optimizer
        self.extra = dict(extra)
        self.outer: Any = None  # DiLoCo's.
        self._settings = OptimizerSettings(optimizer.param_groups)

    def optimized(self) -> list[Tensor]:
        """The parameters of the optimizer, and of any other in `extra`. Some may be outside the model."""
        parameters = parameters_of([self.optimizer, *filter(_is_optimizer, self.extra.values())])
        return list({id(parameter): parameter for parameter in parameters}.values())

    def state_dict(self) -> dict[str, Any]:
        state = {
            "step": self.step,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "optimizer_settings": self._settings.describe([self.optimizer]),
            "state": {name: thing.state_dict() for name, thing in self.extra.items()},
        }
        if loose := self._loose_parameters():
            state["parameters"] = loose
        return state if self.outer is None else state | {"outer": self.outer.state_dict()}

    def load(self, state: Mapping[str, Any]) -> None:
        if missing := [name for name in self.extra if name not in state.get("state", ())]:
            raise TrainError(
                f"The saved state has no {missing[0]!r}, so training cannot resume exactly. Leave that "
                'entry out of state=, or start again with resume="restart".'
            )
        self.step = state["step"]
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        for index, parameter in self._loose_parameters().items():
            parameter.copy_(state["parameters"][index])
        for name, thing in self.extra.items():
            thing.load_state_dict(state["state"][name])
        if self.outer is not None:
            self.outer.load_state_dict(state.get("outer"))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Load a checkpoint, and keep the optimizer's settings where this attempt asks for other ones."""
        found = _find(checkpoint.load())
        if len(found) != 1:
            what = "more than one state" if found else "no state"
            raise TrainError(f"Cannot resume: {checkpoint} has {what} of a Replica. {_HOW_TO_SAVE}")
        state = dict(found[0])
        state["model"] = _like(state["model"], self.model.state_dict())
        state["optimizer"] = _optimizer_state_for(self.optimizer, state["optimizer"])
        state["parameters"] = _like(state.get("parameters", {}), self._loose_parameters())
        state["state"] = {
            name: (_optimizer_state_for(it, saved) if _is_optimizer(it) else _like(saved, it.state_dict()))
            for name, saved in state.get("state", {}).items()
            if (it := self.extra.get(name)) is not None
        }
        if self.outer is not None and "outer" in state:
            state["outer"] = {
                "optimizer": _optimizer_state_for(self.outer.optimizer, state["outer"]["optimizer"]),
                "start": _like(state["outer"]["start"], self.outer.state_dict()["start"]),
            }
        self.load(state)
        if settings := state.get("optimizer_settings"):
            self._settings.apply_changes(settings, [self.optimizer], list(self.extra.values()))

    def check_schedule(self) -> None:
        """Refuse a scheduler that is not handed on, since it would start again after each failure."""
        may_be_handed_on = any(not isinstance(thing, _NO_CONTAINERS) for thing in self.extra.values())
        if hasattr(self.optimizer.step, "_wrapped_by_lr_sched") and not may_be_handed_on:
            raise TrainError(
                "The optimizer has a learning-rate scheduler, and a failure would reset it. Make it "
                'before the Replica, and pass it as state={"schedule": scheduler}.'
            )

    def may_hold_optimizer(self) -> bool:
        """Whether `extra` has an object of the user's own, which may hand on an optimizer."""
        kinds = (*_NO_CONTAINERS, torch.optim.lr_scheduler.LRScheduler)
        return any(not isinstance(thing, kinds) for thing in self.extra.values())

    def _loose_parameters(self) -> dict[int, Tensor]:
        """By index: those that only an optimizer has, such as a loss's temperature."""
        modules = [it for it in (self.model, *self.extra.values()) if isinstance(it, torch.nn.Module)]
        saved = {id(parameter) for module in modules for parameter in module.parameters()}
        return {index: it.detach() for index, it in enumerate(self.optimized()) if id(it) not in saved}


def _is_optimizer(thing: object) -> bool:
    return hasattr(thing, "param_groups")


def _find(saved: Any) -> list[Mapping[str, Any]]:
    """The states of replicas in a checkpoint, which may have other things beside them."""
    if not isinstance(saved, Mapping):
        return []
    return [saved] if saved.keys() >= _KEYS else [state for item in saved.values() for state in _find(item)]


def _like(saved: Any, own: Any) -> Any:
    """Shard the tensors of a saved dict as those of the same names are here."""
    if isinstance(saved, torch.Tensor) and isinstance(own, torch.Tensor):
        return shard_like(saved, own)
    if isinstance(saved, dict) and isinstance(own, dict):
        for key in saved:  # In place, since a module's state has attributes too.
            saved[key] = _like(saved[key], own.get(key))
    return saved


def _optimizer_state_for(optimizer: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """Shard each parameter's saved state as the parameter is here."""
    indexes = [index for group in saved["param_groups"] for index in group["params"]]
    parameters = parameters_of([optimizer])
    for index, parameter in zip(indexes, parameters, strict=False):  # The optimizer explains a mismatch.
        if state := saved["state"].get(index):
            _like(state, {name: parameter for name in state if name != "step"})
    return saved
