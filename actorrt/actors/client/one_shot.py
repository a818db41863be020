"""One-shot workers, which run one function and exit. The gang's ranks are built on them."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from actorrt._util.aio import settle
from actorrt.actors import call_protocol
from actorrt.actors.client import runtime_env, session
from actorrt.actors.client.session import ActorView
from actorrt.actors.client.spawning import KILL_GRACE_S, Options, request_kill, request_worker
from actorrt.actors.serialization import failures, pickling
from actorrt.node.env import assignments
from actorrt.node.imports import with_companions
from actorrt.wire import messages as m
from actorrt.wire.schemas import Activity, ActorStatus, Interface


class OneShot:
    """A worker that runs one function.

    `started` gives its node's id, or is cancelled if it is never placed.

    `ended` gives the function's result, or raises, once the process tree is gone.
    """

    def __init__(self, view: ActorView) -> None:
        self._view = view
        self._loop = asyncio.get_running_loop()
        self.started: asyncio.Future[str] = self._loop.create_future()
        self.ended: asyncio.Future[Any] = self._loop.create_future()
        view.listen(self._on_status)

    def _on_status(self, status: ActorStatus) -> bool:
        if status["state"] != "waiting":
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._settle, status)
        return status["state"] == "dead"

    def _settle(self, status: ActorStatus) -> None:
        if status["node_id"]:
            settle(self.started, status["node_id"], None)
        if status["state"] != "dead":
            return
        self.started.cancel()
        death = status["death"] or {}
        try:
            if "value" not in death:
                raise failures.cause_of(death, self._view.label)
            settle(self.ended, pickling.loads(death["value"]), None)
        except Exception as error:
            settle(self.ended, None, error)

    def kill(self, grace: float = KILL_GRACE_S) -> asyncio.Future[Any]:
        """SIGTERM, and SIGKILL after `grace` seconds. The future is done when it has ended."""
        request_kill(self._view, grace)
        return self._view.reaching("dead")

    def send_signal(self, number: int) -> None:
        self._view.session.head.ask(m.SignalWorker(self._view.id, number))

    def read_stacks(self, *, with_children: bool = False) -> asyncio.Future[str]:
        return self._view.session.head.request(m.ReadStacks(self._view.id, with_children))

    def read_activity(self) -> asyncio.Future[Activity | None]:
        return self._view.session.head.request(m.ReadActivity(self._view.id))


def prewarm(options: Options, kind: str = "", preload: Sequence[str] = ()) -> None:
    """Have this node's template start importing for workers that are about to be started."""
    current = session.current()
    # On a larger cluster they may all run elsewhere. With GPUs, their template depends on which they get.
    if current.private and not any("GPU" in bundle for bundle in options._need["bundles"]):
        packed_profile, _ = runtime_env.capture(options._variables())
        question = m.Prewarm(current.id, packed_profile, kind, with_companions(list(preload)))
        current.node_client.ask(question)


def start_one_shot(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    *,
    options: Options,
    label: str,
    kind: str,
    preload: Sequence[str] = (),
    **fields: Any,
) -> OneShot:
    """Queue `fn(*args)` for a process of its own. `fields` are those of an `ActorSpec`."""
    parts = [(label, fn), *call_protocol.named_arguments(label, args, {})]
    payload, modules = pickling.dumps_with_imports((fn, args, {}), parts=parts)
    interface: Interface = {"label": label, "methods": [], "streams": [], "coroutines": [], "max_retries": 0}
    view, _ = request_worker(
        options,
        interface,
        payload,
        is_task=True,
        kind=kind,
        preload=with_companions(
            [*assignments.modules_of(modules), *preload, *filter(assignments.is_assignment, modules)]
        ),
        **fields,
    )
    return OneShot(view)
