"""A worker's main function, whether it was forked or started cold."""

import _signal
import asyncio
import contextlib
import faulthandler
import importlib.util
import os
import signal
import socket
import warnings
from typing import Any, NoReturn

import uvloop

from actorrt._util import linux
from actorrt.actors import cuda, loops, worker_state
from actorrt.actors.client import (
    runtime_env,
    session,
)
from actorrt.actors.serialization import definitions, failures, pickling
from actorrt.actors.state import import_watch
from actorrt.actors.worker import exiting, multiprocessing_children, warm_start
from actorrt.actors.worker.call_executor import Executor
from actorrt.node import protocol, signals, stack_dumps
from actorrt.node.daemon_connection import Control
from actorrt.wire import sockets
from actorrt.wire.auth import tls
from actorrt.wire.auth.handshake import ServerHandshake
from actorrt.wire.connection import Connection
from actorrt.wire.listener import Listener
from actorrt.wire.schemas import worker_id

RESULT_BYTES_MAX = 1 << 20
_ACTOR_THREAD_PATIENCE_S = 2.0
_KILLED_THREAD_PATIENCE_S = 0.25
_FALL_ASLEEP_S = 0.1


def rehearse() -> None:
    """Pay once, before any fork, for what libraries set up on first use."""
    ServerHandshake(b"", "")
    uvloop.new_event_loop().close()
    faulthandler.enable()
    definitions.binds_in_main = True
    multiprocessing_children.install()
    import_watch.rest_in_worker()


def prepare(for_task: bool) -> None:
    """In a spare: copy now the pages that an actor is going to touch, which is most of its start-up."""
    if for_task:
        return
    loop = loops.hosting_loop = uvloop.new_event_loop()
    near, far = socket.socketpair()
    sender, receiver = Control(near), Control(far)
    sender.send(protocol.Imported([]))
    receiver.receive()
    receiver.connection.watch(loop)
    loop.call_later(0, loop.stop)
    loop.run_forever()
    for control in (sender, receiver):
        control.connection.close()
    with sockets.listen(sockets.new_local_address("spare")):
        ServerHandshake(b"", "")
    importlib.util.find_spec("actorrt_has_no_such_module")


def read_settings() -> dict[tuple[str, str], str]:
    """In a template: the process-wide settings that a library's import must not change for other workers."""
    from actorrt.actors.state.settings import library_settings

    groups = library_settings.GROUPS.keys() - {"logging", "loguru"}  # Libraries set up loggers of their own.
    found = {
        (module.partition(".")[0], str(key)): repr(value)
        for group in groups
        for (module, (_, key)), value in library_settings.read_group(group).items()
    }
    raising = [it for it in warnings.filters if it[0] == "error" and it[2].__module__ == "builtins"]
    return {**found, ("warnings", "filters"): repr(raising)}


def main(control: Control) -> NoReturn:
    begin = control.receive()
    assert isinstance(begin, protocol.Begin)
    _Worker(control, begin).run()


