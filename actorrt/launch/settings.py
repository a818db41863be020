"""What an agent's flags mean, checked before anything is started."""

import argparse
import contextlib
import math
import os
import re
import shutil
import signal
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from actorrt.actors.scripts import script_arguments
from actorrt.gang.topology import DistributedConfig
from actorrt.launch import devices
from actorrt.launch.errors import LaunchError
from actorrt.launch.ranks.torchrun_logs import LogSettings
from actorrt.resources.offer import Offer
from actorrt.runs.arguments import count_range

BACKENDS = ("static", "c10d", "etcd", "etcd-v2", "actorrt")
_DEFAULT_PORTS = {"c10d": 29400, "etcd": 2379}
_DURATIONS = {
    "join_timeout": 600.0,
    "timeout": 900.0,  # The same, for static.
    "last_call_timeout": 5.0,
    "read_timeout": 60.0,
    "keep_alive_interval": 5.0,
    "keep_alive_max_attempt": 3.0,
}
_OTHER_CONF = (
    "is_host",
    "protocol",
    "etcd_prefix",
    "ca_cert",
    "cacert",
    "ssl_cert",
    "cert",
    "ssl_cert_key",
    "key",
)

Notify = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Rendezvous:
    backend: str  # Never "etcd-v2", which is only a name.
    host: str  # For the backend "actorrt", the whole address.
    port: int
    run_id: str
    serves: bool | None  # None: if the endpoint is on this host, and free.
    local_addr: str
    join_timeout_s: float
    last_call_s: float
    read_timeout_s: float
    silence_s: float  # After which an agent counts as dead.
    conf: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class LaunchSettings:
    rendezvous: Rendezvous
    least: int
    most: int
    node_rank: int | None
    max_restarts: int
    role: str
    rank_variables: list[dict[str, str]]  # One for each local rank.
    command: list[str]
    is_script: bool  # Then `command` is what follows `python`, and runs in a fork.
    signals: list[signal.Signals]
    shutdown_timeout_s: float
    deadline: DistributedConfig  # Of this, only what --progress-timeout sets.
    logs: LogSettings
    run_name: str | None
    storage: str | None

    @property
    def program(self) -> str:
        """The script, module or program."""
        return self.command[self.command[0] == "-m"]


def settings_of(flags: argparse.Namespace, offer: Offer, notify: Notify) -> LaunchSettings:
    _refuse_or_note(flags, notify)
    least, most = count_range("--nnodes", flags.nnodes)
    if flags.max_restarts < 0:
        raise LaunchError(f"--max-restarts must be 0 or more, not {flags.max_restarts}.")
    rendezvous = _rendezvous(flags, least, most, notify)
    if rendezvous.backend == "static" and not 0 <= flags.node_rank < most:
        raise LaunchError(
            f"--node-rank must be from 0 to {most - 1}, not {flags.node_rank}. --nnodes sets that range."
        )
    command, is_script = _command(flags)
    timeout = flags.shutdown_timeout or os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT") or "30"
    return LaunchSettings(
        rendezvous=rendezvous,
        least=least,
        most=most,
        node_rank=flags.node_rank if rendezvous.backend == "static" else None,
        max_restarts=flags.max_restarts,
        role=flags.role,
        rank_variables=devices.rank_variables(
            devices.worker_count(flags.nproc_per_node, offer), offer, is_virtual=flags.virtual_local_rank
        ),
        command=command,
        is_script=is_script,
        signals=[_signal(name.strip()) for name in flags.signals_to_handle.split(",") if name.strip()],
        shutdown_timeout_s=_number("--shutdown-timeout", timeout),
        deadline=_deadline(flags.progress_timeout, is_script=is_script),
        logs=LogSettings.of(flags),
        run_name=flags.run_name or None,
        storage=flags.storage or None,
    )


def _refuse_or_note(flags: argparse.Namespace, notify: Notify) -> None:
    if flags.numa_binding:
        raise LaunchError("--numa-binding is not supported. Drop it, or bind in the script or with numactl.")
    if flags.logs_specs not in ("", "default"):
        raise LaunchError(
            f"--logs-specs {flags.logs_specs} is a plug-in of torchrun. Use --log-dir and --tee."
        )
    reasons = {
        "monitor_interval": "a worker's end is noticed at once",
        "start_method": "workers are forked from a template",
        "event_log_handler": "events go to the run's journal",
    }
    for name, reason in reasons.items():
        if getattr(flags, name):
            notify(f"--{name.replace('_', '-')} is ignored: {reason}.")


