"""A trainable that runs a command, and reports the results in its output."""

import fcntl
import os
import random
import select
import shlex
import signal
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from actorrt._util import linux
from actorrt.actors.client.context import context
from actorrt.actors.scripts import script_arguments
from actorrt.actors.serialization import assignment_search
from actorrt.actors.state import sources
from actorrt.actors.worker import warm_start
from actorrt.errors import CommandFailed
from actorrt.gang.rank.reporting import get_checkpoint, report, save_on_request
from actorrt.node.logs.lines import Lines, StderrTail
from actorrt.node.reaper import describe_exit, signal_group
from actorrt.node.signals import reset_for_exec
from actorrt.runs.formatting.text import in_shell
from actorrt.tune.files import command_script, hydra_output
from actorrt.tune.files.command_failure import FailureLine
from actorrt.tune.files.command_line import CommandLine
from actorrt.tune.files.command_output import ResultFinder

STOP_GRACE_S = 5.0
_STDOUT, _STDERR, _RESULTS = 1, 2, -1
_READ_BYTES = 1 << 16
_POLL_S = 0.05  # Only where no descriptor can signal the end of a wait.


class Command:
    _can_save = False

    def __init__(self, line: CommandLine, metrics: list[str], patterns: list[str], pausable: bool) -> None:
        self.line = line
        self._metrics = metrics
        self.patterns = patterns
        self.fixed_variables: list[str] = []  # Those that its sweep file sets for every trial.
        self._saves_on_request = pausable
        self.script = script_arguments(line.words)
        program = line.words[0] if self.script is None else self.script[self.script[0] == "-m"]
        self.__name__ = os.path.basename(program)
        self.__qualname__ = os.path.abspath(program)  # Templates keep each script's imports apart by this.
        self._command_words = line.words
        # Runs of release 0.1.0 must keep their fingerprint, and had no `when_false`.
        described = ascii((line, patterns)).replace(", when_false={}", "")
        self._fingerprint = f"{zlib.crc32(described.encode()):08x}"

    @property
    def _preload(self) -> list[str]:
        return assignment_search.in_script(self.script) if self.script else []

    def __call__(self, config: dict[str, Any]) -> None:
        save_on_request(_mark_pause)
        trial = context()
        words, env = self.line.fill(config, trial.trial_id or "", trial.trial_dir or "")
        if (app := hydra_output.find_hydra_app(words)) is not None:
            outputs = os.path.join(trial.trial_dir or "", f"hydra-{trial.generation}")
            words = hydra_output.with_output_folder(words, app, outputs)
        script, shown = script_arguments(words), in_shell(words, env)
        if script is not None and not command_script.comes_too_late(env):
            random_state = random.getstate()
            with tempfile.TemporaryFile() as notes:
                try:
                    self._follow(
                        lambda: command_script.become_script(script, env, notes, random_state), shown
                    )
                finally:
                    command_script.pass_on(notes)
        elif edit := sources.find_edit():
            raise CommandFailed(edit)
        else:
            self._follow(lambda: _execute(words if script is None else [sys.executable, *script], env), shown)

    def _follow(self, become: Callable[[], NoReturn], shown: str) -> None:
        self._report(become, shown, ResultFinder(self._metrics, self.patterns))

    def _report(
        self, become: Callable[[], NoReturn], shown: str, finder: ResultFinder, results_fd: int | None = None
    ) -> None:
        """Call `become` in a child process and report its results. Raises if it fails or has none."""
        run = _Run(become, results_fd)
        result_count = run.follow(finder)
        command = f"\nIts command: {shown}"
        if run.wait_status:
            warm_start.note_failure(quoted := run.tail.quoted())
            how = describe_exit(run.wait_status)[0]
            if (line := run.failure.find()) and os.WIFEXITED(run.wait_status):
                more = quoted if len(run.tail.lines()) > 1 else ""
                raise CommandFailed(f"{self.__name__} {how}: {line}{command}{more}")
            raise CommandFailed(f"{self.__name__} {how}.{command}{quoted}")
        if self._metrics and not result_count:
            raise CommandFailed(f"{self.__name__} {finder.describe_absence()}{command}")


def _mark_pause(folder: str) -> None:
    """A command's state cannot be saved. After a pause it is run again, and its known results are skipped."""
    Path(folder, "paused").touch()


