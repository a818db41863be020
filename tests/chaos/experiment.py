"""One experiment: undisturbed runs, faults, a calm in which all work must end, and a look at what is left."""

import asyncio
import os
import re
import shutil
import time
from collections import Counter

from tests.chaos import hangs, invariants, leftovers, task_rounds
from tests.chaos.cluster import ADDRESS
from tests.chaos.faults import DECK, Saboteur
from tests.chaos.processes import census
from tests.chaos.witness import Witness, note
from tests.chaos.workloads import REPEATABLE

_TIDY_S_MAX = 45  # A connection whose peer died behind a cut link lasts until the kernel has probed it.
_OURS_IN_CALLER = r"Exception in callback|\((template|\w+Controller pid=\d+)\) Traceback"


class Hang(Exception):
    pass


def has_our_traceback(log):
    """A caller's log also has those of ranks whose peers were killed."""
    is_ours = r"Traceback" if log.name.startswith("node-") else _OURS_IN_CALLER
    return re.search(is_ours, log.read_text(errors="replace"))


class Experiment:
    def __init__(self, cluster, hang_s):
        self.violations = []
        self._cluster, self._hang_s = cluster, hang_s
        self._witness, self._watch = Witness(), hangs.Watch()
        self._saboteur = Saboteur(cluster, self._witness)
        self._undisturbed = {}
        self._finished, self._restarted, self._records = Counter(), Counter(), Counter()
        self._resized = 0
        self._tasks = Counter()
        self._began_s = time.monotonic()

    def say(self, text):
        print(f"[{time.monotonic() - self._began_s:4.0f} s] {text}", flush=True)

    def violate(self, texts):
        for text in texts:
            self.violations.append(text)
            self.say(f"VIOLATION: {text}")

    async def run(self, faults, seed):
        cluster = self._cluster
        await cluster.start()
        usual = leftovers.usual_holdings(census())
        try:
            async with asyncio.TaskGroup() as tasks:
                helpers = [tasks.create_task(it) for it in (cluster.keep_nodes(), self._keep_watch())]
                callers = tasks.create_task(cluster.keep_callers())
                while len(self._undisturbed) < len(REPEATABLE) or not self._tasks:
                    await asyncio.sleep(0.1)
                self.say("The undisturbed runs have finished. Faults begin.")
                note("faults begin", "")
                await self._saboteur.strike(faults, seed, self._watch.stalled_sides)
                self.say("Faults are over.")
                cluster.last_call.touch()
                await callers
                self._take_news()
                await self._check_idle_cluster(usual)
                for helper in helpers:
                    helper.cancel()
        except* Hang as hang:
            self.violate([f"{hang.exceptions[0]}\n{await hangs.describe_cluster(ADDRESS)}"])
        if (charged := self._records["TrialRetried"]) > (killed := self._saboteur.killed_trials):
            self.violate([f"trials were charged for {charged} failures, but only {killed} were killed"])
        self.violate(f"{log} has a traceback" for log in cluster.logs() if has_our_traceback(log))

    def summary(self):
        hits, resumed = self._saboteur.hits, Counter(event["reason"] for event in self._witness.of("resumed"))
        attempts = {
            name: self._records[name]
            for name in ("TrialQueued", "GroupStarted", "TrialExploited", "TrialPaused")
        }
        return "\n".join(
            f"{title}: {', '.join(f'{name} {count}' for name, count in counts.items()) or 'none'}"
            for title, counts in [
                (f"{hits.total()} faults", {kind: hits[kind] for kind in DECK}),
                (f"{self._finished.total()} runs checked", dict(sorted(self._finished.items()))),
                (f"{self._restarted.total()} of them restarted", dict(sorted(self._restarted.items()))),
                ("Their journals", {**attempts, "runs of several sizes": self._resized}),
                ("Tasks", self._tasks),
                ("Shared values", {"read after they were passed on": len(self._witness.of("value"))}),
                ("Resumed by name after an error", resumed),
            ]
        )

    async def _keep_watch(self):
        told = 0
        while True:
            self._take_news()
            if silent := self._watch.silent_runs(self._hang_s):
                raise Hang(f"{', '.join(silent)} made no progress for {self._hang_s:g} s")
            if (hits := self._saboteur.hits.total()) >= told + 50:
                told = hits
                self.say(f"{hits} faults, {self._finished.total()} runs checked.")
            await asyncio.sleep(0.1)

    def _take_news(self):
        for event in self._witness.read():
            self._watch.see(event)
            if event["kind"] == "finished" and "outcomes" in event:
                starts = task_rounds.count_starts(event["run"], self._witness.events)
                self.violate(task_rounds.violations(event["run"], event["outcomes"], starts))
                self._tasks += task_rounds.tally(event["outcomes"], starts)
            elif event["kind"] == "finished":
                self._check_run(self._cluster.disk / event["run"])
            elif event["kind"] == "value" and event["wrong"]:
                self.violate([event["wrong"]])
            elif event["kind"] == "left" and event["held"]:
                self.violate([f"the caller of the {event['side']} still held {event['held']}"])
            elif event["kind"] == "resumed" and event["reason"] is None:
                self.violate(
                    [f"{event['run']} raised an error that does not say to resume:\n{event['error']}"]
                )

    def _check_run(self, path):
        run = invariants.FinishedRun(path, self._witness.events)
        if run.lane in REPEATABLE:
            self._undisturbed.setdefault(run.lane, run)
        self._finished[run.lane] += 1
        self._restarted[run.lane] += run.was_restarted()
        self._resized += len(run.sizes()) > 1
        self._records.update(record[0] for record in run.records)
        if found := invariants.violations(run, self._undisturbed.get(run.lane)):
            self.violate(found)
            os.makedirs(kept := self._cluster.folder / "failed", exist_ok=True)
            shutil.copytree(path, kept / path.name)
        shutil.rmtree(path, ignore_errors=True)

    async def _check_idle_cluster(self, usual):
        deadline_s = time.monotonic() + _TIDY_S_MAX
        while time.monotonic() < deadline_s and (
            self._cluster.missing() or any(leftovers.in_idle_cluster(census(), usual))
        ):
            await asyncio.sleep(0.5)
        self.violate(leftovers.in_idle_cluster(census(), usual))
        self.violate(leftovers.in_status(await asyncio.to_thread(self._cluster.status)))