def _number(name: str, text: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise LaunchError(f"{name} must be a number that is 0 or more, not {text!r}.")


def _deadline(text: str, *, is_script: bool) -> DistributedConfig:
    if not text:
        return DistributedConfig()
    if not is_script:
        raise LaunchError(
            "--progress-timeout cannot see the progress of another program. Drop --no-python and PYTHON_EXEC."
        )
    if text == "auto":
        return DistributedConfig().with_learned_timeout()
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return DistributedConfig(progress_timeout_s=float(text), counts_collectives=True)
    raise LaunchError(f"--progress-timeout must be auto, or a number of seconds above 0, not {text!r}.")


def _switch(name: str, text: str) -> bool:
    if text.lower() not in ("1", "true", "t", "yes", "y", "0", "false", "f", "no", "n"):
        raise LaunchError(f"{name} must be true or false, not {text!r}.")
    return text[0] in "1tTyY"


def _rendezvous(flags: argparse.Namespace, least: int, most: int, notify: Notify) -> Rendezvous:
    backend, endpoint, run_id = flags.rdzv_backend, flags.rdzv_endpoint.strip(), flags.rdzv_id
    conf = _conf(flags.rdzv_conf, notify)
    durations = {name: _number(name, conf.get(name, str(default))) for name, default in _DURATIONS.items()}
    if flags.standalone or (backend == "static" and most == 1 and not (endpoint or flags.master_port)):
        if least > 1:
            raise LaunchError(f"--standalone is one agent, so it cannot have --nnodes {flags.nnodes}.")
        backend, endpoint, run_id = "c10d", "127.0.0.1:0", str(uuid.uuid4())
        durations.update(last_call_timeout=0)
    elif backend not in BACKENDS:
        raise LaunchError(f"--rdzv-backend must be one of {', '.join(BACKENDS)}, not {backend!r}.")
    elif backend == "static":
        host = f"[{flags.master_addr.strip('[]')}]" if ":" in flags.master_addr else flags.master_addr
        endpoint = endpoint or f"{host}:{flags.master_port or 29500}"
        durations.update(join_timeout=durations["timeout"])
    elif flags.node_rank or flags.master_port:
        notify(
            "--node-rank and --master-port are ignored: only the static backend uses "
            f"them, and this launch uses {backend}."
        )
    backend = backend.removesuffix("-v2")
    host, port = (endpoint or "auto", 0) if backend == "actorrt" else _split(endpoint, backend)
    if backend != "actorrt" and not port and least > 1:
        raise LaunchError("Other agents cannot find port 0. Give a port in --rdzv-endpoint.")
    is_host = _switch("is_host", conf["is_host"]) if "is_host" in conf else None
    return Rendezvous(
        backend=backend,
        host=host,
        port=port,
        run_id=run_id,
        serves=flags.node_rank == 0 if backend == "static" else is_host,
        local_addr=flags.local_addr,
        join_timeout_s=durations["join_timeout"],
        last_call_s=durations["last_call_timeout"],
        read_timeout_s=durations["read_timeout"],
        silence_s=max(1.0, durations["keep_alive_interval"] * durations["keep_alive_max_attempt"]),
        conf=conf,
    )


def _conf(text: str, notify: Notify) -> dict[str, str]:
    conf = {}
    for entry in filter(str.strip, text.split(",")):
        name, _, value = map(str.strip, entry.partition("="))
        if not (name and value):
            raise LaunchError(f"--rdzv-conf takes KEY=VALUE pairs, not {entry!r}.")
        if (name, value) == ("store_type", "file"):
            raise LaunchError("store_type=file is not supported. Give a HOST:PORT in --rdzv-endpoint.")
        if name not in _DURATIONS and name not in _OTHER_CONF:
            notify(f"{name} in --rdzv-conf is ignored.")
        conf[name] = value
    return conf


def _split(endpoint: str, backend: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]*)(?::(\d{1,5}))?", endpoint)
    port = int(found[2] or _DEFAULT_PORTS.get(backend, -1)) if found else -1
    if not found or not 0 <= port < 65536:
        raise LaunchError(f"The endpoint must be HOST:PORT, with an IPv6 host in brackets, not {endpoint!r}.")
    return found[1].strip("[]") or "localhost", port


def _command(flags: argparse.Namespace) -> tuple[list[str], bool]:
    words = [flags.script, *flags.arguments]
    if flags.no_python and not flags.run_path:
        if flags.module:
            raise LaunchError("--no-python and -m contradict each other. Drop one.")
        if not shutil.which(flags.script):
            raise LaunchError(f"{flags.script!r} is not a program on PATH or an executable file.")
        return words, False
    if flags.module and not flags.run_path:
        words.insert(0, "-m")
    elif not os.path.exists(flags.script):
        raise LaunchError(
            f"There is no script {flags.script!r}. For a module add -m, for a program --no-python."
        )
    python = sys.executable if flags.run_path else os.environ.get("PYTHON_EXEC", sys.executable)
    if not shutil.which(python):
        raise LaunchError(f"PYTHON_EXEC is {python!r}, which is not a program on PATH or an executable file.")
    return (words, True) if script_arguments([python, *words]) else ([python, "-u", *words], False)


def _signal(name: str) -> signal.Signals:
    if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP"):
        raise LaunchError(
            f"--signals-to-handle takes names such as SIGTERM,SIGUSR1, and cannot handle {name!r}."
        )
    return signal.Signals[name]
