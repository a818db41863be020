"""Tells the controller how far a rank has come, since it hears nothing of the exchanges themselves."""

import time

from actorrt.gang.rank.member import Member
from actorrt.gang.rank.pulse import NEWS_S
from actorrt.train.exchange.peers import Peers


class Progress:
    """Its owner keeps the attributes current. The pulse's thread sends them, so no step waits for that."""

    def __init__(self, member: Member) -> None:
        self.step: int | None = None
        self.part_s = 0.0  # What this rank takes for one part, once that is known.
        self.peers: Peers | None = None  # Other replica groups, which this rank may be waiting for.
        self._client = member.client
        self._told_step: int | None = None
        self._told_part_s = 0.0
        member.add_to_pulse(self._tell)

    def _tell(self) -> None:
        step, part_s = self.step, self.part_s
        if step != self._told_step:
            self._client.ask("stepped", step, part_s if part_s != self._told_part_s else None)
            self._told_step, self._told_part_s = step, part_s
        since_s = self.peers.waiting_since_s if self.peers else None
        if since_s is not None and time.monotonic() - since_s > NEWS_S:
            self._client.ask("waiting")
