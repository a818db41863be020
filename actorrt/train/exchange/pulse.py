"""Tells the controller how a rank is doing, since it hears nothing of the exchanges themselves."""

import contextlib
import threading
import time

from actorrt.errors import ActorrtError
from actorrt.gang.rpc import ControllerClient
from actorrt.train.exchange.peers import Peers

_INTERVAL_S = 0.25


class Pulse:
    """It runs on a thread, so that a busy controller holds up no step."""

    def __init__(self, client: ControllerClient) -> None:
        self.steps = 0  # Those that this process has committed.
        self.peers: Peers | None = None  # Other replica groups, which this rank may be waiting for.
        self._client = client
        threading.Thread(target=self._beat, name="actorrt-pulse", daemon=True).start()

    def _beat(self) -> None:
        told_steps = 0
        with contextlib.suppress(ActorrtError, OSError):  # Without its controller, this rank is being killed.
            while True:
                time.sleep(_INTERVAL_S)
                if (steps := self.steps) > told_steps:
                    self._client.ask("progress")
                    told_steps = steps
                since_s = self.peers.waiting_since_s if self.peers else None
                if since_s is not None and time.monotonic() - since_s > _INTERVAL_S:
                    self._client.ask("waiting")
