"""Where the caller reads a debugger's commands: a terminal, a pipe or a notebook.

Each is read without blocking, from a thread that is not the main one, since the worker may end at any time.
"""

import builtins
import contextlib
import ctypes
import os
import select
import sys
import termios
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

from actorrt._util import threads
from actorrt._util.frames import current_frames

POLL_S = 0.05
PIPE_PATIENCE_S = 10.0
END_OF_INPUT, INTERRUPT = "", "\x03"
_LOCAL_MODES, _KEYS = 3, 6  # Places in a terminal's attributes.
_LINE_BYTES_MAX = 1 << 16
_READER_END_S_MAX = 1.0
_NO_CELL = "The debugger opens when a cell waits for the call."


class Unattended(Exception):
    """Nobody can give commands. The message says why."""


class Busy(Exception):
    """The user cannot be asked just now. The message says what the debugger waits for."""


class Keyboard(Protocol):
    def check(self) -> None:
        """Raise `Unattended` or `Busy` unless the user can be asked."""

    def write(self, text: str) -> None: ...

    def write_above(self, text: str, prompt: str) -> None:
        """Write whole lines while `prompt` is shown."""

    def prompting(self, prompt: str) -> contextlib.AbstractContextManager[None]:
        """Show a prompt, and take input for the length of the block."""

    def poll(self) -> str | None:
        """Wait briefly for a line with its newline, `END_OF_INPUT` or `INTERRUPT`. Raises as `check` does."""


def choose() -> Keyboard:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is not None:
        return Notebook(shell)
    try:
        fd = sys.stdin.fileno()
    except (AttributeError, OSError, ValueError):
        raise Unattended("Its caller has no stdin to read commands from.") from None
    return Terminal(fd) if os.isatty(fd) else Pipe(fd)


def _write(file: Any, text: str) -> None:
    with contextlib.suppress(Exception):  # The stream is closed, absent, or an object of the user's.
        encoding = getattr(file, "encoding", None) or "utf-8"
        file.write(text.encode(encoding, "backslashreplace").decode(encoding))
        file.flush()


def _is_readable(fd: int, timeout_s: float) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(timeout_s * 1000))


class Terminal:
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def check(self) -> None:
        if self._is_in_background():
            raise Unattended("Its caller runs in the background.")
        try:
            modes = termios.tcgetattr(self._fd)[_LOCAL_MODES]
        except termios.error:
            raise Unattended("Its caller's terminal is closed.") from None
        if not modes & termios.ICANON:  # A line editor has it, such as that of Python's own prompt.
            raise Busy("The debugger opens when you wait for the call.")

    def write(self, text: str) -> None:
        _write(sys.stdout if os.isatty(1) or not os.isatty(2) else sys.stderr, text)

    def write_above(self, text: str, prompt: str) -> None:
        self.write(f"\n{text}{prompt}")

    @contextlib.contextmanager
    def prompting(self, prompt: str) -> Iterator[None]:
        """Ctrl-C ends the line meanwhile. As a signal it would go to the main thread, and end the program."""
        own_keys = self._set_keys({termios.VINTR: b"\0", termios.VEOL: INTERRUPT.encode()})
        try:
            self.write(prompt)
            yield
        finally:
            if not self._is_in_background():  # Otherwise the shell has restored them.
                self._set_keys(own_keys)

    def poll(self) -> str | None:
        self.check()
        if not _is_readable(self._fd, POLL_S):
            return None
        self.check()
        line = os.read(self._fd, _LINE_BYTES_MAX).decode(sys.stdin.encoding, "replace")
        if line.endswith("\n"):
            return line
        self.write("\n")
        return INTERRUPT if line.endswith(INTERRUPT) else line and f"{line}\n"

    def _is_in_background(self) -> bool:
        try:
            return os.tcgetpgrp(self._fd) != os.getpgrp()
        except OSError:  # It is not this process's controlling terminal.
            return False

    def _set_keys(self, keys: dict[int, bytes]) -> dict[int, bytes]:
        """Returns what they were."""
        try:
            attributes = termios.tcgetattr(self._fd)
            earlier = {place: attributes[_KEYS][place] for place in keys}
            for place, key in keys.items():
                attributes[_KEYS][place] = key
            termios.tcsetattr(self._fd, termios.TCSANOW, attributes)
        except termios.error:  # It has hung up, which `check` reports.
            return {}
        return earlier