class _Worker:
    def __init__(self, control: Control, begin: protocol.Begin) -> None:
        self._control = control
        self._begin = begin
        self._executor: Executor | None = None
        self._listeners: list[Listener] = []

    def run(self) -> NoReturn:
        begin, spec = self._begin, self._begin.spec
        worker_state.begin, worker_state.pid, worker_state.control = begin, os.getpid(), self._control
        stack_dumps.offer()
        tls.files = begin.tls_files
        linux.set_process_name(spec["interface"]["label"])
        runtime_env.inherit(begin.profile, spec["worker_env"])
        warm_start.watch()
        _signal.signal(signal.SIGTERM, self._on_sigterm)
        os.register_at_fork(after_in_child=self._restore_sigterm)
        code = 0
        try:
            self._run_task() if spec["is_task"] else self._run_actor()
        except SystemExit as exit_request:
            if worker_state.exits_fully:
                raise
            code = exiting.code_of(exit_request)
        except BaseException as error:
            code = 1
            message = failures.message_of(error)
            where = (
                "raised" if spec["is_task"] or self._executor else "failed to start: its constructor raised"
            )
            warm_start.note_failure(message)
            self._control.send(
                protocol.Outcome(
                    failures.pack_exception(error), None, f"{where} {type(error).__name__}: {message[:1000]}"
                )
            )
        warm_start.report_imports()
        exiting.leave(
            code, None if spec["is_task"] and not code else _ACTOR_THREAD_PATIENCE_S, self._drop_actor
        )

    def _on_sigterm(self, *_: object) -> None:
        if worker_state.on_sigterm and not signals.is_pending(signals.DISMISSED):
            worker_state.on_sigterm()
            return
        exiting.leave(-signal.SIGTERM, _KILLED_THREAD_PATIENCE_S, self._drop_actor)

    def _restore_sigterm(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _drop_actor(self) -> None:
        if self._executor:
            self._executor.instance = None

    def _call_payload(self) -> Any:
        loads = pickling.load_stored if self._begin.spec["detached"] else pickling.loads
        try:
            function, args, kwargs = loads(self._begin.payload)
        except ModuleNotFoundError as error:
            if self._begin.node_address:
                node = self._begin.node_id
                error.add_note(
                    f"Node {node} lacks it. Install it there, or ship it with init(working_dir=...)."
                )
            raise
        if not self._begin.spec["is_task"] and cuda.needs_gpus_for_torch():
            cuda.check_installation()
        return function(*args, **kwargs)

    def _run_task(self) -> None:
        value = pickling.dumps(self._call_payload(), "the task's result")
        if len(value) > RESULT_BYTES_MAX:
            raise ValueError(
                f"A task's result may pickle to {RESULT_BYTES_MAX} bytes, and this one takes {len(value)}."
            )
        self._control.send(protocol.Outcome(None, value, "returned"))

    def _run_actor(self) -> None:
        loop = loops.hosting_loop = loops.hosting_loop or uvloop.new_event_loop()
        failure: list[BaseException] = []

        def construct() -> None:
            try:
                self._construct()
            except BaseException as error:
                failure.append(error)
                loop.stop()

        loop.call_soon(construct)
        while not failure:  # A method may stop the loop, but that does not end an actor.
            loop.run_forever()
        raise failure[0]

    def _construct(self) -> None:
        begin = self._begin
        socks = [sockets.listen(local_address := sockets.new_local_address("worker"))]
        address = None
        if begin.node_address:
            host = sockets.split_address(begin.node_address)[0]
            socks.append(sockets.listen(sockets.join_address(host, 0)))
            address = sockets.join_address(host, socks[-1].getsockname()[1])
        worker_state.ready = ready = protocol.Ready(local_address, address)
        # The listeners exist first so that a child forked by the constructor closes them.
        service = worker_id(begin.actor_id, begin.incarnation)
        self._listeners = [Listener(sock, begin.token, service, self._serve) for sock in socks]
        with contextlib.nullcontext() if begin.spec["interface"]["coroutines"] else loops.outside_loop():
            instance = self._call_payload()
        self._executor = Executor(instance, begin.spec, begin.lost_nodes)
        worker_state.count_served = self._executor.count_served
        self._control.connection.after_read = self._read_orders
        self._control.connection.watch(asyncio.get_running_loop())
        self._read_orders()
        warm_start.report_imports()
        self._control.send(ready)

    def _read_orders(self) -> None:
        while self._executor and self._control.inbox:
            if isinstance(order := self._control.inbox.popleft(), protocol.Fence):
                self._executor.fence(order.node_id)
            else:  # Another thread looks, once this one is asleep again.
                current = session.current()
                current.call_later(_FALL_ASLEEP_S, current.watch_waits().tell_now)

    def _serve(self, connection: Connection) -> None:
        assert self._executor is not None
        self._executor.serve(connection)
