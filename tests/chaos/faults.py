"""The seeded schedule of faults, and the doing of them. The seed fixes the draws, not what they meet."""

import asyncio
import contextlib
import random
from collections import Counter

import psutil

from tests.chaos.cluster import NODE_TIMEOUT_S
from tests.chaos.processes import census
from tests.chaos.witness import note
from tests.network.disks import fill

# Cards in a deck, for a victim that serves only sweeps, only training, or both. Training pays seconds
# of CPU for each template that it loses, so it has few of the cards that cost one.
DECK = {
    "kill worker": (26, 16, 0),
    "pause worker": (8, 8, 0),
    "kill template": (10, 1, 0),
    "pause template": (4, 3, 0),
    "kill controller": (12, 7, 0),
    "pause controller": (5, 4, 0),
    "kill caller": (4, 1, 0),
    "pause caller": (3, 3, 0),
    "kill daemon": (7, 1, 1),
    "pause daemon": (6, 1, 2),
    "kill keeper": (3, 0, 1),
    "kill head": (0, 0, 8),
    "pause head": (0, 0, 5),
    "cut link": (8, 2, 3),
    "fill disk": (0, 0, 3),
}
BOTH = "both"
_GAP_S = (0.0, 1.2)


def schedule(seed):
    """Each is a kind, a side, how long it lasts, which victim of those there are, and the gap after it."""
    rng = random.Random(seed)
    deck = [
        (kind, side)
        for kind, counts in DECK.items()
        for side, count in zip(("sweeps", "training", BOTH), counts, strict=True)
        for _ in range(count)
    ]
    first = [max((card for card in deck if card[0] == kind), key=deck.count) for kind in DECK]
    cards = rng.sample(first, len(first))  # The cheapest card of each kind.
    while True:
        for card in cards:
            outlasts_timeout = rng.random() < 0.3
            lasts_s = NODE_TIMEOUT_S + rng.uniform(-0.5, 2) if outlasts_timeout else rng.uniform(0.1, 1.5)
            yield *card, lasts_s, rng.random(), rng.uniform(*_GAP_S)
        cards = rng.sample(deck, len(deck))


class Saboteur:
    def __init__(self, cluster, witness):
        self.hits = Counter()
        self.killed_trials = 0
        self._cluster, self._witness = cluster, witness
        self._held = set()  # What is paused, cut or full now.

    async def strike(self, count, seed, stalled_sides):
        """Returns once `count` faults have hit, and all are undone.

        A side that has stalled is left alone until it moves, or the next kill could hide a hang.
        """
        async with asyncio.TaskGroup() as undoing:
            for kind, side, lasts_s, pick, gap_s in schedule(seed):
                if self.hits.total() >= count:
                    return
                if kind in self.hits and len(self.hits) < len(DECK):  # A small dose is to have every kind.
                    continue
                if stalled_sides() & ({"sweeps", "training"} if side == BOTH else {side}):
                    await asyncio.sleep(0.05)
                    continue
                for _ in range(10):  # A victim may be just about to start.
                    if victims := [it for it in self._victims(kind, side) if it not in self._held]:
                        victim = victims[int(pick * len(victims))]
                        undoing.create_task(self._hit(kind, side, victim, lasts_s))
                        break
                    await asyncio.sleep(0.1)
                await asyncio.sleep(gap_s)

    def _victims(self, kind, side):
        """Only those that work depends on at this moment."""
        cluster, members, target = self._cluster, census(), kind.split()[1]
        working = [it for it in members if it.role in ("worker", "controller")]
        if not any(side in (it.side, BOTH) for it in working):
            return []
        if target == "disk":
            return [cluster.disk]
        busy = {it.network for it in working} | {it.network for it in members if it.role == "caller"}
        networks = [network for network in sorted(busy) if cluster.side_at.get(network, BOTH) == side]
        if target == "link":
            return [cluster.host_at[network] for network in networks if network in cluster.host_at]
        found = [it for it in members if it.role == target]
        if target in ("daemon", "keeper"):
            return [it for it in found if it.network in networks]
        if target == "template":
            parents = {_parent_of(it.process) for it in working}
            found = [it for it in found if it.process.pid in parents]
        return [it for it in found if side in (it.side, BOTH)]

    async def _hit(self, kind, side, victim, lasts_s):
        def count():
            self.hits[kind] += 1
            self.killed_trials += (kind, side) == ("kill worker", "sweeps") and not victim.runs_tasks

        note("fault", "", fault=kind, side=side, victim=str(getattr(victim, "name", victim)), lasts_s=lasts_s)
        self._held.add(victim)
        with contextlib.suppress(psutil.NoSuchProcess):
            match kind.split()[0]:
                case "kill" if victim.process.status() != psutil.STATUS_ZOMBIE:
                    victim.process.kill()
                    count()
                case "pause" if victim.process.status() != psutil.STATUS_ZOMBIE:
                    victim.process.suspend()
                    count()
                    await asyncio.sleep(lasts_s)
                    victim.process.resume()
                case "cut":
                    victim.cut_off()
                    count()
                    await asyncio.sleep(lasts_s)
                    victim.reconnect()
                case "fill" if await self._fill_until_felt(victim):
                    count()
        self._held.remove(victim)

    async def _fill_until_felt(self, disk):
        def stops():
            return sum(event["reason"] == "full disk" for event in self._witness.of("resumed"))

        before = stops()
        for _ in range(30):
            fill(disk)  # Again and again, as runs delete old checkpoints.
            await asyncio.sleep(0.1)
            if stops() > before:
                break
        (disk / "ballast").unlink()
        return stops() > before


def _parent_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.ppid()
