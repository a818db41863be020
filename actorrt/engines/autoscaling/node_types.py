"""What an autoscaler may launch, from a cluster file or from plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from actorrt._util.config_file import Entry, FileKind, read_yaml, suggest
from actorrt.engines.base import NodeGroup, engine_class
from actorrt.resources.labels import parse_labels
from actorrt.resources.offer import DEVICES_MAX
from actorrt.resources.quantities import DEVICE_RESOURCES, request_bundle, to_floats
from actorrt.runs.arguments import PROCESSES_MAX, seconds, whole_number

_FILE = FileKind("A cluster file", "`node_types`", ValueError)
_TYPE_KEYS = ("resources", "labels", "node_config", "min_workers", "max_workers")
_TIMEOUTS = {"idle_timeout": 60.0, "start_timeout": 600.0}


@dataclass(frozen=True, kw_only=True)
class NodeType:
    name: str
    resources: dict[str, float]
    labels: dict[str, str] = field(default_factory=dict)
    node_config: dict[str, Any] = field(default_factory=dict)
    min_workers: int = 0
    max_workers: int

    @property
    def group(self) -> NodeGroup:
        """One node of this type. Unstated CPUs and GPUs are 0 and not detected, so it matches the plan."""
        resources = {"CPU": 0.0, "GPU": 0.0, **self.resources}
        return NodeGroup(type=self.name, resources=resources, labels=self.labels, options=self.node_config)


@dataclass(frozen=True, kw_only=True)
class ScalingSettings:
    types: list[NodeType]
    engine: str = "local"
    options: dict[str, Any] = field(default_factory=dict)
    idle_timeout_s: float = _TIMEOUTS["idle_timeout"]
    start_timeout_s: float = _TIMEOUTS["start_timeout"]


def timeout_of(name: str, value: Any) -> float:
    return 0.0 if value == 0 and name == "idle_timeout" else seconds(name, value) or float("inf")


def node_type_of(name: str, given: Mapping[str, Any]) -> NodeType:
    if not isinstance(given, Mapping):
        raise TypeError(
            f"The node type {name!r} must be a dict with keys such as 'resources', not {given!r}."
        )
    for key in given.keys() - set(_TYPE_KEYS):
        raise ValueError(
            f"The node type {name!r} has an unknown key {key!r}. {suggest(str(key), _TYPE_KEYS)}"
        )
    if "max_workers" not in given or not given.get("resources"):
        raise ValueError(f"The node type {name!r} needs `resources`, such as {{CPU: 8}}, and `max_workers`.")
    resources = to_floats(request_bundle(None, None, given["resources"]))
    if any((count := resources.get(device, 0)) % 1 or count > DEVICES_MAX for device in DEVICE_RESOURCES):
        raise ValueError(f"The node type {name!r} must have a whole number of devices, up to {DEVICES_MAX}.")
    if not isinstance(config := given.get("node_config") or {}, Mapping):
        raise TypeError(f"node_config of {name!r} must hold the engine's options by name, not {config!r}.")
    least = whole_number("min_workers", given.get("min_workers", 0), 0, PROCESSES_MAX)
    return NodeType(
        name=name,
        resources=resources,
        labels=parse_labels(given.get("labels")),
        node_config=dict(config),
        min_workers=least,
        max_workers=whole_number("max_workers", given["max_workers"], least),
    )


def read_cluster_file(path: str) -> ScalingSettings:
    fields = (top := read_yaml(path, _FILE)).given(["engine", "options", "node_types", *_TIMEOUTS])
    if "node_types" not in fields or not fields["node_types"].fields():
        raise top.error("there are no `node_types`. Give each a name, `resources` and `max_workers`.")
    name = fields["engine"].text().strip().lower() if "engine" in fields else "local"
    with fields.get("engine", top).checking():
        cls = engine_class(name)
    with fields.get("options", top).checking():
        options = (
            {key: it.option() for key, it in fields["options"].fields().items()}
            if "options" in fields
            else {}
        )
        engine = cls("", options, b"")
    types = []
    for type_name, entry in fields["node_types"].fields().items():
        with entry.checking():
            types.append(
                node_type_of(type_name, {key: _value(it) for key, it in entry.given(_TYPE_KEYS).items()})
            )
            engine.check(types[-1].group)
    idle_s, start_s = (
        _timeout(fields[key]) if key in fields else default for key, default in _TIMEOUTS.items()
    )
    return ScalingSettings(
        types=types, engine=name, options=options, idle_timeout_s=idle_s, start_timeout_s=start_s
    )


def _value(entry: Entry) -> Any:
    if entry.name == "labels":  # Labels are text, even 1.10 and `no`.
        return {name: it.text() for name, it in entry.fields().items()}
    if entry.name == "resources":
        return {name: it.number() for name, it in entry.fields().items()}
    return entry.option() if entry.name == "node_config" else entry.number()


def _timeout(entry: Entry) -> float:
    with entry.checking():
        return timeout_of(entry.name, entry.number())
