"""What a workload needs from a system."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple


class System(ABC):
    def new_event_loop(self) -> asyncio.AbstractEventLoop:
        """The caller's loop."""
        return asyncio.new_event_loop()

    @abstractmethod
    def running(self) -> AbstractAsyncContextManager[object]:
        """Starts the system on this machine, and stops it."""


class ActorSystem(System):
    """Runs `Probe` actors. The defaults suit a system whose calls are sent when made, and are awaitable."""

    @abstractmethod
    async def spawn(self, *, restarts: int = 0) -> Any:
        """A handle to a `Probe` outside the caller's process, which survives `restarts` crashes."""

    async def kill(self, actor: Any) -> None:
        """Ends the actor's process. Only systems that give each actor its own have this."""
        raise NotImplementedError

    def method(self, actor: Any, name: str) -> Callable[..., Any]:
        """A function that makes a call, and returns what `reply` and `replies` take."""
        return getattr(actor, name)

    def reply(self, call: Any) -> Awaitable[Any]:
        return call

    async def replies(self, calls: list[Any]) -> list[Any]:
        return [await call for call in calls]

    async def pid_of(self, actor: Any) -> int:
        return await self.reply(self.method(actor, "pid")())

    async def pid_once_restarted(self, actor: Any) -> int:
        """For a system that does not retry calls itself, this is the place to."""
        return await self.pid_of(actor)


class NodeSystem(ActorSystem):
    """A test cluster on this machine. `running` starts nothing; the first `spawn` grows it to two nodes."""

    @abstractmethod
    async def grow(self, nodes: int) -> int:
        """Starts a cluster of that many nodes and joins it. Returns how many it lists as alive."""

    async def kill_node_of_actors(self) -> None:
        """SIGKILLs the daemon of the last node, where actors go first, and does not wait."""
        raise NotImplementedError


CallEveryMember = Callable[..., Awaitable[list[Any]]]
"""Takes a method's name and its arguments, and gives the results in rank order."""


class GroupSystem(System):
    @abstractmethod
    async def spawn_group(self, size: int) -> CallEveryMember:
        """Starts that many `Probe` actors, each in a process of its own."""


class TaskSystem(System):
    """Runs functions on one worker for each core. The defaults suit a system whose tasks are awaitable."""

    @abstractmethod
    def remote(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function that submits a task, and returns what `result` and `results` take."""

    def result(self, task: Any) -> Awaitable[Any]:
        return task

    async def results(self, tasks: list[Any]) -> list[Any]:
        return [await task for task in tasks]

    def isolated(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """As `remote`, with a fresh process for each task."""
        raise NotImplementedError

    def map(
        self, function: Callable[..., Any], items: Iterable[Any], storage: Path | None
    ) -> AsyncIterator[Any]:
        """The results in order. With `storage`, they are also kept there."""
        raise NotImplementedError


class Halving(NamedTuple):
    """The settings of asynchronous successive halving, in reports."""

    max_t: int
    grace_period: int
    reduction_factor: int


class Sweep(NamedTuple):
    """Runs `trial(number, **data)` for each number below `trials`, and maximizes the `score` it yields."""

    trial: Callable[..., Iterator[dict[str, float]]]
    trials: int
    data: Mapping[str, Any] = {}
    halving: Halving | None = None
    overlapping: bool = False
    """The trials wait for each other, so they cannot be run in turn."""


class TrialOutcome(NamedTuple):
    scores: list[float]
    """Every score that the system recorded, in order."""
    last: Mapping[str, Any]
    """The metrics of the last report."""


class SweepSystem(System):
    fresh_processes: bool
    """Whether each trial must have a process of its own."""

    @abstractmethod
    async def run(self, sweep: Sweep) -> Any:
        """The system's own results, once every trial has ended."""

    @abstractmethod
    def outcomes(self, finished: Any) -> list[TrialOutcome]:
        """Reads what `run` returned, for the checks. Fails if any trial did."""


class RankApi(NamedTuple):
    """The system's calls inside a rank."""

    report: Callable[[dict[str, float], Path | None], None]
    """Takes metrics, and a folder from `new_checkpoint` or None."""
    new_checkpoint: Callable[[], Path]
    get_checkpoint: Callable[[], Path | None]


class TrainOutcome(NamedTuple):
    numbers: list[int]
    """The `number` of every report that the system recorded, in order."""
    checkpoint: Path | None
    """The latest one."""


class TrainSystem(System):
    @abstractmethod
    async def run(self, fit: Callable[[RankApi], None], *, max_failures: int = 0) -> TrainOutcome:
        """Calls `fit` in each rank of a gloo group, one for each core."""


GROUPS = 2
"""The replica groups of a run, and the parts of each of its steps."""


class Trainer(ABC):
    """Trains a model together with the other replica group, while there is one."""

    @property
    @abstractmethod
    def step(self) -> int:
        """How many steps have been committed."""

    @abstractmethod
    def train(self, compute: Callable[[int, int], None]) -> list[int]:
        """Tries one step, in which `compute(step, part)` adds a part's gradients.

        Returns the parts, of either group, that the step holds. There are none if it was not committed.
        """


class ReplicaApi(NamedTuple):
    group: int
    trainer: Callable[[Any, Any], Trainer]
    """Takes a model and its optimizer."""


class ReplicaSystem(System):
    @abstractmethod
    async def run(self, fit: Callable[[ReplicaApi], None], *, groups_min: int, max_failures: int = 0) -> None:
        """Calls `fit` in each replica group's one process, and in the replacement of one that is killed."""


class LaunchSystem(System):
    command: tuple[str, ...]
    """A program of this Python environment, with the words that come before torchrun's flags."""

    def running(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()
