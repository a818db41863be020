"""A launched rank's process. It becomes the user's script, as near to `python -u` as a fork can be."""

import atexit
import contextlib
import io
import os
import pickle
import signal
import socket
import sys
import time
import traceback
import weakref
from typing import Any, NoReturn

from actorrt._util import threads
from actorrt.actors import scripts, worker_state
from actorrt.actors.serialization.failures import message_of, pack_exception
from actorrt.actors.state import sources
from actorrt.actors.worker import warm_start
from actorrt.actors.worker.exiting import code_of
from actorrt.errors import ActorDied, ActorrtError
from actorrt.gang.messages import PREEMPTED, Failure, is_echo, unpack_plain
from actorrt.gang.rank.member import Member, Membership
from actorrt.gang.rank.reporter import RankConfig, Reporter, TrialStopped
from actorrt.gang.rank.reporting import send_reports_to
from actorrt.gang.rpc import Endpoint, SyncConnection
from actorrt.node import protocol, signals, stack_dumps
from actorrt.storage import log_files
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.wire.codec import encode
from actorrt.wire.frames import pack

_TEXT_CHARS_MAX = 8000
_IMPORT_REPORT_DELAYS_S = (0.25, 0.25, 0.5, 1, 2, 4, 8, 16, 32)


def warm_up() -> None:
    """A one-shot worker that is over once its template has imported what the script will."""


def run_script(
    agent: Endpoint, attempt: int, rank_config: tuple[Any, ...], membership: Membership
) -> NoReturn:
    reporter = Reporter(RankConfig(*rank_config), is_watched=True)
    command, is_script = _ask_agent(agent, attempt, RankConfig(*rank_config).folder)
    member = Member(membership, reporter)
    worker_state.on_sigterm = None
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    stack_dumps.hide_handler()
    member.rendezvous(serves_store=is_script)
    if not is_script:
        _execute(command)
    send_reports_to(reporter)
    member.start_pulse(may_import_torch=True)
    _Script(member).run(command)


def _ask_agent(agent: Endpoint, attempt: int, folder: str) -> tuple[list[str], bool]:
    assert worker_state.setup is not None and worker_state.control is not None
    place = worker_state.setup.spec["context"]
    generation, rank = place["generation"], place["rank"]
    # The rank names its log, since each agent may have a home of its own. A relayed one has a folder already.
    here = place.get("trial_dir") or checkpoint_store.working_folder(folder, generation, rank)
    worker_state.control.send(protocol.MoveLog(log_files.rank_log(here, rank)))
    with contextlib.closing(SyncConnection(agent)) as line:
        folders = os.fsencode(folder), os.fsencode(here)
        answer = line.call("begin", os.getpid(), generation, attempt, rank, place["local_rank"], *folders)
    if isinstance(answer, bytes):
        raise ActorrtError(f"Its agent cannot start it: {unpack_plain(answer)}.")
    command, is_script, variables, packed_sources, streams = unpack_plain(answer[0])
    os.environ.update(variables)
    sources.pin(pickle.loads(packed_sources))
    _take_streams(streams, answer[1])
    return command, is_script


def _take_streams(streams: list[int], fds: list[int]) -> None:
    """`fds` has stdin, and then the `StreamFds` of each stream."""
    assert worker_state.control is not None
    stdin, printed = fds[0], fds[1::3]
    for_daemon = [fd for fd in fds[1:] if fd not in printed]
    worker_state.control.connection.write_fds(encode(protocol.Mirror(streams, []))[:-1], for_daemon)
    for target, fd in enumerate((stdin, printed[0], printed[-1])):
        os.dup2(fd, target)
    for fd in (stdin, *printed):
        os.close(fd)
    # In place, since a library that the template imported may hold these objects.
    for stream, fd in ((sys.stdout, 1), (sys.stderr, 2)):
        assert isinstance(stream, io.TextIOWrapper)
        encoding, errors = stream.encoding, stream.errors
        stream.flush()
        _retired.append(stream.detach())
        unbuffered: Any = io.FileIO(fd, "w", closefd=False)
        io.TextIOWrapper.__init__(stream, unbuffered, encoding, errors, write_through=True)


