"""One worker, as its daemon sees it: from the order to start it until its process tree is gone."""

import asyncio
import contextlib
import functools
import os
import shlex
import signal
import time
from collections.abc import Callable

from actorrt._util import linux
from actorrt.node import protocol, signals, stack_dumps
from actorrt.node.child_processes import Channels
from actorrt.node.env.runtime_env import RuntimeEnvPreparer
from actorrt.node.head_client import DaemonHeadClient
from actorrt.node.logs import actor_logs
from actorrt.node.logs.capture import STDERR, Capture
from actorrt.node.logs.mirror import MirroredCapture
from actorrt.node.logs.throttle import Throttle
from actorrt.node.reaper import describe_exit, send_signal
from actorrt.node.template.template_pool import TemplatePool, TemplateProcess
from actorrt.wire import messages as m
from actorrt.wire.codec import Message
from actorrt.wire.frames import unpack
from actorrt.wire.schemas import Activity, Death, WorkerInfo, worker_id
from actorrt.wire.shared_memory import explain_shortage


class WorkerProcess:
    def __init__(
        self,
        setup: protocol.WorkerSetup,
        worker_env: dict[str, str],
        templates: TemplatePool,
        head: DaemonHeadClient,
        on_gone: Callable[[m.WorkerGone], None],
        own_log: str | None,
    ) -> None:
        """`own_log` is where its output goes if it belongs to no run."""
        self.id = worker_id(setup.actor_id, setup.incarnation)
        self.kind = setup.spec["kind"]
        self.setup = setup
        self._worker_env = worker_env
        self._templates = templates
        self._head = head
        self._on_gone = on_gone
        self._channels: Channels | None = None
        self._template: TemplateProcess | None = None
        self._pid: int | None = None
        self._profile = setup.profile
        self._fetch: asyncio.Task[None] | None = None
        self._preempted = self._is_warned = self._was_killed = self._must_give_way = False
        self._start_error: MemoryError | None = None
        self._forked_at_s = 0.0
        self._cold_reason: str | None = None
        self._outcome: protocol.WorkerResult | None = None
        self._kill_timer: asyncio.TimerHandle | None = None
        self._own_log = own_log
        self._throttles: dict[int, Throttle] = {}
        self._printed_bytes = 0
        self._functions: list[str] = []
        self._last_task: memoryview | None = None
        self._started_s = time.time()
        self._reading_stacks = asyncio.Lock()

    def describe(self) -> WorkerInfo:
        spec, context = self.setup.spec, self.setup.spec["context"]
        gang = spec.get("gang") if spec["is_task"] else None
        group = spec["interface"].get("group")
        return {
            "id": self.setup.actor_id,
            "label": spec["interface"]["label"],
            "name": spec["name"],
            "run": gang.rsplit("/", 2)[0] if gang else spec.get("run"),
            "gang": gang,
            "rank": context.get("rank", 0),
            "role": "{job_name} {task_index}".format(**context) if "job_name" in context else None,
            "group": (spec["gang"], group[0]) if group else None,
            "functions": self._functions if "lease" in spec else None,
            "running": self._running_function(),
            "started_s": self._started_s,
            "has_ended": False,
        }

    def _running_function(self) -> str | None:
        """A task worker's process name is the start of its function's name, unless it is idle."""
        if not (self._functions and self._pid):
            return None
        if (shown := linux.process_name(self._pid)) == protocol.IDLE_PROCESS_NAME.encode():
            return None
        alike = [name for name in self._functions if name.encode(errors="replace")[:15] == shown]
        return " or ".join(alike) or shown.decode(errors="replace") or None

    def start(self, preparer: RuntimeEnvPreparer) -> None:
        session_id = self.setup.spec["job"]

        def notify(text: str) -> None:
            self._head.forward(
                m.Output(session_id, "actorrt", STDERR, os.fsencode(f"Node {self.setup.node_id} {text}\n"))
            )

        def on_fetched(fetch: asyncio.Task[None]) -> None:
            error = None if fetch.cancelled() else fetch.exception()
            if self._fetch is fetch and not fetch.cancelled():
                self._fetch = None
                self._fail_to_start(error) if error else self.start(preparer)

        try:
            prepared = preparer.prepare(session_id, self.setup.profile, notify)
        except OSError as error:
            self._fail_to_start(error)
            return
        if isinstance(prepared, asyncio.Task):
            self._fetch = prepared
            prepared.add_done_callback(on_fetched)
        else:
            self._profile, self.setup = prepared[0], self.setup._replace(package_folder=prepared[1])
            self.start_over(None)

    def _fail_to_start(self, error: BaseException) -> None:
        self._close_channels()
        if isinstance(error, Exception):
            error = explain_shortage(error, "start a worker")
        self._report_gone({"message": f"could not be started: {error}"})

    def fence(self, node_id: str) -> None:
        if self._pid is None:
            self.setup.lost_nodes.append(node_id)
        elif self._channels and not self.setup.spec["is_task"]:
            self._channels.send(protocol.Fence(node_id))

    def give_way(self) -> None:
        self._must_give_way = True
        if self._pid is not None and self._channels:
            self._channels.send(protocol.EndWhenIdle())

    def check_waits(self) -> None:
        if self._pid is not None and self._channels and not self.setup.spec["is_task"]:
            self._channels.send(protocol.ReportWaits())

    def start_over(self, cold_reason: str | None) -> None:
        self._close_channels()
        spec, profile = self.setup.spec, self._profile
        try:
            choice = cold_reason or self._templates.choose(
                profile, self.kind, self._worker_env, spec["preload"], is_actor=not spec["is_task"]
            )
            self._channels = channels = Channels(self._capture(), self._on_message)
            if isinstance(choice, str):
                self._template, self._cold_reason = None, choice
                pid = self._templates.children.start(
                    unpack(profile), channels, self.on_exit, worker_env=self._worker_env
                )
                self.on_started(pid)
            else:
                self._template = choice
                self._cold_reason = self._templates.left_out(self.kind, spec["preload"]).reason
                choice.fork(self, spec, self._worker_env, channels.child_fds)
        except OSError as error:
            self._fail_to_start(error)

    def _capture(self) -> Capture:
        if self._own_log:
            return Capture(self._on_lines, self._own_log, actor_logs.PART_BYTES_MAX)
        return Capture(self._on_lines, self.setup.spec["log_path"])

    def on_started(self, pid: int) -> None:
        assert self._channels is not None
        self._pid, self._forked_at_s = pid, time.monotonic()
        linux.prefer_as_oom_victim(pid)
        try:
            # Only now, so that a fork which the daemon never heard of cannot have run anything.
            self._channels.send(self.setup)
        except MemoryError as error:
            self._start_error = error
            self.send_signal(signal.SIGKILL)
            return
        if self._must_give_way:
            self.give_way()
        if self._is_warned:
            send_signal(pid, signals.PREEMPTING)
        if self.setup.spec["is_task"]:
            self._report_ready("", None)

    def send_signal(self, number: int) -> None:
        self._is_warned |= number == signals.PREEMPTING
        self._was_killed |= number == signal.SIGKILL
        if self._pid is not None:
            send_signal(self._pid, number)

    async def read_stacks(self, *, with_children: bool) -> str:
        async with self._reading_stacks:
            if self._pid is None:
                return "It waits for its template's imports."
            return await (stack_dumps.read_tree if with_children else stack_dumps.read)(self._pid)

    def activity(self) -> Activity | None:
        if self._pid is None:
            return None
        try:
            written = self._printed_bytes + stack_dumps.own_written_bytes(self._pid)
            return {"written": written, "is_stopped": linux.is_stopped(self._pid)}
        except OSError:
            return None

    def stop(self, grace_s: float, *, preempted: bool = False) -> None:
        """SIGTERM, and SIGKILL after the grace."""
        self._preempted |= preempted
        if self._pid is None:
            self._fetch = None
            if self._template:
                self._template.withdraw(self)
            self._close_channels()
            self._report_gone({"message": "was stopped before it started"})
            return
        if self._kill_timer:
            self._kill_timer.cancel()
        elif grace_s:
            send_signal(self._pid, signals.DISMISSED)
            send_signal(self._pid, signal.SIGTERM)
        self._kill_timer = asyncio.get_running_loop().call_later(grace_s, self.send_signal, signal.SIGKILL)

    def on_exit(self, wait_status: int, template_end: str | None = None) -> None:
        """`template_end` is how its template ended, if that is why it did."""
        if self._kill_timer:
            self._kill_timer.cancel()
        tail = self._close_channels()
        self._pid = None
        if self._start_error:
            self._fail_to_start(self._start_error)
            return
        how, signal_number, exit_code = describe_exit(wait_status)
        # An engine's SIGTERM to every process may end it before its daemon does.
        self._preempted |= self._is_warned and signal_number == signal.SIGTERM
        if signal_number == signal.SIGKILL and not (self._was_killed or template_end):
            how += self._templates.children.oom_kills.explain_kill(self._forked_at_s, time.monotonic())
        death: Death = {"message": how + tail, "signal": signal_number, "exit_code": exit_code}
        if template_end:
            death["message"] = f"was killed because its template {template_end}{tail}"
            death["template_lost"] = True
        if self._last_task is not None:
            death["last_task"], self._last_task = self._last_task[0], None  # Unmap it now.
        if outcome := self._outcome:
            death["message"] = outcome.summary
            if outcome.error is not None:
                death["error"] = outcome.error
            if outcome.value is not None:
                death["value"] = outcome.value
        self._report_gone(death)

    def _close_channels(self) -> str:
        tail = self._channels.close() if self._channels else ""  # Its last messages may need the channels.
        self._channels = None
        while self._throttles:
            self._throttles.popitem()[1].flush()
        return tail

    def _on_message(self, message: Message) -> None:
        match message:
            case protocol.Ready(local_address, address):
                self.setup = self.setup._replace(payload=b"")  # It is too late to start over.
                self._report_ready(local_address, address)
            case protocol.CountReferences(changes):
                self._head.report(m.Counted(self._head.next_serial, changes))
            case protocol.WorkerResult():
                self._outcome = message
            case protocol.RunsFunction(name):
                self._functions.append(name)
            case protocol.MoveLog(path) if self._channels:
                self._channels.capture.log_path = path
            case protocol.Mirror(streams, fds) if self._channels:
                (old := self._channels.capture).close()
                self._channels.capture = MirroredCapture(self._on_lines, old.log_path, streams, fds)
            case protocol.ShareLastTask([fd]):
                with contextlib.suppress(OSError):  # Its caller then counts all its tasks as started.
                    self._last_task = linux.Mapping(fd, 8).view().cast("Q")
                os.close(fd)
            case protocol.DrainOutput() if self._channels:
                self._channels.send(protocol.Drained(self._channels.capture.drain()))
            case protocol.Imported(modules):
                # The ranks of a run keep their GPUs across restarts.
                keeps_gpus = "world_size" in self.setup.spec["context"] and self._outcome is None
                self._templates.record_imports(
                    self._profile, self.kind, modules, self._template, keeps_gpus=keeps_gpus
                )
            case protocol.NeedsCold(reason):
                self._templates.all_cold = reason

    def _on_lines(self, stream: int, text: bytes) -> None:
        self._printed_bytes += len(text)
        if stream not in self._throttles:
            self._throttles[stream] = Throttle(functools.partial(self._on_dropped, stream))
        if self._throttles[stream].admits(text):
            self._forward(stream, text)

    def _on_dropped(self, stream: int, size_bytes: int) -> None:
        name = "stderr" if stream == STDERR else "stdout"
        notice = f"Dropped {size_bytes} bytes of {name}, which came too fast."
        info = self.describe()
        target = shlex.quote((info["gang"] and info["run"]) or info["id"])
        self._forward(STDERR, os.fsencode(f"{notice} Its log has the latest: actorrt logs {target}\n"))

    def _forward(self, stream: int, text: bytes) -> None:
        spec = self.setup.spec
        self._head.forward(
            m.Output(spec["job"], f"{spec['interface']['label']} pid={self._pid}", stream, text)
        )

    def _report_ready(self, local_address: str, address: str | None) -> None:
        setup = self.setup
        self._head.report(
            m.WorkerReady(setup.actor_id, setup.incarnation, local_address, address, self._cold_reason)
        )

    def _report_gone(self, death: Death) -> None:
        if self._preempted and "value" not in death:
            death = {
                **death,
                "message": "was stopped because its node is leaving the cluster",
                "preempted": True,
            }
        self._on_gone(m.WorkerGone(self.setup.actor_id, self.setup.incarnation, death))
