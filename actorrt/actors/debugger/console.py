"""The caller's side: it shows the prompts of stopped workers, one at a time, on a thread of its own."""

import contextlib
import linecache
import os
import signal
import sys
import threading
import time

from actorrt.actors.client.printer import Printer
from actorrt.actors.debugger import keyboards, screen
from actorrt.actors.debugger.keyboards import END_OF_INPUT, INTERRUPT, POLL_S, Busy, Keyboard, Unattended
from actorrt.wire import messages as m
from actorrt.wire.client import Client

# A command that runs for longer gives up its worker's turn, as it may wait for a rank that is stopped too.
COMMAND_S_MAX = 5.0
_CLOSE_S_MAX = 2.0


class Console:
    """`on_message` and `close` are called on the session's thread."""

    def __init__(self, head: Client, printer: Printer) -> None:
        self._head, self._printer = head, printer
        self._changed = threading.Condition()
        self._requests: dict[str, m.AskCaller] = {}  # By debugger, oldest first.
        self._turn: m.AskCaller | None = None  # The last request of the debugger whose turn it is.
        self._commanded_s = 0.0
        self._told: set[str] = set()  # The debuggers that have said that they wait.
        self._keyboard: Keyboard | None = None
        self._thread: threading.Thread | None = None

    def on_message(self, message: m.AskCaller | m.LeaveDebugger) -> None:
        self._on_request(message) if isinstance(message, m.AskCaller) else self._on_left(message)

    def _on_request(self, request: m.AskCaller) -> None:
        if request.wanted == "sources":
            self._answer(request, _read_sources(request.text.split("\0")))
            return
        with self._changed:
            self._requests[request.debugger_id] = request
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="actorrt debugger", daemon=True)
                self._thread.start()

    def _on_left(self, left: m.LeaveDebugger) -> None:
        with self._changed:
            self._requests.pop(left.debugger_id, None)
            self._told.discard(left.debugger_id)
            if self._turn and self._turn.debugger_id == left.debugger_id:
                self._turn = None
                while left.has_quit and self._requests:  # The user has had enough of those that wait, too.
                    self._answer(self._requests.popitem()[1], END_OF_INPUT)
            self._changed.notify()

    def close(self) -> None:
        """Forget every request, and return once the terminal is as it was."""
        with self._changed:
            self._requests.clear()
            self._turn, thread = None, self._thread
            self._changed.notify()
        if thread:
            thread.join(_CLOSE_S_MAX)

    def _answer(self, request: m.AskCaller, value: object, refusal: str | None = None) -> None:
        self._head.ask(m.AnswerDebugger(request.debugger_id, request.number, value, refusal))

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not (self._requests or self._turn):
                    self._thread = None
                    screen.give_back()
                    return
                if not (request := self._next_request()):
                    self._changed.wait(POLL_S)
            if request:
                self._serve_request(request)

    def _next_request(self) -> m.AskCaller | None:
        if self._turn and (request := self._requests.get(self._turn.debugger_id)):
            return request
        if self._turn and time.monotonic() - self._commanded_s < COMMAND_S_MAX:
            return None
        return next(iter(self._requests.values()), None)

    def _is_open(self, request: m.AskCaller) -> bool:
        return self._requests.get(request.debugger_id) is request

    def _serve_request(self, request: m.AskCaller) -> None:
        line = refusal = None
        try:
            keyboard = self._keyboard = self._keyboard or keyboards.choose()
            line = self._converse(keyboard, request)
        except Busy as reason:
            assert self._keyboard is not None
            screen.give_back()
            self._announce(self._keyboard, f"is at a breakpoint. {reason}")
            time.sleep(POLL_S)
            return
        except Unattended as reason:
            refusal = str(reason)
        except Exception as error:  # The worker must not wait for ever.
            refusal = f"Its caller cannot read commands: {error!r}."
        with self._changed:
            if self._is_open(request):
                del self._requests[request.debugger_id]
                self._commanded_s = time.monotonic()
                self._answer(request, line, refusal)

    def _converse(self, keyboard: Keyboard, request: m.AskCaller) -> str | None:
        """Show a request and read its line. Returns None if its worker has ended meanwhile."""
        earlier = self._turn if self._turn and self._turn.debugger_id != request.debugger_id else None
        if earlier or not self._turn or self._turn is request:  # A command's output needs nobody to be there.
            keyboard.check()
        with self._changed:
            if not self._is_open(request):
                return None
            self._turn = request
        screen.take()
        with self._printer.holding():
            if earlier:
                keyboard.write(f"{earlier.worker} is still running, so it is the next worker's turn.\n")
            keyboard.write(request.text)
            keyboard.check()
            self._told.add(request.debugger_id)
            interrupted = False
            while (line := self._read_line(keyboard, request)) == INTERRUPT:
                if interrupted:
                    os.kill(os.getpid(), signal.SIGINT)
                    interrupted = False
                    self._wait_for_end(request)
                else:
                    keyboard.write("--KeyboardInterrupt-- (Press Ctrl-C again to interrupt the program.)\n")
                    interrupted = True
            return line

    def _wait_for_end(self, request: m.AskCaller) -> None:
        """Give an interrupted program time to end its workers, before the prompt is shown again."""
        with self._changed:
            self._changed.wait_for(lambda: not self._is_open(request), COMMAND_S_MAX)

    def _read_line(self, keyboard: Keyboard, request: m.AskCaller) -> str | None:
        if not self._is_open(request):
            return None
        self._announce(keyboard, "waits for its turn in the debugger.")
        with keyboard.prompting(request.prompt):
            try:
                while self._is_open(request):
                    if (line := keyboard.poll()) is not None:
                        return line
                    self._announce(keyboard, "waits for its turn in the debugger.", request.prompt)
            except Unattended:
                keyboard.write("\n")
                raise
        keyboard.write(f"\nThe debugger has lost {request.worker}.\n")
        return None

    def _announce(self, keyboard: Keyboard, news: str, prompt: str | None = None) -> None:
        """Say once of each worker that it waits. `prompt` is the one that is on the screen."""
        with self._changed:
            fresh = [it for it in self._requests.values() if it.debugger_id not in self._told]
            self._told.update(it.debugger_id for it in fresh)
        if text := "".join(f"{it.worker} {news}\n" for it in fresh):
            keyboard.write(text) if prompt is None else keyboard.write_above(text, prompt)


def _read_sources(paths: list[str]) -> dict[str, str]:
    """Those of these files that this program has imported or run, and all of a notebook's cells."""
    loaded = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    cells = [path for path, entry in list(linecache.cache.items()) if len(entry) > 1 and entry[1] is None]
    sources = {}
    for path in [*cells, *(path for path in paths if path in loaded or os.path.abspath(path) in loaded)]:
        with contextlib.suppress(Exception):
            sources[path] = "".join(linecache.getlines(path))
    return {path: text for path, text in sources.items() if text}
