"""The seeded schedule of faults. The seed fixes the draws, not what they meet."""

import asyncio
import contextlib
import itertools
import os
import random
import signal
import time

from tests.chaos.processes import census
from tests.chaos.proof import traps
from tests.chaos.witness import note

# A "node" is every process of a host. A "link" is between a host and all others, and a "pair" between two.
KILLS = ("rank",) * 7 + ("daemon", "node") + ("controller", "head") * 2
VICTIMS = (*dict.fromkeys(KILLS), "frozen", "link", "pair")
OUTAGE_S = 15.0
_AIM_S = 3.0


def schedule(seed, victims):
    """Each is a victim, a phase, which rank, how far into the phase, and whether training first recovers."""
    rng = random.Random(seed)

    def dealt(deck):
        return itertools.chain.from_iterable(rng.sample(deck, len(deck)) for _ in itertools.count())

    for victim, phase in zip(dealt(victims), dealt(traps.PHASES), strict=True):
        yield victim, phase, rng.random(), rng.random(), rng.random() < 0.75


class Saboteur:
    def __init__(self, cluster, witness):
        self._cluster, self._witness, self._folder = cluster, witness, cluster.folder

    async def strike(self, count, seed, victims):
        await self.recovery(groups=3)
        for victim, phase, pick, share, waits in itertools.islice(schedule(seed, victims), count):
            if waits:
                await self.recovery(groups=2)
            fault = await self._spring(victim, phase, pick, share)
            await self._outage(fault)

    async def recovery(self, groups):
        """Wait until that many groups have committed two steps from now. Returns their latest commits."""
        since = len(self._witness.events)
        while True:
            commits = [event for event in self._witness.events[since:] if event["kind"] == "committed"]
            latest = [event for event in commits if event["step"] == commits[-1]["step"] > commits[0]["step"]]
            if len({event["group"] for event in latest}) >= groups and len(latest) >= latest[0]["ranks"]:
                return latest
            await asyncio.sleep(0.02)

    async def _spring(self, victim, phase, pick, share):
        """Lay a trap until it goes off. The rank that it is for may end first, or not come to that phase."""
        before = len(self._witness.of("fault"))
        for attempt in itertools.count():
            dying = {pid for fault in self._witness.of("fault") for pid in fault["killed"]}
            members = [member for member in census() if member.process.pid not in dying]
            ranks = sorted(it.process.pid for it in members if it.role == "worker")
            pid = ranks[int(pick * len(ranks))] if ranks and phase in traps.STEP_PHASES else None
            victims = {it.network: self._pids(victim, it.network, members) for it in members}
            if victim in traps.SERVICES and not any(victims.values()):
                await asyncio.sleep(0.1)
                continue
            traps.lay(self._folder, victim=victim, phase=phase, pid=pid, share=share, victims=victims)
            if phase in traps.JOINING_PHASES and attempt and self._is_whole() and ranks:
                self._make_a_newcomer(ranks[int(pick * len(ranks))])
            deadline_s = time.monotonic() + _AIM_S
            while len(faults := self._witness.of("fault")) == before and time.monotonic() < deadline_s:
                await asyncio.sleep(0.02)
            if not traps.take_back(self._folder):
                await asyncio.sleep(0.5 * (len(faults) == before))
                if len(faults := self._witness.of("fault")) > before:
                    return faults[-1]
        return None

    @staticmethod
    def _pids(victim, network, members):
        """What a rank on this host is to kill, besides itself."""
        if victim == "node":
            return [it.process.pid for it in members if it.network == network and it.role != "other"]
        is_anywhere = victim != "daemon"
        return [
            it.process.pid for it in members if it.role == victim and (is_anywhere or it.network == network)
        ]

    def _is_whole(self):
        commits = self._witness.of("committed")[-12:]
        return len({event["group"] for event in commits}) == 3 and commits[-1]["time"] > time.time() - 1

    @staticmethod
    def _make_a_newcomer(pid):
        with contextlib.suppress(ProcessLookupError):
            note("extra kill", "", victim="rank", pid=pid)
            os.kill(pid, signal.SIGKILL)

    async def _outage(self, fault):
        """Do and undo a fault that lasts."""
        host = self._cluster.host_at[fault["network"]]
        if fault["victim"] == "frozen":
            await asyncio.sleep(OUTAGE_S)
            with contextlib.suppress(ProcessLookupError):
                os.kill(fault["pid"], signal.SIGCONT)
        elif fault["victim"] in ("link", "pair"):
            other = next(other for other in self._cluster.hosts if other is not host)
            host.cut_off(other.ip) if fault["victim"] == "pair" else host.cut_off()
            await asyncio.sleep(OUTAGE_S)
            host.reconnect()
