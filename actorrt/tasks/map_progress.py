"""A map's counts, and the thread that shows them once the map has taken a while."""

import contextvars
import sys
import threading
import time
from typing import Literal, NamedTuple

from actorrt.actors import worker_state

QUIET_S = 2.0
_LOOK_S = 0.1
_LAST_DRAWING_S_MAX = 5.0


class Ending(NamedTuple):
    state: Literal["finished", "failed", "cancelled", "interrupted"]
    reason: str


class MapProgress:
    """A thread draws it, since the program may spend any time between two results."""

    def __init__(self, function: str, total: int | None, run: str, *, visible: bool) -> None:
        """`run` is the folder of a named map, or else empty."""
        self.function, self.total, self.run = function, total, run
        self.computed = 0
        self.failed = 0
        self.reused = 0  # Results that an earlier call had committed.
        self.began_s: float | None = None
        self.is_awaited = False  # Whether the program is waiting for a result.
        self._visible = visible and worker_state.setup is None  # A thousand trials would flood the log.
        self._ending: Ending | None = None
        self._drawer: threading.Thread | None = None
        self._until_stopped = threading.Lock()  # Unlike an `Event`, a finalizer may release it.
        self._until_stopped.acquire()

    def start(self) -> None:
        self.began_s = time.monotonic()
        if self._visible:
            context = contextvars.copy_context()  # It tells a notebook which cell the output belongs to.
            threading.Thread(
                target=context.run, args=[self._show], name="actorrt-progress", daemon=True
            ).start()

    def stop(self, ending: Ending) -> None:
        """Return once the last line is drawn, so that the program's next output comes after it."""
        if self._ending is None:
            self._ending = ending
            self._until_stopped.release()
            if self._drawer and self._drawer is not threading.current_thread():
                self._drawer.join(_LAST_DRAWING_S_MAX)

    def counts(self) -> tuple[int, int, int, int | None, float, float]:
        """The fields of a `Counted` record."""
        took_s = time.monotonic() - self.began_s if self.began_s else 0.0
        rate = (self.computed + self.failed) / took_s if took_s else 0.0
        return self.computed + self.reused, self.reused, self.failed, self.total, rate, time.time()

    def _show(self) -> None:
        seen = self.counts()[:3]
        if self._until_stopped.acquire(timeout=QUIET_S):
            return
        while _has_tqdm_bar() or not (self.is_awaited or seen != self.counts()[:3]):
            if self._until_stopped.acquire(timeout=QUIET_S):
                return
        self._drawer = threading.current_thread()
        if self._ending is None:
            self._draw_until_stopped()

    def _draw_until_stopped(self) -> None:
        from actorrt.display.progress import Progress
        from actorrt.runs.records import RunEnded
        from actorrt.tasks.map_run.ledger import MAP, Counted, MapLedger
        from actorrt.tasks.map_run.summary import MapSummary

        ledger = MapLedger(self.run, {"function": self.function})
        ledger.apply(Counted(*self.counts()))
        summary = MapSummary(MAP._replace(is_resumable=bool(self.run)), ledger)
        with Progress(summary, visible=True, began_s=self.began_s) as display:
            while not self._until_stopped.acquire(timeout=_LOOK_S):
                if has_changed := (counts := self.counts())[:3] != ledger.counts[:3]:
                    ledger.apply(Counted(*counts))
                if has_changed or self.is_awaited:  # One that nobody reads must not draw over a prompt.
                    display.refresh()
            assert self._ending is not None
            ledger.fold([Counted(*self.counts()), RunEnded(*self._ending, time.time())])


def _has_tqdm_bar() -> bool:
    """Whether the program draws its own progress, with which ours would fight for the line."""
    return bool(getattr(getattr(sys.modules.get("tqdm"), "tqdm", None), "_instances", None))
