"""The one timing loop behind the rates of systems and floors."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator

from benchmarks.harness.contract import TURNS_VARIABLE

_WARM_UP_S = 0.25
_TIMED_S = 1.0
_TURN_S = 0.05


class RateTimer:
    """Iterate to get step numbers, first for a warm-up and then for a timed stretch, then read `per_s`.

    A fixed time suits systems whose speeds differ a thousandfold. The least numbers of steps see to it
    that a slow one is still warmed up and averaged. If the harness runs two programs at once, their timers
    take short turns, so that both meet the machine at the same speed.
    """

    per_s: float

    def __init__(self, timed_steps_min: int = 3) -> None:
        self._stretches = ((_WARM_UP_S, 1 + timed_steps_min // 10), (_TIMED_S, timed_steps_min))
        fd = os.environ.get(TURNS_VARIABLE)
        self._partner = socket.socket(fileno=int(fd)) if fd else None

    def __iter__(self) -> Iterator[int]:
        step = 0
        for duration_s, steps_min in self._stretches:
            first_step, elapsed_s = step, 0.0
            while elapsed_s < duration_s or step - first_step < steps_min:
                with self._turn():
                    started_at, turn_s = time.perf_counter(), 0.0
                    while turn_s < _TURN_S:
                        yield step
                        step += 1
                        turn_s = time.perf_counter() - started_at
                elapsed_s += turn_s
        self.per_s = (step - first_step) / elapsed_s
        self._await_partner()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        is_shared = self._receive()
        yield
        if is_shared:
            with contextlib.suppress(ConnectionError):
                self._partner.send(b"1")

    def _receive(self) -> bool:
        """Waits for a turn. Returns False if there is no partner, or it has finished."""
        try:
            return bool(self._partner and self._partner.recv(1))
        except ConnectionError:
            return False

    def _await_partner(self) -> None:
        """Stay idle until it has finished too, since this program's exit would slow it down."""
        if self._partner:
            with self._partner:
                self._partner.shutdown(socket.SHUT_WR)
                while self._receive():
                    pass
