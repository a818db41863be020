"""The cluster that the dashboard shows. It may start after the dashboard, go away, or never be."""

import asyncio
import contextlib
import time
from typing import Any

from actorrt.cluster import registry
from actorrt.cluster.admin import Observer, observing
from actorrt.cluster.discovery import resolve_address
from actorrt.errors import ActorrtError

_FRESH_S = 0.9  # However many pages are open, the head is asked only this often.
_FRESH_S_PER_ROW = 0.0001  # A large cluster's status takes more of the head's time, so it is asked less.
_ANSWER_S_MAX = 5.0


class ClusterWatch:
    def __init__(self, address: str, token: bytes) -> None:
        self._address, self._token = address, token
        self._line = contextlib.AsyncExitStack()
        self._head: Observer | None = None
        self._lock = asyncio.Lock()
        self._latest: dict[str, Any] = {}
        self._stale_at_s = 0.0

    async def overview(self) -> dict[str, Any]:
        """What `actorrt status --json` prints, with `connected`. If that is false, only a `reason`."""
        async with self._lock:
            if time.monotonic() >= self._stale_at_s:
                self._latest = await self._ask()
                row_count = sum(len(it) for it in self._latest.values() if isinstance(it, list))
                self._stale_at_s = time.monotonic() + max(_FRESH_S, row_count * _FRESH_S_PER_ROW)
            return self._latest

    async def close(self) -> None:
        self._head = None
        await self._line.aclose()

    def _find(self) -> str:
        try:
            return resolve_address(self._address)
        except ActorrtError:
            private = registry.running(registry.TIED)
            if not private or registry.running():
                raise
            return max(private, key=lambda keeper: keeper.start_ticks).address

    async def _ask(self) -> dict[str, Any]:
        try:
            if self._head is None:
                self._head = await self._line.enter_async_context(observing(self._find(), self._token))
            async with asyncio.timeout(_ANSWER_S_MAX):
                overview = await self._head.inspect(nodes_only=False)
            return {"connected": True, "address": self._head.address, **overview}
        except TimeoutError:
            reason = f"The cluster's head has not answered in {_ANSWER_S_MAX:g} s."
        except (ActorrtError, OSError) as error:
            reason = str(error)
        await self.close()
        return {"connected": False, "reason": reason}
