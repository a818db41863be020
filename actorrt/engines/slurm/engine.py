"""Nodes from Slurm: those of the allocation that a run starts in, or else batch jobs."""

import asyncio
import contextlib
import getpass
import json
import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from actorrt._util.home_folder import home_dir
from actorrt.engines.base import ARGUMENT_BYTES_MAX, ClusterRun, Engine, EngineError, NodeGroup, UnitState
from actorrt.engines.run_host import say
from actorrt.engines.slurm import allocation, log
from actorrt.engines.slurm.options import as_pattern, log_path, read_options, with_shape
from actorrt.engines.slurm.queue import SlurmQueue, call
from actorrt.engines.slurm.sbatch import SbatchCall
from actorrt.resources.gpus import MASK
from actorrt.runs.formatting.text import in_shell
from actorrt.wire.auth.tokens import TOKEN_VARIABLE

_LOG_POLL_S = 0.1
_CLIENT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


class _Submitted(NamedTuple):
    job_id: str
    log_path: str
    log_start: int  # Where its own output begins.


class SlurmEngine(Engine):
    poll_s = 0.2  # `SlurmQueue` caches squeue's answers.

    def __init__(self, prefix: str, options: Mapping[str, Any], token: bytes) -> None:
        super().__init__(prefix, options, token)
        self._interface = read_options(options).interface
        self._queue = SlurmQueue(prefix)
        self._steps: allocation.SlurmSteps | None = None  # It is set while a run is hosted here.
        self._submitted: dict[str, _Submitted] = {}  # By run.

    @cached_property
    def head_host(self) -> str | None:
        return None if allocation.node_count() is None else allocation.own_host(self._interface)

    def check(self, group: NodeGroup) -> None:
        read_options(self.options, [group])

    def describe(self, run: ClusterRun) -> str:
        if (granted := allocation.node_count()) is None:
            return self._batch_of_run(run).as_shell_command()
        lines, first = [f"In Slurm job {os.environ['SLURM_JOB_ID']}: a head here, and then"], 0
        for name, group in allocation.fitted(run, granted).units.items():
            lines.append(shlex.join(allocation.step_command(name, group, "HEAD:PORT", first)))
            first += group.count
        return "\n".join([*lines, in_shell([sys.executable, *run.arguments], run.variables), ""])

    @contextlib.asynccontextmanager
    async def hosting(self, run: ClusterRun) -> AsyncIterator[ClusterRun]:
        """Host a run in this allocation. Slurm's time-limit warning, SIGUSR1, is treated as SIGTERM."""
        if int(os.environ.get("SLURM_STEP_NUM_TASKS") or 1) > 1:
            raise EngineError("Start actorrt once, without srun. It calls srun itself.")
        options, warned = read_options(self.options, run.groups), asyncio.Event()
        if unused := [*options.sbatch, *(["signal"] if "signal" in self.options else [])]:
            say(
                f"This is Slurm job {os.environ['SLURM_JOB_ID']} already, so it ignores: {', '.join(unused)}."
            )

        def on_warning() -> None:
            say("The time limit is near. The script is sent SIGTERM.")
            warned.set()
            os.kill(os.getpid(), signal.SIGTERM)

        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, on_warning)
        self._steps = allocation.SlurmSteps(self._secret)
        try:
            yield allocation.fitted(run, allocation.node_count() or 0)
        finally:
            self._steps = None
        # Slurm takes a job that ends within its grace time for one that has finished.
        if await allocation.is_in_grace_time() or (warned.is_set() and _may_requeue(options.requeues_max)):
            say("Requeueing the job.")
            await call(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]])

    async def start_nodes(self, name: str, group: NodeGroup, head_address: str) -> None:
        if self._steps:
            await self._steps.start(name, group, head_address)
            return
        options, path = read_options(self.options, [group]), _node_log(name)
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        # The autoscaler replaces a node that is preempted, if it is still needed.
        asked = {"output": as_pattern(path), "no-requeue": None} | with_shape(options.sbatch, [group])
        asked["nodes"] = str(group.count)
        if options.warning_s is not None:
            asked["signal"] = f"TERM@{options.warning_s}"
        await self._submit(SbatchCall(name, asked, allocation.step_command(name, group, head_address), {}))

    async def submit(self, run: ClusterRun) -> None:
        earlier = self._log_of(run, "%j")  # A file that the user names may hold other runs.
        start = os.path.getsize(earlier) if os.path.isfile(earlier) else 0
        job_id = await self._submit(self._batch_of_run(run))
        path = self._log_of(run, job_id)
        self._submitted[run.name] = _Submitted(job_id, path, start if path == earlier else 0)
        say(f"Submitted Slurm job {job_id}. Its log is {path}")

    async def states(self) -> dict[str, UnitState]:
        return self._steps.states() if self._steps else await self._queue.states()

    async def output(self, name: str) -> AsyncIterator[bytes]:
        """Follow the Slurm job's log. When the log shows its start or its end, squeue is called early."""
        (_, path, offset), phase = self._submitted[name], "pending"
        awaits_start, has_failed = True, False
        while phase != "ended":
            await asyncio.sleep(_LOG_POLL_S)
            phase = await self._queue.phase_of(name)  # First, so that the last reading has everything.
            awaits_start |= phase == "running"  # It may be requeued.
            try:
                while data := await asyncio.to_thread(log.read, path, offset):
                    offset += len(data)
                    text = log.without_last_line(name, data)
                    if text != data or (awaits_start and phase == "pending"):
                        awaits_start = False
                        self._queue.expect_change()
                    yield text
            except OSError as error:  # A shared file system may be back in a moment.
                if not has_failed:
                    say(f"{path} cannot be read now: {error.strerror}. The job goes on.")
                has_failed = True
        if not os.path.exists(path):
            say(f"There is no {path}. The job never started, or its nodes cannot write to that folder.")

    def directions(self, name: str) -> str:
        job_id, path, _ = self._submitted[name]
        return f"To follow it: `tail -f {shlex.quote(path)}`. To cancel it: `scancel {job_id}`."

    async def stop(self, name: str) -> None:
        if self._steps:
            await self._steps.stop(name)
            return
        await self._queue.cancel(name)
        with contextlib.suppress(OSError):  # A node's log stays if it holds more than Slurm's remarks.
            lines = log.read(path := _node_log(name), 0).splitlines()
            if all(b" CANCELLED AT " in line or b"Job step aborted" in line for line in lines):
                os.unlink(path)

    @property
    def _secret(self) -> dict[str, str]:
        return {TOKEN_VARIABLE: os.fsdecode(self.token)}

    def _log_of(self, run: ClusterRun, job_id: str) -> str:
        given = read_options(self.options, run.groups).sbatch
        if not (pattern := given.get("output")):
            return _run_log(run.name)
        named = log_path(pattern, {"j": job_id, "x": run.name, "u": getpass.getuser()})
        return os.path.abspath(os.path.join(given.get("chdir") or "", named))

    def _batch_of_run(self, run: ClusterRun) -> SbatchCall:
        options, most = read_options(self.options, run.groups), sum(group.count for group in run.groups)
        asked = {"output": as_pattern(_run_log(run.name))} | with_shape(options.sbatch, run.groups)
        asked["nodes"] = str(most) if run.least == most else f"{run.least}-{most}"
        if "no-requeue" not in asked:
            asked["requeue"] = None
        if options.warning_s is not None:
            asked["signal"] = f"B:USR1@{options.warning_s}"
        inner = {"requeue-at-limit": options.requeues_max, "interface": options.interface}
        fields = run.to_fields() | {"options": {key: value for key, value in inner.items() if value}}
        fields["variables"] = list(run.variables)  # Their values travel in the job's environment.
        # As ASCII on one line: sbatch refuses a carriage return, and reads directives in any line.
        text = json.dumps(fields)
        if len(text) > ARGUMENT_BYTES_MAX:
            raise ValueError(
                f"The command comes to {len(text):,} bytes in the batch script, and the limit is "
                f"{ARGUMENT_BYTES_MAX:,}. Put long texts in files."
            )
        return SbatchCall(
            run.name, asked, [sys.executable, "-m", "actorrt.engines.slurm.batch_entry", text], run.variables
        )

    async def _submit(self, batch: SbatchCall) -> str:
        """Submit a Slurm job, without the variables of any allocation that this process runs in."""
        env = {
            key: value
            for key, value in os.environ.items()
            if key in _CLIENT_VARIABLES or not (key == MASK or key.startswith(("SLURM_", "SLURMD_", "SRUN_")))
        }
        env |= batch.variables | self._secret
        return await self._queue.submit(batch.name, batch.words, batch.script, env)


def _may_requeue(requeues_max: int) -> bool:
    may = int(os.environ.get("SLURM_RESTART_COUNT") or 0) < requeues_max
    if requeues_max and not may:
        say(f"The job is not requeued again, as requeue-at-limit is {requeues_max}.")
    return may


def _run_log(name: str) -> str:
    return os.path.abspath(f"slurm-{name}.out")


def _node_log(name: str) -> str:
    return os.path.join(home_dir(), "slurm", f"{name}.out")
