"""The one interface behind `actorrt run`, `actorrt submit` and the autoscaler."""

import json
import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

from actorrt.errors import ActorrtError
from actorrt.wire.schemas import Origin

JOIN_S_MAX = 600.0
ARGUMENT_BYTES_MAX = 120_000  # Linux allows 128 KiB in one word of a command, or in one variable.
_ENGINES = {
    "local": "local_engine:LocalEngine",
    "slurm": "slurm:SlurmEngine",
    "kubernetes": "kubernetes:KubernetesEngine",
}


class EngineError(ActorrtError):
    """An engine refused, or cannot be reached."""


@dataclass(frozen=True, kw_only=True)
class NodeGroup:
    """Nodes of one type. What `resources` leaves out, each node detects."""

    type: str = "node"
    count: int = 1
    resources: dict[str, float] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # They override the engine's options.

    def to_fields(self) -> dict[str, Any]:
        """The group as plain data. It leaves out the options, which only the submitter needs."""
        return {name: value for name, value in vars(self).items() if name != "options"}


@dataclass(frozen=True, kw_only=True)
class ClusterRun:
    """A command, and the cluster that is to exist while it runs."""

    name: str  # Unique, and fit for a DNS label.
    arguments: list[str]  # What follows `python`.
    groups: list[NodeGroup]
    least: int  # The command starts once this many nodes have joined.
    # Added to the command's environment. They may be secret, so no engine puts them on a command line.
    variables: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def units(self) -> dict[str, NodeGroup]:
        """The groups by unit name. Each is a unit of its own when the head is on this host."""
        return {f"{self.name}-{index}": group for index, group in enumerate(self.groups)}

    def to_fields(self) -> dict[str, Any]:
        """The run as plain data, for the process that hosts it on another machine."""
        return {**vars(self), "groups": [group.to_fields() for group in self.groups]}

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**{**fields, "groups": [NodeGroup(**group) for group in fields["groups"]]})


class UnitState(NamedTuple):
    phase: Literal["pending", "running", "ended"]
    exit_code: int | None = None
    reason: str = ""  # Why it waits, or how it ended.
    nodes_ended: int = 0  # How many nodes of a running unit have ended, if its engine can tell.


GONE = UnitState("ended", None, "it is gone")  # The state of a unit that `states` leaves out.


class Submitter(ABC):
    """Lists and stops *units*, and may host a run as one. A unit is a group of nodes or a whole run."""

    poll_s: ClassVar[float] = 2.0  # How often `states` may be asked.

    @abstractmethod
    async def states(self) -> dict[str, UnitState]:
        """Each unit's state, by name. A unit that has ended may be left out."""

    @abstractmethod
    async def stop(self, name: str) -> None:
        """End a unit, and remove all that was made for it. An unknown name is no error."""

    async def submit(self, run: ClusterRun) -> None:
        """Have the engine host the run, as the unit `run.name`, whose exit code is the command's."""
        raise NotImplementedError

    def output(self, name: str) -> AsyncIterator[bytes]:
        """What a submitted run has printed and goes on to print, until it has ended.

        The stream continues through periods in which `states` fails.
        """
        raise NotImplementedError

    def directions(self, name: str) -> str:
        """A sentence on how to follow and cancel a submitted run with the engine's own commands."""
        raise NotImplementedError


class Engine(Submitter):
    """A submitter that also starts nodes. Each unit has a name from the caller, which begins with `prefix`.

    `states` also lists live units that earlier processes began.
    """

    def __init__(self, prefix: str, options: Mapping[str, Any], token: bytes) -> None:
        """Check `options`, without contacting the engine."""
        self.prefix = prefix
        self.options = dict(options)
        self.token = token

    @abstractmethod
    async def start_nodes(self, name: str, group: NodeGroup, head_address: str) -> None:
        """Return once the engine has taken the request."""

    @abstractmethod
    def describe(self, run: ClusterRun) -> str:
        """What would be submitted or started. It never holds the token."""

    def check(self, group: NodeGroup) -> None:
        """Raise if this engine could never start such nodes."""

    @property
    def head_host(self) -> str | None:
        """The address at which nodes reach this host, or None if they cannot and runs must be submitted."""
        return None

    def hosting(self, run: ClusterRun) -> AbstractAsyncContextManager[ClusterRun]:
        """Entered around a run whose head is on this host. It yields the run, cut down to what fits."""
        return nullcontext(run)


def engine_class(name: str) -> type[Engine]:
    if name == "spark":
        raise ValueError(
            "Spark runs inside a Spark job: call actorrt.engines.spark.cluster from your script."
        )
    if name not in _ENGINES:
        raise ValueError(f"There is no engine {name!r}. Choose from: {', '.join(_ENGINES)}.")
    found: type[Engine] = pkgutil.resolve_name(f"actorrt.engines.{_ENGINES[name]}")
    return found


def origin_of(name: str, group: NodeGroup) -> Origin:
    return {"unit": name, "type": group.type}


def node_command(name: str, group: NodeGroup, head_address: str) -> list[str]:
    """The command that runs one node of the group until SIGTERM drains it. The engine adds the token."""
    words = [sys.executable, "-m", "actorrt", "start", "--block"]
    words += ["--address", head_address, "--wait", f"{JOIN_S_MAX:g}"]
    values = {"resources": group.resources, "labels": group.labels, "origin": origin_of(name, group)}
    return words + [f"--{flag}={json.dumps(value)}" for flag, value in values.items() if value]
