"""Workers' output and error files, laid out as torchrun's. They write straight to a file or the console."""

import argparse
import contextlib
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from string import Template

from actorrt.launch.errors import LaunchError

_STREAMS = {1: "stdout", 2: "stderr"}
_READ_BYTES = 1 << 20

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
    """Or a socket would get that number, and the workers would take it for their stream."""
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
    """Two commas stand for one that does not separate."""
    return [word.replace(",,", ",") for word in re.findall(r"(?:,,|[^,])+", text)]


def _mask(choice: Choice, local_rank: int) -> int:
    return choice if isinstance(choice, int) else choice.get(local_rank, 0)


class _Tail:
    def __init__(self, path: str, stream: int, prefix: str, needles: list[str], filtered_path: str) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._file.seek(0, os.SEEK_END)
        self._console = (sys.stdout if stream == 1 else sys.stderr).buffer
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
            with contextlib.suppress(OSError):  # The files still have it.
                self._console.write(b"".join(shown))
                self._console.flush()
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


class Logs:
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

    def error_file(self, attempt: int, local_rank: int) -> str:
        return f"{self.folder}/attempt_{attempt}/{local_rank}/error.json" if self.folder else ""

    def open_streams(self, attempt: int, rank: int, local_rank: int) -> list[int]:
        """New descriptors for a worker's stdout and stderr."""
        if not self.folder:
            return [os.dup(stream) for stream in _STREAMS]
        os.makedirs(
            folder := os.path.dirname(error_file := self.error_file(attempt, local_rank)), exist_ok=True
        )
        with contextlib.suppress(FileNotFoundError):  # A resize starts the same attempt again.
            os.unlink(error_file)
        settings, fds = self._settings, []
        is_shown = settings.shown_ranks is None or local_rank in settings.shown_ranks
        for stream, name in _STREAMS.items():
            if old := self._tails.pop((local_rank, stream), None):
                old.close()
            is_teed, path = _mask(settings.tee, local_rank) & stream, f"{folder}/{name}.log"
            if is_teed or _mask(settings.redirects, local_rank) & stream:
                fds.append(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666))
            else:
                fds.append(os.dup(stream) if is_shown else os.open(os.devnull, os.O_WRONLY))
            if is_teed and is_shown:
                filtered = f"{os.path.dirname(folder)}/filtered_{name}.log"
                prefix = self._prefix(rank, local_rank)
                self._tails[local_rank, stream] = _Tail(
                    path, stream, prefix, settings.needles[stream], filtered
                )
        return fds

    def pass_on(self) -> None:
        for tail in self._tails.values():
            tail.pass_on()

    def close(self) -> None:
        while self._tails:
            self._tails.popitem()[1].close()
        if self._temporary and not any(names for _, _, names in os.walk(self._temporary)):
            shutil.rmtree(self._temporary, ignore_errors=True)
            self.folder = None

    def _prefix(self, rank: int, local_rank: int) -> str:
        template = os.environ.get("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE") or "[${role_name}${local_rank}]:"
        return Template(template).safe_substitute(role_name=self._role, rank=rank, local_rank=local_rank)
