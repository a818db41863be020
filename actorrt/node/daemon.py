"""The node daemon: it owns every process tree on its node, and tells the head how each one ended."""

import asyncio
import contextlib
import functools
import logging
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from actorrt._util import linux
from actorrt._util.aio import OwnedTasks, settle
from actorrt.node import protocol, signals, worker_devices
from actorrt.node.child_processes import ChildProcesses, Started
from actorrt.node.env import keep_warm
from actorrt.node.env.runtime_env import RuntimeEnvPreparer
from actorrt.node.head_client import DaemonHeadClient
from actorrt.node.held_states import StoreWithStates
from actorrt.node.logs.actor_logs import ActorLogs
from actorrt.node.reaper import signal_parent
from actorrt.node.setup import NodeSetup
from actorrt.node.template.template_pool import TemplatePool
from actorrt.node.usage_sampler import UsageSampler
from actorrt.node.worker_process import WorkerProcess
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.wire import messages as m
from actorrt.wire import sockets
from actorrt.wire.auth import tls
from actorrt.wire.client import answer_shortage
from actorrt.wire.codec import Message, encode
from actorrt.wire.connection import Connection
from actorrt.wire.frames import pack
from actorrt.wire.listener import Listener
from actorrt.wire.schemas import Death, NodeSpec, node_service, worker_id

logger = logging.getLogger("actorrt")

TIDY_S = 0.25
HEAD_SILENCE_S_MAX = 15.0
STOP_GRACE_S = 1.0
LOST_NODES_MAX = 32
HAND_OVER_STALL_S_MAX = 5.0