def _execute(words: list[str], env: dict[str, str]) -> NoReturn:
    reset_for_exec()
    try:
        os.execvpe(words[0], words, {"PYTHONUNBUFFERED": "1", **os.environ, **env})
    except (OSError, ValueError) as error:
        print(f"Cannot run {shlex.quote(words[0])}: {error}", file=sys.stderr, flush=True)
    os._exit(127)


class _Run:
    """One child process, in a process group of its own. Its results are on `results_fd`, or in its output."""

    def __init__(self, become: Callable[[], NoReturn], results_fd: int | None) -> None:
        self.failure = FailureLine()
        self.wait_status = 0
        self.tail = StderrTail()
        pipes = {stream: os.pipe() for stream in (_STDOUT, _STDERR)}
        self._pid = os.fork()
        if not self._pid:
            try:
                os.setpgid(0, 0)
                for stream, (ours, theirs) in pipes.items():
                    os.dup2(theirs, stream)
                    os.close(ours)
                    os.close(theirs)
                if results_fd is not None:
                    os.close(results_fd)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                become()
            finally:
                os._exit(1)
        for _, theirs in pipes.values():
            os.close(theirs)
        self._streams = {ours: stream for stream, (ours, _) in pipes.items()}
        self._result_streams = [*pipes] if results_fd is None else [_RESULTS]
        if results_fd is not None:
            self._streams[results_fd] = _RESULTS
        self._lines = {stream: Lines() for stream in self._streams.values()}

    def follow(self, finder: ResultFinder) -> int:
        """Report results until the command ends, and count them. If `report` stops the trial, end it."""
        paused, count = get_checkpoint(), 0
        known_count = paused.metrics["training_iteration"] if paused else 0
        try:
            for result in self._results(finder):
                count += 1
                if count > known_count:
                    report(result)
            return count
        except BaseException:
            self._stop()
            raise
        finally:
            # What it left running. Until it is reaped, its id is not reused.
            signal_group(self._pid, signal.SIGKILL)
            self.wait_status = os.waitpid(self._pid, 0)[1]

    def _results(self, finder: ResultFinder) -> Iterator[dict[str, Any]]:
        for stream, data in self._output():
            if stream == _STDERR:
                self.tail.add(data)
            for line in self._lines[stream].feed(data):
                if stream == _STDERR:
                    self.failure.add(line)
                if stream in self._result_streams and (result := finder.read(line)) is not None:
                    yield result
        if (result := finder.finish()) is not None:
            yield result

    def _stop(self) -> None:
        signal_group(self._pid, signal.SIGTERM)
        signal.signal(signal.SIGALRM, lambda *_: signal_group(self._pid, signal.SIGKILL))
        signal.setitimer(signal.ITIMER_REAL, STOP_GRACE_S)
        for _ in self._output():  # It may print as it cleans up, and must not block on that.
            pass
        # A shell script ends at once, while the Python that it started may still be closing its W&B run.
        while _RESULTS in self._lines and len(self._streams) > 1 and signal.getitimer(signal.ITIMER_REAL)[0]:
            for fd in select.select(list(self._streams), [], [], _POLL_S)[0]:
                self._read(fd, _READ_BYTES)
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _output(self) -> Iterator[tuple[int, bytes]]:
        """Pass on and yield what it prints until it ends, which a pipe that it handed down would hide."""
        ended = linux.open_process(self._pid)
        wakers = [] if ended is None else [ended]
        try:
            while not os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                for fd in select.select([*wakers, *self._streams], [], [], None if wakers else _POLL_S)[0]:
                    if fd != ended:
                        yield self._read(fd, _READ_BYTES)
        finally:
            for fd in wakers:
                os.close(fd)
        for fd in select.select(list(self._streams), [], [], 0)[0]:
            yield self._read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ))
        for stream in self._lines:
            yield stream, b""

    def _read(self, fd: int, size: int) -> tuple[int, bytes]:
        stream, data = self._streams[fd], os.read(fd, size)
        if not data:
            del self._streams[fd]
            os.close(fd)
        if stream != _RESULTS:
            echo = sys.stdout if stream == _STDOUT else sys.stderr
            echo.buffer.write(data)
            echo.buffer.flush()
        return stream, data
