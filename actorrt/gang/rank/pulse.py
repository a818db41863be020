"""A thread in a rank that tells the controller what reports do not show.

That is whether collectives go on, whether the main thread is at work, and how much of its time is its own
rather than a wait for other ranks. It finds the last by sampling, which adds nothing to a collective.
"""

import _thread
import contextlib
import math
import pickle
import random
import re
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from actorrt._util import threads
from actorrt._util.frames import current_frames
from actorrt.errors import ActorrtError
from actorrt.gang.rank.device_waits import DeviceWaits
from actorrt.gang.rpc import ControllerClient
from actorrt.gang.stack_text import COLLECTIVE
from actorrt.gang.topology import DistributedConfig

PULSE_S = 1.0
NEWS_S = 0.25
_PULSES_A_SECOND_MAX = 100  # Of all ranks together.
_SAMPLE_S = 0.04
_BUSY_PLACES = 4  # A thread that is stuck, or that polls, is seen at fewer places than this.
# A thread that sleeps in one of these files waits for other ranks.
_WAITS_IN = re.compile(rf"{COLLECTIVE.pattern}|/actorrt/(gang|train)/")


class Pulse:
    def __init__(
        self, client: ControllerClient, distributed: DistributedConfig, ranks: int, *, is_compared: bool
    ) -> None:
        """Make it on the main thread. `ranks` counts those of all groups."""
        self.send_news: Callable[[], None] | None = None  # From code that knows its own steps and waits.
        self._client = client
        deadline_s = distributed.progress_timeout_s or distributed.learned_timeout_s_min or math.inf
        self._period_s = min(max(PULSE_S, ranks / _PULSES_A_SECOND_MAX), deadline_s / 4)
        self._is_compared, self._is_watched = is_compared, distributed.counts_collectives
        self._main = _thread.get_ident()
        self._stat_path = f"/proc/self/task/{_thread.get_native_id()}/stat"
        self._places: set[tuple[int, int]] = set()
        self._samples = self._waits = 0  # Since the last pulse that had collectives.
        self._device = DeviceWaits()
        self._collectives = _collectives()
        self._running = _thread.allocate_lock()
        self._running.acquire()
        threads.start_unlisted(self._run)

    def stop(self) -> None:
        if self._running.locked():
            self._running.release()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        jitter = random.Random()  # A fixed period could fall in with the steps.
        due_s, news_due_s = time.monotonic() + self._period_s, 0.0
        while not self._running.acquire(timeout=_SAMPLE_S * (0.5 + jitter.random())):
            self._sample()
            with contextlib.suppress(ActorrtError, OSError):  # The next pulse makes a new connection.
                if self.send_news and time.monotonic() >= news_due_s:
                    news_due_s = time.monotonic() + NEWS_S
                    self.send_news()
                if time.monotonic() >= due_s:
                    due_s = time.monotonic() + self._period_s
                    self._send()

    def _sample(self) -> None:
        if (frame := current_frames().get(self._main)) is None:
            return
        file_name = frame.f_code.co_filename
        if len(self._places) < _BUSY_PLACES:
            self._places.add((id(frame.f_code), frame.f_lasti))
        del frame  # It must not keep the main thread's tensors alive.
        if self._is_compared:
            self._samples += 1
            self._waits += bool(_WAITS_IN.search(file_name)) and self._is_asleep()
            self._device.attach()

    def _is_asleep(self) -> bool:
        with contextlib.suppress(OSError), open(self._stat_path, "rb", buffering=0) as file:
            return file.read(256).rpartition(b") ")[2][:1] == b"S"
        return False

    def _send(self) -> None:
        earlier, self._collectives = self._collectives, _collectives()
        has_moved, is_busy = earlier != self._collectives, len(self._places) >= _BUSY_PLACES
        own_share = self._take_own_share() if has_moved else None
        if has_moved or is_busy:
            self._places.clear()
        if own_share is not None or (self._is_watched and (has_moved or is_busy)):
            self._client.ask("pulse", has_moved, own_share)

    def _take_own_share(self) -> float | None:
        samples, waits, self._samples, self._waits = self._samples, self._waits, 0, 0
        if self._device.is_in_use:  # The host runs ahead of it, so the host's waits say nothing.
            return self._device.take_own_share()
        return 1 - waits / samples if samples else None


def _collectives() -> list[Any]:
    """A value that changes whenever a process group completes a collective, from torch's flight recorder."""
    c10d, counts = sys.modules.get("torch._C._distributed_c10d"), []
    for name in ("_dump_fr_trace", "_dump_nccl_trace"):
        with contextlib.suppress(Exception):  # Each depends on torch's version and build.
            groups = pickle.loads(getattr(c10d, name)(False, False, False))["pg_status"]
            counts += [status["last_completed_collective"] for status in groups.values()]
    return counts