class Daemon:
    def __init__(
        self, config: NodeSetup, token: bytes, log_folder: str | None, templates: Sequence[Started] = ()
    ) -> None:
        self._config = config
        self._logs = ActorLogs(log_folder)
        self._token = token
        offer, node_id = config.offer, config.id
        port = config.listener.getsockname()[1] if config.listener else 0
        address = sockets.join_address(config.host, port) if config.host else None
        self._spec: NodeSpec = {
            "resources": offer["resources"],
            "devices": offer["devices"],
            "sources": offer["sources"],
            "id": node_id,
            "is_head": config.is_head,
            "hostname": socket.gethostname(),
            "pid": os.getpid(),
            "scope": linux.local_socket_scope(),
            "local_address": sockets.new_local_address("node"),
            "address": address,
            "labels": {**offer["labels"], NODE_ID_LABEL: node_id},
            "origin": config.origin,
            "keeps_warm": bool(keep_warm.seconds(os.environ)),
        }
        self._ended: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._head = DaemonHeadClient(
            config.head_address,
            token,
            config.head_patience_s,
            self._make_join,
            self._on_order,
            self._end,
        )
        self._children = ChildProcesses(templates)
        self._lost_nodes: deque[str] = deque(maxlen=LOST_NODES_MAX)
        self._store = StoreWithStates(
            node_id,
            address,
            token,
            offer,
            self._lost_nodes,
            lambda owner: self._head.report(m.HoldsObjects(owner)),
            lambda stored: self._head.report(
                m.Stored(self._head.next_serial, stored.object_id, stored.owner, stored.holder)
            ),
        )
        self._workers: dict[str, WorkerProcess] = {}
        self._no_workers = asyncio.Event()
        self._pools: dict[str, TemplatePool] = {}
        self._env_preparer = RuntimeEnvPreparer(
            self._head, self._spec["scope"], is_private=bool(config.first_session)
        )
        self._foreign_gpu_use = worker_devices.ForeignGpuUseMonitor(offer["nvml_indexes"], self._held_gpus)
        self._usage = UsageSampler(offer["devices"].get("GPU", []), offer["nvml_indexes"])
        self._heartbeat_s = TIDY_S
        self._stop_grace_s = STOP_GRACE_S
        self._draining = self._terminating = False
        self._drain_end_s = 0.0
        self._readings = OwnedTasks()

    async def serve(self) -> bool:
        """Run until a stop, a drain or the loss of the head. Returns whether to come back under a new id."""
        loop, keeper_pid = asyncio.get_running_loop(), os.getppid()
        loop.add_signal_handler(signal.SIGTERM, self._on_sigterm)
        loop.add_signal_handler(signals.STOP_NOW, self._end, None)
        if first_session := self._config.first_session:
            self._prewarm(m.Prewarm(*first_session, "", []))
            if guessed := self._config.guessed:
                self._pool_for(first_session[0]).adopt_guess(*guessed)
            self._children.end_started()
        service = node_service(self._spec["id"])
        socks = [sockets.listen(self._spec["local_address"]), self._config.listener]
        listeners = [Listener(sock, self._token, service, self._serve_client) for sock in socks if sock]
        await self._foreign_gpu_use.start()
        self._head.connect()
        beating = asyncio.create_task(self._beat_forever())
        while not self._ended.done():
            await asyncio.wait([self._ended], timeout=TIDY_S)
            self._tidy()
            if self._terminating:
                signal_parent(keeper_pid, signals.STILL_DRAINING)
        error = self._ended.result()
        declared_dead = self._head.was_refused and self._head.joined
        self._head.report(m.Leaving(done=False))
        await self._stop_workers(0 if declared_dead else self._stop_grace_s)
        if not error:
            await self._hand_over_results(keeper_pid)
        beating.cancel()
        self._head.say_goodbye()
        del listeners
        if error and not declared_dead:
            raise error
        if error:
            logger.warning("%s It has killed its workers, and joins again under a new id.", error)
        return declared_dead

    async def _beat_forever(self) -> None:
        while True:
            await asyncio.sleep(self._heartbeat_s)
            usage = self._usage.take(asyncio.get_running_loop().time())
            self._head.beat(
                round(HEAD_SILENCE_S_MAX / self._heartbeat_s),
                self._foreign_gpu_use.shunned,
                usage,
                self._store.use(),
            )

    def _held_gpus(self) -> list[str]:
        return [gpu for worker in self._workers.values() for gpu in worker.setup.devices.get("GPU", ())]

    def _end(self, error: Exception | None) -> None:
        settle(self._ended, error, None)

    def _on_sigterm(self) -> None:
        """Leave as soon as the workers that have a grace period have used it."""
        if not self._terminating:
            self._terminating = True
            # Workers hear first, so that a controller here knows why the head then refuses its trials.
            self._drain(max(self._graces_s(), default=0))
            self._head.report(m.Leaving(done=False))

    def _graces_s(self) -> list[float]:
        return [grace_s for worker in self._workers.values() if (grace_s := worker.setup.spec["grace_s"])]

    def _drain(self, wait_s: float) -> None:
        self._draining, self._drain_end_s = True, time.monotonic() + wait_s
        for worker in self._workers.values():
            worker.send_signal(signals.PREEMPTING)
        asyncio.get_running_loop().call_later(wait_s if self._workers else 0, self._end, None)

    async def _stop_workers(self, grace_s: float) -> None:
        self._no_workers.clear()
        for worker in list(self._workers.values()):
            worker.stop(grace_s, preempted=True)
        if self._workers:
            await self._no_workers.wait()
        for pool in self._pools.values():
            pool.tidy(session_ended=True)
        await self._children.wait_for_all(grace_s)

    async def _hand_over_results(self, keeper_pid: int) -> None:
        """Stay while results are being fetched from here, or states written, unless the stop is forced."""
        left, deadline_s = (0, 0), 0.0
        while (
            (now_left := self._store.unfetched_results())[0] and self._head.connection and self._stop_grace_s
        ):
            if not deadline_s:  # The head tells the callers, now that no more results can come.
                self._head.report(m.Leaving(done=False))
            if now_left != left or self._store.states_being_written:
                left, deadline_s = now_left, time.monotonic() + HAND_OVER_STALL_S_MAX
            elif time.monotonic() > max(deadline_s, self._drain_end_s):
                return
            signal_parent(keeper_pid, signals.STILL_DRAINING)
            await asyncio.sleep(TIDY_S)

    def _tidy(self) -> None:
        self._store.tidy()
        self._children.oom_kills.poll(time.monotonic())
        for session_id, pool in list(self._pools.items()):
            pool.tidy()
            if not pool.running and not any(
                w.setup.spec["job"] == session_id for w in self._workers.values()
            ):
                del self._pools[session_id]

    def _make_join(self, returning: bool, unconfirmed: list[list[object]]) -> m.Join:
        workers = [(worker.setup.actor_id, worker.setup.incarnation) for worker in self._workers.values()]
        holders, shunned = self._store.holders(), self._foreign_gpu_use.shunned
        return m.Join(m.VERSIONS, self._spec, returning, unconfirmed, workers, holders, shunned)

    def _pool_for(self, session_id: str) -> TemplatePool:
        if session_id not in self._pools:
            on_output = functools.partial(self._on_template_output, session_id)
            self._pools[session_id] = TemplatePool(self._children, on_output, self._config.offer)
        return self._pools[session_id]

    def _on_template_output(self, session_id: str, stream: int, text: bytes) -> None:
        self._head.forward(m.Output(session_id, "template", stream, text))

    def _serve_client(self, connection: Connection) -> None:
        def on_messages(batch: list[Any]) -> None:
            for _, request_id, fields, *attached in batch:
                if isinstance(question := m.decode(fields), m.Prewarm):
                    self._prewarm(question)
                    connection.write(pack(encode(m.Answer(request_id))))
                elif isinstance(question, m.ListWorkers | m.ReadStacks | m.ReadLog):
                    self._readings.start(self._answer(connection, request_id, question))
                else:
                    self._store.on_question(connection, request_id, question, *attached)

        connection.on_messages, connection.on_close = on_messages, lambda error: None
        connection.on_lost = functools.partial(answer_shortage, connection)

    def _prewarm(self, asked: m.Prewarm) -> None:
        with contextlib.suppress(OSError):  # The first worker will meet it again, and report it.
            worker_env = worker_devices.gpu_variables((), self._config.offer)
            pool = self._pool_for(asked.session_id)
            if pool.has_guess and not asked.kind:  # The next request will show whether the guess fits.
                return
            template = pool.choose(asked.profile, asked.kind, worker_env, asked.preload)
            if not isinstance(template, str):
                template.preload(asked.kind, asked.preload)

    def _on_order(self, order: Message) -> None:
        match order:
            case m.StartWorker() if self._ended.done() or self._terminating:
                death: Death = {"message": "was not started, as its node is leaving", "preempted": True}
                self._head.report(m.WorkerGone(order.actor_id, order.incarnation, death))
            case m.StartWorker():
                self._start(order)
            case m.Joined(heartbeat_s, lost_nodes):
                self._heartbeat_s = heartbeat_s
                for node_id in lost_nodes:
                    self._on_node_gone(node_id)
            case m.NodeGone(node_id):
                self._on_node_gone(node_id)
            case m.Leave(wait_s, force):
                self._stop_grace_s = 0 if force else STOP_GRACE_S
                self._drain(wait_s)
            case m.SignalWorker(actor_id, number):
                for running in self._workers_of(actor_id):
                    running.send_signal(number)
            case m.ReadStacks(actor_id, with_children):
                self._readings.start(self._report_stacks(actor_id, with_children))
            case m.ReadActivity(actor_id):
                workers = self._workers_of(actor_id)
                activity = workers[-1].activity() if workers else None
                self._head.report(m.Reading("activity", actor_id, activity))
            case m.CheckWaits(actor_id):
                for running in self._workers_of(actor_id):
                    running.check_waits()
            case m.GiveWay(actor_id):
                for running in self._workers_of(actor_id):
                    running.give_way()
            case m.StopWorker(actor_id, incarnation, grace_s):
                if worker := self._workers.get(worker_id(actor_id, incarnation)):
                    worker.stop(grace_s)
                else:  # A group's member is placed, but not started, until all of them are placed.
                    death = {"message": "was stopped before it started"}
                    self._head.report(m.WorkerGone(actor_id, incarnation, death))
            case m.Drop(object_ids):
                for object_id in object_ids:
                    self._store.drop(object_id)
                self._head.report(m.Dropped(object_ids))
            case m.Departed(departed_id):
                self._store.on_departed(departed_id)
                self._env_preparer.forget(departed_id)
                if pool := self._pools.get(departed_id):
                    pool.tidy(session_ended=True)

    def _workers_of(self, actor_id: str) -> list[WorkerProcess]:
        return [worker for worker in self._workers.values() if worker.setup.actor_id == actor_id]

    async def _read_stacks(self, actor_id: str, *, with_children: bool) -> str:
        workers = self._workers_of(actor_id)
        return await workers[-1].read_stacks(with_children=with_children) if workers else "It has ended."

    async def _answer(self, connection: Connection, request_id: int, question: Message) -> None:
        value: Any = None
        error = None
        try:
            match question:
                case m.ListWorkers():
                    value = [*self._logs.ended.values(), *(it.describe() for it in self._workers.values())]
                case m.ReadStacks(actor_id):
                    value = await self._read_stacks(actor_id, with_children=True)
                case m.ReadLog():
                    value = list(self._logs.read(*question))
        except (OSError, ValueError) as cause:
            error = ("ActorrtError", f"Node {self._config.id} cannot read that: {cause}")
        connection.write(pack(encode(m.Answer(request_id, value, error))))

    async def _report_stacks(self, actor_id: str, with_children: bool) -> None:
        text = await self._read_stacks(actor_id, with_children=with_children)
        self._head.report(m.Reading("stacks", actor_id, text))

    def _on_node_gone(self, node_id: str) -> None:
        self._store.on_departed(node_id)
        if node_id not in self._lost_nodes:
            self._lost_nodes.append(node_id)
            for worker in self._workers.values():
                worker.fence(node_id)

    def _start(self, order: m.StartWorker) -> None:
        spec, config = self._spec, self._config
        setup = protocol.WorkerSetup(
            *order,
            token=self._token,
            head_address=config.head_address,
            head_patience_s=config.head_patience_s,
            node_id=spec["id"],
            node_local_address=spec["local_address"],
            node_address=spec["address"],
            node_labels=spec["labels"],
            tls_files=tls.files,
            lost_nodes=list(self._lost_nodes),
            has_real_gpus=any(gpu in config.offer["real_gpus"] for gpu in order.devices.get("GPU", ())),
        )
        worker_env = worker_devices.worker_variables(order.spec, order.devices, config.offer)
        is_plain = not (order.spec["log_path"] or ("gang" in order.spec and order.spec["is_task"]))
        own_log = self._logs.path_of(order.actor_id) if is_plain else None
        self._logs.on_started(order.actor_id)
        pool = self._pool_for(order.spec["job"])
        worker = WorkerProcess(setup, worker_env, pool, self._head, self._on_gone, own_log)
        if self._workers.setdefault(worker.id, worker) is worker:
            worker.start(self._env_preparer)

    def _on_gone(self, gone: m.WorkerGone) -> None:
        gone_id = worker_id(gone.actor_id, gone.incarnation)
        self._logs.on_ended(self._workers.pop(gone_id).describe())
        self._store.on_departed(gone_id)
        self._head.report(gone)
        if not self._workers:
            self._no_workers.set()
        if (self._draining and not self._workers) or (self._terminating and not self._graces_s()):
            self._end(None)
