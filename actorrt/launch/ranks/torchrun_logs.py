"""Where workers' output goes besides the run's log: the console, or files that are laid out as torchrun's."""

import argparse
import contextlib
import io
import os
import re
import shutil
import signal
import sys
import tempfile
from dataclasses import dataclass
from string import Template

from actorrt.launch.errors import LaunchError
from actorrt.launch.ranks.console import Console, Relay, StreamFds
from actorrt.node.logs.capture import STDERR, STDOUT

_STREAMS = {STDOUT: "stdout", STDERR: "stderr"}
_READ_BYTES = 1 << 20
_STUCK_CONSOLE_S = 1.0

Choice = int | dict[int, int]  # A mask of streams, for all local ranks or by local rank.


@dataclass(frozen=True)
class LogSettings:
    folder: str
    redirects: Choice
    tee: Choice
    shown_ranks: set[int] | None
    needles: dict[int, list[str]]  # By stream.

    @classmethod
    def of(cls, flags: argparse.Namespace) -> "LogSettings":
        if not re.fullmatch(r"(\d+(,\d+)*)?", ranks := flags.local_ranks_filter.replace(" ", "")):
            raise LaunchError(f"--local-ranks-filter must be like 0,1, not {flags.local_ranks_filter!r}.")
        filters = {stream: getattr(flags, f"duplicate_{name}_filters") for stream, name in _STREAMS.items()}
        return cls(
            flags.log_dir,
            _choice("--redirects", flags.redirects),
            _choice("--tee", flags.tee),
            set(map(int, ranks.split(","))) if ranks else None,
            {stream: _needles(text) for stream, text in filters.items()},
        )


