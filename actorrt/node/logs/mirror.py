"""Captures a launched rank's output, and copies it unchanged to where its agent wants it."""

import contextlib
import fcntl
import os
from collections.abc import Callable

from actorrt.node.logs.capture import STDERR, Capture

_LAST_PIPE_BYTES = 1 << 20  # The most that Linux allows by default.


class MirroredCapture(Capture):
    """A stream whose copy is full is not read meanwhile, so the rank waits and the daemon does not."""

    def __init__(
        self,
        on_lines: Callable[[int, bytes], None],
        log_path: str | None,
        streams: list[int],
        fds: list[int],
    ) -> None:
        """`fds` has each stream's source and then its copy. `on_lines` gets only notices of errors."""
        super().__init__(on_lines, log_path)
        self._copies = dict(zip(streams, fds[1::2], strict=True))
        self._unsent = dict.fromkeys(streams, b"")
        for stream, source in zip(streams, fds[::2], strict=True):
            os.set_blocking(self._copies[stream], False)
            self.watch(stream, source)

    def close(self) -> str:
        for copy in self._copies.values():
            # The rest must fit now, since this daemon may end at any moment.
            with contextlib.suppress(OSError):  # The copy is a file.
                fcntl.fcntl(copy, fcntl.F_SETPIPE_SZ, _LAST_PIPE_BYTES)
        tail = super().close()
        for stream, copy in self._copies.items():
            self._send(stream)
            self._loop.remove_writer(copy)
            os.close(copy)
        return tail

    def _pass_on(self, stream: int, data: bytes) -> None:
        self._unsent[stream] += data
        if not self._send(stream):
            self._loop.remove_reader(self._fds[stream])
            self._loop.add_writer(self._copies[stream], self._resume, stream)

    def _resume(self, stream: int) -> None:
        if self._send(stream):
            self._loop.remove_writer(self._copies[stream])
            if stream in self._fds:
                self.watch(stream, self._fds[stream])

    def _send(self, stream: int) -> bool:
        """Returns whether everything has been sent."""
        try:
            while unsent := self._unsent[stream]:
                self._unsent[stream] = unsent[os.write(self._copies[stream], unsent) :]
        except BlockingIOError:
            return False
        except OSError as error:
            self._give_up(stream, error)
        return True

    def _give_up(self, stream: int, error: OSError) -> None:
        self._loop.remove_writer(self._copies[stream])
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._copies[stream], inheritable=False)
        self._on_lines(STDERR, os.fsencode(f"actorrt keeps this output only in the run's log: {error}\n"))
