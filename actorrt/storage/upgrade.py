"""Loads pickles that release 0.1.0 stored, which name modules that have since moved.

There are two kinds: a detached actor's constructor in the head's journal, and a `Trainable`'s saved state.
"""

import importlib
import io
import pickle
from typing import Any

# Private names only. A public name needs no row, because it is found by its public import path.
MOVED = {
    "actorrt.actors.reducers:_fill": "actorrt.actors.serialization.definitions:fill",
    "actorrt.actors.reducers:_rebuild_cached_function": (
        "actorrt.actors.serialization.wrappers:rebuild_cached_function"
    ),
    "actorrt.actors.reducers:_module_attribute": "actorrt.actors.serialization.by_name:attribute",
    "actorrt.actors.reducers:_rebuild_tensor": "actorrt.actors.serialization.reducers:_rebuild_tensor",
    "actorrt.actors.context:Context": "actorrt.actors.client.context:Context",
    "actorrt.actors.groups:PlacementGroup": "actorrt.actors.client.placement_groups:PlacementGroup",
    "actorrt.actors.handle:handle_for": "actorrt.actors.client.handle:handle_for",
    "actorrt.actors.spawning:Options": "actorrt.actors.client.spawning:Options",
    "actorrt.engines.autoscaler:Autoscaler": "actorrt.engines.autoscaling.autoscaler:Autoscaler",
    "actorrt.engines.node_types:NodeType": "actorrt.engines.autoscaling.node_types:NodeType",
    "actorrt.engines.node_types:ScalingSettings": "actorrt.engines.autoscaling.node_types:ScalingSettings",
    "actorrt.tune.domains:Choice": "actorrt.tune.search.domains:Choice",
    "actorrt.tune.domains:Computed": "actorrt.tune.search.domains:Computed",
    "actorrt.tune.domains:Normal": "actorrt.tune.search.domains:Normal",
    "actorrt.tune.domains:Quantized": "actorrt.tune.search.domains:Quantized",
    "actorrt.tune.domains:RandInt": "actorrt.tune.search.domains:RandInt",
    "actorrt.tune.domains:Uniform": "actorrt.tune.search.domains:Uniform",
}
_PUBLIC_PACKAGES = ("integrations", "jobs", "testing", "train", "tune")


def loads(data: bytes) -> Any:
    return _UpgradingUnpickler(io.BytesIO(data)).load()


class _UpgradingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if not module.startswith("actorrt.") or (place := _present_place(module, name)) is None:
                raise
        return super().find_class(*place)


def _present_place(module: str, name: str) -> tuple[str, str] | None:
    """The module and the name by which this release knows it, if it still has it."""
    if moved := MOVED.get(f"{module}:{name}"):
        new_module, new_name = moved.split(":")
        return new_module, new_name
    package = module.split(".")[1]
    public = f"actorrt.{package}" if package in _PUBLIC_PACKAGES else "actorrt"
    return (public, name) if name.partition(".")[0] in importlib.import_module(public).__all__ else None