def fill_closed_streams() -> None:
    """Open /dev/null on closed standard streams. Otherwise workers might print to a socket there."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    for stream, name in _STREAMS.items():
        if getattr(sys, name) is None:
            setattr(sys, name, open(stream, "w", closefd=False))  # noqa: SIM115


def _choice(flag: str, text: str) -> Choice:
    if re.fullmatch("[0-3]", text):
        return int(text)
    if not re.fullmatch(r"\d+:[0-3](,\d+:[0-3])*", text):
        raise LaunchError(f"{flag} must be 0, 1, 2 or 3, or by local rank as in 0:1,1:2, not {text!r}.")
    return {int(pair[:-2]): int(pair[-1]) for pair in text.split(",")}


def _needles(text: str) -> list[str]:
    """Split a filter at its commas. Two commas stand for one that does not separate."""
    return [word.replace(",,", ",") for word in re.findall(r"(?:,,|[^,])+", text)]


def _mask(choice: Choice, local_rank: int) -> int:
    return choice if isinstance(choice, int) else choice.get(local_rank, 0)


class _Tail:
    def __init__(
        self, path: str, console: Console, prefix: str, needles: list[str], filtered_path: str
    ) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._file.seek(0, os.SEEK_END)
        self.console = console
        self._prefix = os.fsencode(prefix)
        self._needles = [os.fsencode(needle) for needle in needles]
        self._filtered_path = filtered_path
        self._line = b""

    def pass_on(self) -> bool:
        """Returns whether there was anything."""
        data = self._file.read(_READ_BYTES)
        lines = (self._line + data).splitlines(keepends=True)
        is_partial = data and lines and not lines[-1].endswith(b"\n") and len(lines[-1]) < _READ_BYTES
        self._line = lines.pop() if is_partial else b""
        if lines:
            shown = [self._prefix + line for line in lines]
            self.console.write(b"".join(shown))
            if self._needles:
                with open(self._filtered_path, "ab") as file:
                    file.writelines(
                        line for line in shown if any(n in line[len(self._prefix) :] for n in self._needles)
                    )
        return bool(data)

    def close(self) -> None:
        while self.pass_on():
            pass
        self._file.close()


class TorchrunLogs:
    def __init__(self, settings: LogSettings, run_id: str, role: str) -> None:
        self._settings = settings
        self._role = role
        self._tails: dict[tuple[int, int], _Tail] = {}
        self._temporary = None if settings.folder else tempfile.mkdtemp(prefix="torchelastic_")
        self.folder: str | None = None
        if settings.folder != os.devnull:
            try:
                os.makedirs(parent := os.path.abspath(self._temporary or settings.folder), exist_ok=True)
                self.folder = tempfile.mkdtemp(prefix=f"{run_id.replace('/', '_')[:100]}_", dir=parent)
            except OSError as error:
                raise LaunchError(
                    f"Cannot make a folder in --log-dir {settings.folder}: {error.strerror}."
                ) from None
        self._relays: list[Relay] = []
        stderr = Console(STDERR)
        is_one_file = os.path.sameopenfile(STDOUT, STDERR)
        self._consoles = {STDOUT: stderr if is_one_file else Console(STDOUT), STDERR: stderr}
        # The agent's own lines queue behind its workers', and so do not block it either.
        self._own_stderr = sys.stderr
        self._queued_stderr = sys.stderr = io.TextIOWrapper(
            stderr, sys.stderr.encoding, sys.stderr.errors, write_through=True
        )

    def error_file(self, attempt: int, local_rank: int) -> str:
        return f"{self.folder}/attempt_{attempt}/{local_rank}/error.json" if self.folder else ""

    def open_streams(self, attempt: int, rank: int, local_rank: int) -> dict[int, StreamFds]:
        """New descriptors, by stream. If stdout is left out, the worker prints it to its stderr.

        That is so when both go to one terminal, pipe or file, where two pipes would lose their order.
        """
        if error_file := self.error_file(attempt, local_rank):
            os.makedirs(os.path.dirname(error_file), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # A resize starts the same attempt again.
                os.unlink(error_file)
        files = {
            stream: self._open_file(stream, os.path.dirname(error_file), rank, local_rank)
            for stream in _STREAMS
        }
        if all(file is None for file in files.values()) and self._consoles[STDOUT] is self._consoles[STDERR]:
            del files[STDOUT]
        streams = {}
        for stream, file in files.items():
            if file is None:
                self._relays.append(relay := Relay(self._consoles[stream]))
                streams[stream] = relay.fds
            else:
                source, printed = os.pipe()
                streams[stream] = StreamFds(printed, source, file)
        return streams

    def _open_file(self, stream: int, folder: str, rank: int, local_rank: int) -> int | None:
        """The file that the flags choose for a stream. None means the console."""
        if not folder:
            return None
        if old := self._tails.pop((local_rank, stream), None):
            old.close()
        settings, name = self._settings, _STREAMS[stream]
        is_shown = settings.shown_ranks is None or local_rank in settings.shown_ranks
        is_teed, path = _mask(settings.tee, local_rank) & stream, f"{folder}/{name}.log"
        if not (is_teed or _mask(settings.redirects, local_rank) & stream):
            return None if is_shown else os.open(os.devnull, os.O_WRONLY)
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        if is_teed and is_shown:
            filtered = f"{os.path.dirname(folder)}/filtered_{name}.log"
            self._tails[local_rank, stream] = _Tail(
                path,
                self._consoles[stream],
                self._prefix(rank, local_rank),
                settings.needles[stream],
                filtered,
            )
        return fd

    def pass_on(self) -> None:
        self._relays = [relay for relay in self._relays if not relay.closed]
        for relay in self._relays:
            relay.pass_on()
        for tail in self._tails.values():
            if not tail.console.is_full:
                tail.pass_on()

    def close(self) -> None:
        """Returns once the console has taken everything."""
        while self._relays:
            self._relays.pop(0).close()
        while self._tails:
            self._tails.popitem()[1].close()
        sys.stderr = self._own_stderr
        if self._temporary and not any(names for _, _, names in os.walk(self._temporary)):
            shutil.rmtree(self._temporary, ignore_errors=True)
            self.folder = None
        for console in self._consoles.values():
            if not console.wait_until_written(_STUCK_CONSOLE_S):
                for number in (signal.SIGINT, signal.SIGTERM):  # The loop's handlers cannot run meanwhile.
                    signal.signal(number, signal.SIG_DFL)
                console.wait_until_written()

    def _prefix(self, rank: int, local_rank: int) -> str:
        template = os.environ.get("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE") or "[${role_name}${local_rank}]:"
        return Template(template).safe_substitute(role_name=self._role, rank=rank, local_rank=local_rank)
