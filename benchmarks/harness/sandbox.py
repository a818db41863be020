"""Takes one measurement: a fresh program, in namespaces and folders of its own."""

import math
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import contract
from benchmarks.harness.model import SUBJECT, Case, Failure, Hang, Measurement, Workload

REPOSITORY = Path(__file__).resolve().parents[2]
_SITE_FOLDER = "site"
_OUTPUT_KEPT_CHARS = 8000
_EXCEPTION_LINE = re.compile(r"^[\w.]+(?:Error|Exception|Result|Died)\b.*", re.MULTILINE)

# These would point a system at a cluster outside, or make Python behave unlike a user's.
_DROPPED_VARIABLES = {
    "ACTORRT_ADDRESS",
    "ACTORRT_KEEP_WARM",
    "ACTORRT_TOKEN",
    "DASK_SCHEDULER_ADDRESS",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONUNBUFFERED",
    "RAY_ADDRESS",
}


_Run = tuple[str, str] | Failure  # What the program returned, as text, and what it printed.


class SandboxUnavailable(Exception):
    pass


class Sandbox:
    def __init__(self) -> None:
        self._unshare = _working_unshare_command()
        self._runs: dict[tuple[str, ...], list[_Run]] = {}
        self._taken: Counter[tuple[str, str]] = Counter()
        self._unread: dict[tuple[str, str], _Run] = {}  # The other half of a pair that took turns.

    def measure(self, workload: Workload, case: Case) -> Measurement:
        workload = replace(workload, figure=case.figure or workload.figure)
        pair = [it for it in workload.cases if it.system in (SUBJECT, workload.takes_turns_with)]
        if len(pair) == 2 and case in pair:
            run = self._run_in_turns(workload, case, pair[1 - pair.index(case)])
        else:
            run = self._run(workload, case) if workload.figure is None else self._shared_run(workload, case)
        return run if isinstance(run, Failure) else _parse_figure(*run, workload)

    def _shared_run(self, workload: Workload, case: Case) -> _Run:
        """The nth repeat of each figure of a program comes from that program's nth run."""
        runs = self._runs.setdefault(tuple(_program(workload, case)), [])
        repeat = self._taken[workload.name, case.system]
        self._taken[workload.name, case.system] += 1
        if repeat == len(runs):
            runs.append(self._run(workload, case))
        return runs[repeat]

    def _run_in_turns(self, workload: Workload, case: Case, partner: Case) -> _Run:
        """Runs both, each in its own sandbox, and keeps the partner's run until that is asked for."""
        if unread := self._unread.pop((workload.name, case.system), None):
            return unread

        def run(case: Case, end: socket.socket) -> _Run:
            with end:  # If this program fails, the other sees the socket close and goes on alone.
                return self._run(workload, case, end.fileno())

        ends = socket.socketpair()
        ends[1].send(b"1")  # The first turn.
        with ThreadPoolExecutor() as threads:
            own, self._unread[workload.name, partner.system] = threads.map(run, (case, partner), ends)
        return own

    def _run(self, workload: Workload, case: Case, turns_fd: int | None = None) -> _Run:
        # A short prefix: Unix socket paths below it must fit in 107 bytes.
        with tempfile.TemporaryDirectory(prefix="b") as folder, tempfile.TemporaryFile() as output:
            scratch = Path(folder)
            _hide_packages(case.hidden_packages, scratch)
            first_process = [sys.executable, "-m", "benchmarks.harness.pid_one", str(case.time_limit_s)]
            environment = _environment(scratch)
            if turns_fd is not None:
                environment[contract.TURNS_VARIABLE] = str(turns_fd)
            if workload.run_again:
                environment["ACTORRT_KEEP_WARM"] = "600"
            exit_code = subprocess.run(
                [*self._unshare, *first_process, str(1 + workload.run_again), *_program(workload, case)],
                cwd=scratch,
                env=environment,
                pass_fds=() if turns_fd is None else (turns_fd,),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            ).returncode
            output.seek(0)
            printed = output.read().decode(errors="replace")[-_OUTPUT_KEPT_CHARS:]
            if exit_code != 0:
                return Failure(_reason(exit_code, printed, case), printed)
            return _read_figure(scratch, workload), printed


def _working_unshare_command() -> list[str]:
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", *as_root, "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    try:
        probe = subprocess.run([*command, "true"], capture_output=True, text=True)
    except FileNotFoundError:
        problem = "`unshare`, from util-linux, is not installed"
    else:
        if probe.returncode == 0:
            return command
        problem = probe.stderr.strip()
    raise SandboxUnavailable(
        "Benchmarks run only in a network namespace that has nothing but loopback, because some peers "
        f"contact outside addresses as they start. None can be made here: {problem}. Run as root (in a "
        "container, with CAP_SYS_ADMIN and CAP_NET_ADMIN), or allow unprivileged user namespaces."
    )


def _hide_packages(names: tuple[str, ...], scratch: Path) -> None:
    """Through `sitecustomize`, which also reaches the interpreters that the system starts."""
    (scratch / _SITE_FOLDER).mkdir()
    if names:
        source = f"import sys; sys.modules.update(dict.fromkeys({names!r}))"
        (scratch / _SITE_FOLDER / "sitecustomize.py").write_text(source)


def _program(workload: Workload, case: Case) -> list[str]:
    assignments = [f"{name}={value}" for name, value in (workload.arguments | case.arguments).items()]
    code = [case.function or workload.function, case.adapter or ""]
    return [sys.executable, "-m", "benchmarks.harness.program", *code, *assignments]


def _environment(scratch: Path) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES} | {
        "ACTORRT_HOME": str(scratch / "actorrt-home"),
        "HOME": str(scratch),
        "PYTHONPATH": f"{REPOSITORY}:{scratch / _SITE_FOLDER}",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then does not look for a route to the outside.
        "RAY_USAGE_STATS_ENABLED": "0",
        "TMPDIR": str(scratch),
    }


def _reason(exit_code: int, printed: str, case: Case) -> str:
    if exit_code == contract.TIMED_OUT_EXIT_CODE:
        return f"not finished after {case.time_limit_s} s"
    return ": ".join([f"exit code {exit_code}", *_EXCEPTION_LINE.findall(printed)[-1:]])


def _read_figure(scratch: Path, workload: Workload) -> str:
    # The figure file is empty unless the function returned, which even a whole program must do.
    text = (scratch / contract.FIGURE_FILE).read_text()
    if text and workload.whole_program:
        text = (scratch / contract.RUN_TIME_FILE).read_text()
    return text


def _parse_figure(text: str, printed: str, workload: Workload) -> Measurement:
    if workload.figure is not None:
        text = dict(line.partition("=")[::2] for line in text.splitlines()).get(workload.figure, "")
    if text == contract.HUNG:
        return Hang()
    try:
        figure = float(text)
    except ValueError:
        figure = math.nan
    return figure if 0 < figure < math.inf else Failure(f"no usable figure: {text!r}", printed)
