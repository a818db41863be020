"""The worker's side: the standard pdb, which reads its commands from the caller by way of the head."""

import concurrent.futures
import contextlib
import io
import itertools
import linecache
import os
import pdb
import sys
import threading
import traceback
from types import FrameType, TracebackType
from typing import Any

from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.actors.worker.output import wait_until_read
from actorrt.errors import ActorrtError
from actorrt.wire import messages as m
from actorrt.wire.codec import Message

_TEXT_CHARS_MAX = 1 << 20
# Their frames call the user's code in a worker.
_RUNTIME = (
    "actorrt.",
    "asyncio.",
    "concurrent.futures.",
    "multiprocessing.",
    "threading.",
    "runpy.",
    "importlib.",
)

_local = threading.local()
_prompt_numbers = itertools.count()
_is_unattended = False  # Nobody answered, so later breakpoints do not ask again.


def set_trace(frame: FrameType, *, header: str | None = None, commands: list[str] | None = None) -> None:
    if _is_unattended:
        return
    sys.settrace(None)  # A step may have led here, and must not stop in the debugger itself.
    if getattr(_local, "pid", None) != os.getpid():
        _local.pid, _local.debugger = os.getpid(), RemotePdb(Channel())
    debugger = _local.debugger  # The same one each time, so that it keeps what the user has set.
    if header is not None:
        debugger.message(header)
    debugger.rcLines += commands or ()
    debugger.set_trace(frame)


def _ask(question: Message) -> Any:
    answer: concurrent.futures.Future[Any] = concurrent.futures.Future()
    session.current().head.ask(
        question, lambda value, error: answer.set_exception(error) if error else answer.set_result(value)
    )
    return answer.result()


def _worker_title() -> str:
    assert worker_state.setup is not None
    return f"{worker_state.setup.spec['interface']['label']} pid={os.getpid()}"


class Channel(io.TextIOBase):
    """pdb's stdin and stdout. What is written goes to the caller when pdb next waits for a line."""

    def __init__(self) -> None:
        self.place = ""  # The file and line at which pdb has stopped.
        self._id = f"{session.current().client_id}/{threading.get_ident()}"
        self._unsent = io.StringIO()
        self._is_open = False

    def write(self, text: str) -> int:
        if self._unsent.tell() < _TEXT_CHARS_MAX <= self._unsent.tell() + len(text):
            self._unsent.write(f"{text[:_TEXT_CHARS_MAX]}\n[The rest of this output is left out.]\n")
        elif self._unsent.tell() < _TEXT_CHARS_MAX:
            self._unsent.write(text)
        return len(text)

    def readline(self, size: int | None = -1) -> str:  # type: ignore[override]
        """The user's next line. With nobody to ask, it says so and gives what makes pdb go on."""
        global _is_unattended
        if _is_unattended:
            return ""
        text, newline, prompt = self._take_unsent().rpartition("\n")
        try:
            return str(self._request("line", text + newline, prompt))
        except ActorrtError as error:
            _is_unattended = True
            print(f"Skipping breakpoints in this process, from {self.place} on. {error}", file=sys.stderr)
            return ""

    def fetch_sources(self, paths: list[str]) -> None:
        """Get these files and a notebook's cells from the caller, as this node may not have them."""
        with contextlib.suppress(ActorrtError):
            for path, text in self._request("sources", "\0".join(paths), "").items():
                linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path

    def leave(self, *, has_quit: bool) -> None:
        """Let the next worker have its turn."""
        if text := self._take_unsent().strip():  # As from `p x;; continue`.
            print(text)
        if self._is_open:
            self._is_open = False
            with contextlib.suppress(ActorrtError):
                _ask(m.LeaveDebugger(self._id, has_quit))

    def _take_unsent(self) -> str:
        text, self._unsent = self._unsent.getvalue(), io.StringIO()
        return text

    def _request(self, wanted: Any, text: str, prompt: str) -> Any:
        assert worker_state.setup is not None
        # Earlier output must reach the caller first. The daemon's answer follows it on one connection.
        wait_until_read()
        _ask(m.ReadActivity(worker_state.setup.actor_id))
        self._is_open = True
        return _ask(m.AskCaller(self._id, next(_prompt_numbers), _worker_title(), wanted, text, prompt))


def _is_runtime(frame: FrameType) -> bool:
    name = f"{frame.f_globals.get('__name__')}."
    return name.startswith(_RUNTIME) or (frame.f_code.co_filename == "<string>" and frame.f_back is None)


def _user_frames(innermost: FrameType) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(innermost) if not _is_runtime(frame)]


class RemotePdb(pdb.Pdb):
    def __init__(self, channel: Channel) -> None:
        stream: Any = channel
        super().__init__(stdin=stream, stdout=stream, nosigint=True)
        self.prompt = f"({_worker_title()}) (Pdb) "
        self._channel = channel
        self._fetched: set[str] = set()

    def stop_here(self, frame: FrameType) -> bool:
        """Steps pass over the runtime's frames. One that leaves the user's code ends the debugging."""
        if (stops := super().stop_here(frame)) and _is_runtime(frame):
            if not _user_frames(frame):
                self.set_continue()
            return False
        return stops

    def interaction(self, frame: FrameType | None, tb: Any) -> None:
        assert frame is not None
        self._fetch_sources(_user_frames(frame))
        self._channel.place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        super().interaction(frame, tb)

    def get_stack(
        self, f: FrameType | None, t: TracebackType | None
    ) -> tuple[list[tuple[FrameType, int]], int]:
        """The stack from the user's outermost frame on."""
        stack, index = super().get_stack(f, t)
        hidden = next(
            (place for place, entry in enumerate(stack[:index]) if not _is_runtime(entry[0])), index
        )
        return stack[hidden:], index - hidden

    def set_continue(self) -> None:
        self._channel.leave(has_quit=False)
        super().set_continue()

    def set_quit(self) -> None:
        self._channel.leave(has_quit=True)
        super().set_quit()

    def do_EOF(self, arg: str) -> bool | None:
        if not _is_unattended:
            return super().do_EOF(arg)
        self.clear_all_breaks()
        self.set_continue()
        return True

    def do_interact(self, arg: str) -> None:
        stream: Any = self._channel
        own, (sys.stdin, sys.stdout, sys.stderr) = (sys.stdin, sys.stdout, sys.stderr), [stream] * 3
        try:
            super().do_interact(arg)
        finally:
            sys.stdin, sys.stdout, sys.stderr = own

    def _fetch_sources(self, frames: list[FrameType]) -> None:
        paths = {it.f_code.co_filename for it in frames if it.f_globals.get("__name__") == "__main__"}
        paths |= {it.f_code.co_filename for it in frames if not linecache.getlines(it.f_code.co_filename)}
        if paths - self._fetched:
            self._fetched |= paths
            self._channel.fetch_sources(sorted(paths))
