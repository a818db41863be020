"""A worker's main function, whether it was forked or started cold."""

import _signal
import asyncio
import contextlib
import faulthandler
import importlib
import os
import pickle
import signal
import warnings
from typing import Any, NoReturn

import uvloop

from actorrt._util import linux
from actorrt.actors import cuda, loops, worker_state
from actorrt.actors.client import runtime_env, session
from actorrt.actors.debugger import hook as debugger_hook
from actorrt.actors.serialization import definitions, failures, pickling
from actorrt.actors.state import import_watch
from actorrt.actors.worker import exiting, multiprocessing_children, rehearsal, warm_start
from actorrt.actors.worker.call_executor import CallExecutor
from actorrt.node import protocol, signals, stack_dumps
from actorrt.node.daemon_connection import DaemonConnection
from actorrt.wire import references, sockets
from actorrt.wire.auth import tls
from actorrt.wire.auth.handshake import ServerHandshake
from actorrt.wire.connection import Connection
from actorrt.wire.listener import Listener
from actorrt.wire.schemas import worker_id

RESULT_BYTES_MAX = 1 << 20
_ACTOR_THREAD_PATIENCE_S = 2.0
_KILLED_THREAD_PATIENCE_S = 0.25
_FALL_ASLEEP_S = 0.1


def warm_up() -> None:
    """Pay once, before any fork, for what libraries set up on first use."""
    importlib.import_module("actorrt.actors.client.handle")  # A worker may get one with no file left to open.
    for module in ("receiving", "settings.warning_filters"):  # Nearly every program's state needs these.
        importlib.import_module(f"actorrt.actors.state.{module}")
    ServerHandshake(b"", "")
    uvloop.new_event_loop().close()
    faulthandler.enable()
    definitions.binds_in_main = True
    multiprocessing_children.install()
    debugger_hook.install()
    import_watch.stop_in_worker()


def prepare(is_spare: bool) -> None:
    """Rehearse a worker's start: in a spare for the actor that it will be, or in a template for all forks."""
    with contextlib.suppress(OSError, ImportError):  # A worker will meet it too, and report it.
        if is_spare:
            loops.actor_loop = uvloop.new_event_loop()
            rehearsal.in_spare(loops.actor_loop)
        else:
            rehearsal.in_template()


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


def main(control: DaemonConnection) -> NoReturn:
    setup = control.receive()
    assert isinstance(setup, protocol.WorkerSetup)
    _Worker(control, setup).run()


class _Worker:
    def __init__(self, control: DaemonConnection, setup: protocol.WorkerSetup) -> None:
        self._control = control
        self._setup = setup
        self._executor: CallExecutor | None = None
        self._listeners: list[Listener] = []

    def run(self) -> NoReturn:
        setup, spec = self._setup, self._setup.spec
        worker_state.setup, worker_state.pid, worker_state.control = setup, os.getpid(), self._control
        self._references = references.counter = references.ReferenceCounter(
            worker_id(setup.actor_id, setup.incarnation),
            lambda changes: self._control.send(protocol.CountReferences(changes)),
            is_worker=True,
        )
        stack_dumps.install_handler()
        tls.files = setup.tls_files
        linux.set_process_name(spec["interface"]["label"])
        runtime_env.inherit(setup.profile, spec["worker_env"])
        warm_start.watch()
        _signal.signal(signal.SIGTERM, self._on_sigterm)
        os.register_at_fork(after_in_child=self._restore_sigterm)
        code = 0
        try:
            self._run_once() if spec["is_task"] else self._run_actor()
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
                protocol.WorkerResult(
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
        loads = pickling.load_stored if self._setup.spec["detached"] else pickling.loads
        try:
            function, args, kwargs = loads(self._setup.payload)
        except ModuleNotFoundError as error:
            if self._setup.node_address:
                node = self._setup.node_id
                error.add_note(
                    f"Node {node} lacks it. Install it there, or ship it with init(working_dir=...)."
                )
            raise
        if not self._setup.spec["is_task"] and cuda.needs_gpus_for_torch():
            cuda.check_installation()
        return function(*args, **kwargs)

    def _run_once(self) -> None:
        value = pickle.dumps(self._call_payload())  # Plain data, so a fresh process is spared our pickler.
        if len(value) > RESULT_BYTES_MAX:
            raise ValueError(
                f"The result pickles to {len(value)} bytes, and the limit is {RESULT_BYTES_MAX}."
            )
        self._control.send(protocol.WorkerResult(None, value, "returned"))

    def _run_actor(self) -> None:
        loop = loops.actor_loop = loops.actor_loop or uvloop.new_event_loop()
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
        setup = self._setup
        socks = [sockets.listen(local_address := sockets.new_local_address("worker"))]
        address = None
        if setup.node_address:
            host = sockets.split_address(setup.node_address)[0]
            socks.append(sockets.listen(sockets.join_address(host, 0)))
            address = sockets.join_address(host, socks[-1].getsockname()[1])
        worker_state.ready = ready = protocol.Ready(local_address, address)
        # The listeners exist first so that a child forked by the constructor closes them.
        service = worker_id(setup.actor_id, setup.incarnation)
        self._listeners = [Listener(sock, setup.token, service, self._serve) for sock in socks]
        with contextlib.nullcontext() if setup.spec["interface"]["coroutines"] else loops.outside_loop():
            instance = self._call_payload()
        is_lease = "lease" in setup.spec  # A worker for tasks serves its connection by itself.
        self._executor = instance if is_lease else CallExecutor(instance, setup.spec, setup.lost_nodes)
        worker_state.count_served = self._executor.count_served
        self._control.connection.after_read = self._read_orders
        self._control.connection.watch(asyncio.get_running_loop())
        self._read_orders()
        warm_start.report_imports()
        self._references.flush()  # The head keeps the values in its arguments only until it is ready.
        self._control.send(ready)

    def _read_orders(self) -> None:
        while self._executor and self._control.inbox:
            if isinstance(order := self._control.inbox.popleft(), protocol.Fence):
                self._executor.fence(order.node_id)
            elif isinstance(order, protocol.EndWhenIdle):
                self._executor.end_when_idle()  # type: ignore[attr-defined]  # Only a lease is told so.
            else:  # Another thread looks, once this one is asleep again.
                current = session.current()
                current.call_later(_FALL_ASLEEP_S, current.wait_reporter().report_now)

    def _serve(self, connection: Connection) -> None:
        assert self._executor is not None
        self._executor.serve(connection)