class Pipe:
    """A pipe or a file. One that stays open and never gives a command is probably only inherited."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._line = ""
        self._has_ended = self._is_attended = False
        self._silent_s = 0.0

    def check(self) -> None:
        if not (self._has_ended or self._line.endswith("\n")):
            self._read()
        if self._has_ended and not self._line:
            raise Unattended("Its caller's stdin is no terminal, and has no commands left.")
        if self._silent_s > PIPE_PATIENCE_S and not self._is_attended:
            raise Unattended(
                f"Its caller's stdin is no terminal, and gave no command in {PIPE_PATIENCE_S:g} s."
            )

    def write(self, text: str) -> None:
        _write(sys.stdout, text)

    def write_above(self, text: str, prompt: str) -> None:
        self.write(f"\n{text}{prompt}")

    @contextlib.contextmanager
    def prompting(self, prompt: str) -> Iterator[None]:
        self.write(prompt)
        yield

    def poll(self) -> str | None:
        self.check()
        if self._has_ended or self._line.endswith("\n"):
            line, self._line, self._is_attended = self._line.removesuffix("\n") + "\n", "", True
            self.write(line)  # As a terminal would echo it.
            return line
        began_s = time.monotonic()
        _is_readable(self._fd, POLL_S)
        self._silent_s += time.monotonic() - began_s
        return None

    def _read(self) -> None:
        """Read through `sys.stdin`, whose buffer may have the commands if the program has called `input`."""
        was_readable, was_blocking = _is_readable(self._fd, 0), os.get_blocking(self._fd)
        os.set_blocking(self._fd, False)
        try:
            text = sys.stdin.readline()
        except BlockingIOError:
            return
        except (OSError, ValueError):  # Under nohup it cannot be read, and binary data cannot be decoded.
            text, was_readable = "", True
        finally:
            os.set_blocking(self._fd, was_blocking)
        self._line += text
        self._has_ended = was_readable and not text


class Notebook:
    """A kernel takes input only while a cell runs. If that is interrupted or fails, the debugger quits."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._lock = threading.Lock()
        self._reader = 0  # The thread that waits in the kernel's `input`.
        self._outcome: str | Exception | None = None

    def check(self) -> None:
        if getattr(builtins.input, "__self__", None) is not self._shell.kernel:
            raise Busy(_NO_CELL)
        if not getattr(self._shell.kernel, "_allow_stdin", True):
            raise Unattended("Its caller's notebook takes no input.")

    def write(self, text: str) -> None:
        _write(sys.stdout, text)

    def write_above(self, text: str, prompt: str) -> None:
        self.write(text)

    @contextlib.contextmanager
    def prompting(self, prompt: str) -> Iterator[None]:
        with self._lock:
            self._outcome, self._reader = None, threads.start_unlisted(self._read, prompt)
        self._shell.events.register("post_run_cell", self._on_cell_ended)
        try:
            yield
        finally:
            self._shell.events.unregister("post_run_cell", self._on_cell_ended)
            self._settle(END_OF_INPUT)

    def poll(self) -> str | None:
        if isinstance(self._outcome, Exception):
            raise self._outcome
        if self._outcome is None:
            self._shell.kernel.io_loop.add_callback(int)  # It sees an interrupt only once its loop wakes.
            time.sleep(POLL_S)
            return None
        return self._outcome

    def _on_cell_ended(self, result: Any) -> None:
        self._settle(Busy(_NO_CELL) if result and result.success else END_OF_INPUT)

    def _read(self, prompt: str) -> None:
        try:
            self._settle(f"{self._shell.kernel.raw_input(prompt)}\n")
        except EOFError:
            self._settle(END_OF_INPUT)
        except Exception as error:
            self._settle(Unattended(f"Its caller's notebook takes no input: {error}"))

    def _settle(self, outcome: str | Exception) -> None:
        """Keep the first outcome, and end the reader, which would take the answer to the next `input`."""
        with self._lock:
            if self._outcome is not None:
                return
            self._outcome, reader = outcome, self._reader
            if reader == threading.get_ident():
                return
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(reader), ctypes.py_object(SystemExit))
        deadline_s = time.monotonic() + _READER_END_S_MAX
        while reader in current_frames() and time.monotonic() < deadline_s:
            time.sleep(POLL_S / 10)