_retired: list[object] = []


def _drain_output() -> str:
    """Wait until the daemon has logged what was printed, and return the last lines of stderr."""
    assert worker_state.control is not None
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # The script may have closed or replaced it.
            stream.flush()
    if worker_state.control.connection.write(pack(encode(protocol.DrainOutput()))):
        with contextlib.suppress(SystemExit):  # The daemon is gone.
            if isinstance(answer := worker_state.control.receive(), protocol.Drained):
                return answer.last_lines
    return ""


def _execute(command: list[str]) -> NoReturn:
    if edit := sources.find_edit():
        raise ActorrtError(edit)
    # Ignored, so that a notice which it cannot read does not kill it.
    for number in signals.BLOCKED_AT_START:
        signal.signal(number, signal.SIG_IGN)
    signals.reset_for_exec()
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise ActorrtError(f"Cannot run {command[0]}: {error.strerror}.") from None


class _Script:
    def __init__(self, member: Member) -> None:
        assert worker_state.setup is not None
        self._member = member
        self._pid = os.getpid()
        self._has_left = False
        rank, node_id = worker_state.setup.spec["context"]["rank"], worker_state.setup.node_id
        self._title = f"Rank {rank} on node {node_id} ({socket.gethostname()})"

    def run(self, arguments: list[str]) -> NoReturn:
        worker_state.exits_fully = True
        # As in any interpreter. Or the template's finalizers would run while modules are torn down.
        atexit.register(setattr, weakref.finalize, "_shutdown", True)
        atexit.register(self._at_exit)  # Early, so that it runs after the script's own, which may report.
        threads.start_unlisted(_keep_reporting_imports)
        code = 0
        try:
            scripts.run_main(arguments)
        except TrialStopped:
            pass
        except SystemExit as exit_request:
            if code := code_of(exit_request):
                is_text = not isinstance(exit_request.code, int)
                last_words = f": {exit_request.code}" if is_text else f".{_drain_output()}"
                self._fail(f"exited with code {code}{last_words}", "", code)
        except BaseException as error:
            scripts.show_error(error)
            warm_start.note_failure(message := message_of(error))
            lines = "".join(traceback.format_exception(error))
            self._fail(f"raised {type(error).__name__}: {message}", lines, code := 1)
        if not self._has_left:  # An upload needs thread pools, which stop before exit handlers run.
            self._member.reporter.wait_for_uploads()
        raise SystemExit(code)

    def _at_exit(self) -> None:
        # The script is over, and a handler of its own that exits would cut off the word to the controller.
        for number in signal.valid_signals() - {signal.SIGCHLD}:
            if callable(signal.getsignal(number)):
                signal.signal(number, lambda *_: None)
        self._leave(None)

    def _fail(self, how: str, lines: str, code: int) -> None:
        packed = pack_exception(ActorDied("", exit_code=code))
        failure = Failure(
            "ActorDied", f"{self._title} {how}"[:_TEXT_CHARS_MAX], lines[-_TEXT_CHARS_MAX:], packed
        )
        if not is_echo(failure) and os.getpid() == self._pid:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Its exit handlers and files are worth a moment.
        self._leave(failure)

    def _leave(self, failure: Failure | None) -> None:
        if self._has_left or os.getpid() != self._pid:
            return
        self._has_left = True
        warm_start.report_imports()
        _drain_output()  # The reporter may be about to upload the log.
        try:
            self._member.reporter.check_checkpoints()
        except ActorrtError as error:
            failure = failure or Failure("ActorDied", f"{self._title} could not save: {error}")
        with contextlib.suppress(ActorrtError):  # The controller is gone, and this process is next.
            try:
                self._member.reporter.close()
            except OSError as error:
                failure = failure or Failure("ActorDied", f"{self._title} could not save: {error}")
            failure = failure or (PREEMPTED if worker_state.knows_of_preemption else None)
            self._member.leave(failure, None)


def _keep_reporting_imports() -> None:
    """Report the script's imports from time to time, since one that is killed cannot do so at its end."""
    for delay_s in _IMPORT_REPORT_DELAYS_S:
        time.sleep(delay_s)
        warm_start.report_imports()
