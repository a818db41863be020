"""What must hold after every event, judged by the processes that run and the bytes on the disk.

No core is asked whether an invariant holds. The head's verdicts count only once they are in its journal.
"""

from collections import Counter, defaultdict

from actorrt.resources.quantities import UNIT
from actorrt.runs.kinds import SCHEMAS
from actorrt.runs.records import VERSION
from actorrt.storage.checkpoint.names import checkpoint_name
from actorrt.storage.journal import JournalError
from actorrt.storage.journal.segments import read_segments, segment_numbers
from actorrt.tune.trial_state import trial_folder
from tests.head.consistency import check_state
from tests.simulation import head
from tests.simulation.rank import CRASH, LOST_LINE, NO_CHECKPOINT, origin_of, rank_config_of
from tests.simulation.users import CLOUD, JOB, LAUNCH, SWEEP

ONCE = "no resource or device is given out twice"
ONE_HOLDER = "a name has one live holder"
NOTHING_LOST = "no committed checkpoint or acknowledged result is lost"
FENCED = "no old generation commits"
ALL_ENDS = "once faults stop, all work ends"
TRUE_END = "a run's end says what happened, and no attempt follows it"
BUDGET = "only failures spend restarts, and the budget holds"
AGENTS = "a launch stays within MIN:MAX, and survivors keep their order"
WHOLE = "a job starts whole, and restarts as its retry policies say"
STILL_THERE = "no value is freed while a reference to it lives"
ALL_FREED = "a value without references is freed"
ONLY_ITSELF = "a task runs at most once, and fails only if it may have run"
TWO_STATES = "a rank has at most two states in memory, and never overwrites the last whole one"
EVERY_PART = "a step has each part once, and the model is that of an unbroken run"
ALL_OR_NONE = "a step commits on every live rank or on none"
FROM_LATEST = "replica groups go on from nothing older than the latest checkpoint"
SOUND = "no code fails by itself"

_SAVES = ("TrialSaved", "GroupSaved")
_EXPLAINED = ("ActorDied", "Preempted", "Resized", "Outdated", LOST_LINE.type_name, CRASH.type_name)


class Violation(Exception):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


def folder_of(run, key):
    return trial_folder(run, key) if run == SWEEP else f"{run}/groups/{key}"


class Witness:
    """It is told what happens, and `check` looks again at whatever that could have broken."""

    def __init__(self, world):
        self._world, self._disk = world, world.disk
        self.may_have_litter = set()  # Runs whose deletions a power cut may have undone, unseen since.
        self._violations = []
        self._running = {}  # Workers.
        self._have_workers_changed = False
        self._condemned = set()  # Nodes declared dead, and actors told to end: neither holds a name.
        self._launched = {}  # By a gang's folder: its latest generation.
        self._savers = defaultdict(list)  # By generation and step: ranks.
        self._held = {}  # By folder and name: the generation whose state a controller has journaled.
        self._committed = {}  # By folder and name: the files that a checkpoint has to have.
        self._known_for_good = set()  # Nodes and actors in the synced part of the head's journal.
        self._have_committed = set()  # Generations.
        self._acknowledged = defaultdict(list)  # By run: records, as far as anybody was told of them.
        self._calls = {}  # By run: the id of its latest call.
        self._crashed = set()  # Generations in which a rank has really failed.
        self._completed = set()  # Generations of a job's replicas that have done all their work.
        self._standing_requests = set()  # Calls, each with the trial that is to stop or None.
        self.requests = set()  # Calls, each with the state that was asked for and the trial or None.
        self._removals_seen = 0

    def check(self):
        if self._have_workers_changed:
            self._have_workers_changed = False
            self._check_resources()
            self._check_names()
        if self._removals_seen != self._disk.removals:
            self._removals_seen = self._disk.removals
            self._check_checkpoints()
        if self._violations:
            raise self._violations[0]

    def records(self, run, *, synced=False):
        """What the real reader finds on the disk, now or after the worst power cut."""
        folder, schema = f"{run}/journal", SCHEMAS[run.rpartition("/")[2].partition("-")[0]]
        numbers = segment_numbers(self._disk.content(folder, synced=synced) or ())
        try:
            return read_segments(
                folder, numbers, lambda path: self._disk.content(path, synced=synced), schema, VERSION
            )[0]
        except JournalError as error:
            raise Violation(NOTHING_LOST, error) from None

    def require(self, holds, invariant, detail):
        if not holds:
            self._violations.append(Violation(invariant, detail))

    # Processes

    def on_started(self, worker):
        self._running[worker] = None
        self._have_workers_changed = True
        self.may_have_litter.discard(worker.begin.spec.get("run"))
        self._check_head_would_know(worker)

    def on_ended(self, worker):
        del self._running[worker]

    def is_condemned(self, daemon):
        return daemon.id in self._condemned

    def on_units_changed(self):
        self.require(len(self._world.units) <= CLOUD.max_workers, ONCE, "more nodes than max_workers")

    def _check_head_would_know(self, worker):
        """After a power cut: the other machines on which actors run, and the detached actors."""
        ids = {worker.daemon.id} if worker.process.machine is not self._world.head.machine else set()
        ids |= {worker.begin.actor_id} if worker.begin.spec["detached"] else set()
        for id_ in sorted(ids - self._known_for_good):
            self._known_for_good.add(id_)
            segments = self._disk.content(f"{head.FOLDER}/journal", synced=True) or {}
            is_known = any(id_.encode() in segment.synced for segment in segments.values())
            self.require(is_known, NOTHING_LOST, f"a power cut would make the head forget {id_}")

    def _check_resources(self):
        used = Counter()
        for worker in self._running:
            daemon, (bundle,), gpus = worker.daemon, worker.begin.spec["need"]["bundles"], _gpus(worker)
            share = min(UNIT, bundle.get("GPU", 0))
            self.require(share * len(gpus) == bundle.get("GPU", 0), ONCE, f"{worker.id} got the GPUs {gpus}")
            offer = daemon.spec["resources"] | dict.fromkeys(daemon.spec["devices"]["GPU"], UNIT)
            for name, units in (bundle | dict.fromkeys(gpus, share)).items():
                used[daemon.process.machine, name] += units
                if used[daemon.process.machine, name] > offer.get(name, 0):
                    self.require(False, ONCE, f"{name} of {daemon.id} is overbooked, lastly by {worker.id}")

    def _check_names(self):
        holders = {}
        for worker in self._running:
            name = worker.begin.spec["name"]
            if name and not self._condemned & {worker.daemon.id, worker.begin.actor_id}:
                first = holders.setdefault(name, worker)
                self.require(first is worker, ONE_HOLDER, f"{first.id} and {worker.id} both run as {name!r}")

    def on_submitted(self, function, args):
        if rank_config := rank_config_of(function, args):
            self._launched[rank_config.folder] = origin_of(rank_config)
            run = rank_config.folder.rsplit("/", 2)[0]
            is_durable = self._disk.content(f"{run}/run.json", synced=True)
            self.require(is_durable, NOTHING_LOST, f"ranks start, but a power cut would take {run}")

    def on_saved(self, origin, step, rank):
        self._savers[origin, step].append(rank)

    def on_room_given(self, origin, buffers, keep):
        """`buffers` has the step of each state that the rank holds, by id."""
        self.require(len(keep) <= 1, TWO_STATES, f"{origin} copies a state beside {keep}")
        self.require(keep or not buffers, TWO_STATES, f"{origin} overwrites all of {list(buffers.values())}")
        if keep and (kept := buffers.get(keep[0])):
            is_whole = len(self._savers[origin, kept]) >= len(self._savers[origin, min(buffers.values())])
            self.require(is_whole, TWO_STATES, f"{origin} keeps step {kept}, which not all ranks have")
            if kept < max(buffers.values()):
                self._world.note("fault", "state replaced before it is stored")

    def on_crashed(self, origin):
        self._crashed.add(origin)

    def on_completed(self, origin):
        self._completed.add(origin)

    # Requests to stop

    def call_of(self, folder):
        return self._calls[folder.rsplit("/", 2)[0]]

    def on_asked_to_stop(self, call_id, state, trial=None):
        self.requests.add((call_id, state, trial))
        self._standing_requests.add((call_id, trial))

    def is_asked_to_stop(self, call_id, key):
        return not self._standing_requests.isdisjoint([(call_id, None), (call_id, key)])

    def on_followed_to_its_end(self, run, records):
        last = [record[0] for record in records if record[0] in ("Begun", "RunEnded")][-1:]
        self.require(last == ["RunEnded"], TRUE_END, f"{run} is over, but has no end")

    def on_turned_away(self, has_taken_part):
        """A controller has refused an agent, which then begins the launch anew."""
        ends = [record[1] for record in self.records(LAUNCH) if record[0] == "RunEnded"]
        is_right = not has_taken_part or ends[-1:] in ([], ["interrupted"])
        self.require(is_right, TRUE_END, f"an agent is not told that its launch has ended as {ends[-1:]}")

    # Journals

    def on_appended(self, folder, records):
        if records:
            self._world.note("writes", folder, records)
        if folder.startswith(head.FOLDER):
            check_state(self._world.head.state)
            self._condemned.update(
                record[1] for record in records if record[0] in ("NodeLost", "ActorDoomed")
            )
            return
        run = folder.rpartition("/")[0]
        for record in records:
            match record:
                case ["GroupEnded", key, "failed", *_]:
                    origin = self._launched[folder_of(run, key)]
                    self.require(origin in self._crashed, BUDGET, f"no rank has failed, but {record}")
                case ["GroupEnded", key, "finished", *_] if run.startswith(JOB):
                    origin = self._launched[folder_of(run, key)]
                    self.require(origin in self._completed, TRUE_END, f"work is left, but {record}")
            match record:
                case ["Opened", call_id, _]:
                    self._calls[run] = call_id
                case ["Reported", key, result]:
                    self._require_latest(folder_of(run, key), result["origin"], record)
                case ["StateHeld", key, generation, iteration, result, _]:
                    self._require_latest(folder_of(run, key), result["origin"], record)
                    self._held[folder_of(run, key), checkpoint_name(iteration, generation)] = result["origin"]
                case ["TrialSaved" | "GroupSaved", key, name, iteration, *_]:
                    self._on_committed(folder_of(run, key), name, iteration)
                case ["TrialRetried" | "TrialFailed", _, cause, text, *_] | [
                    "GroupEnded",
                    _,
                    _,
                    _,
                    [cause, text, *_],
                ]:
                    invariant = NOTHING_LOST if cause == NO_CHECKPOINT.type_name else SOUND
                    self.require(cause in _EXPLAINED, invariant, f"a gang failed with {cause}: {text}")

    def _require_latest(self, folder, origin, what):
        latest = self._launched[folder]
        self.require(origin == latest, FENCED, f"{what} comes from {origin}, but {latest} has begun")

    def _on_committed(self, folder, name, iteration):
        """A record may reach the disk at any moment, so its files have to be there before it is written."""
        # A state outlasts its ranks, and is committed again if a power cut takes the record.
        origin = self._held.get((folder, name)) or self._launched[folder]
        if origin not in self._have_committed:
            self._have_committed.add(origin)
            self._check_attempt_is_durable(folder, origin)
        ranks = self._savers[origin, iteration] or [0]
        files = {f"{folder}/{name}/rank-{rank}": f"{iteration} {origin}".encode() for rank in ranks}
        for path in files:
            if content := self._disk.content(path):
                saver = content.split()[1].decode()
                self.require(saver == origin, FENCED, f"{path} comes from {saver}, and not from {origin}")
        self._committed[folder, name] = files
        self._removals_seen = -1

    def _check_attempt_is_durable(self, folder, origin):
        """Or after a power cut another attempt would get its number, and with that its checkpoints' names."""
        attempt = [
            "TrialQueued" if folder.startswith(SWEEP) else "GroupStarted",
            *map(int, origin.split("/")[1:]),
        ]
        is_durable = any(r[:3] == attempt for r in self.records(folder.rsplit("/", 2)[0], synced=True))
        self.require(is_durable, FENCED, f"{origin} commits, but its number could be given out again")

    def _check_checkpoints(self):
        for (folder, name), files in list(self._committed.items()):
            content, run = self._disk.content, folder.rsplit("/", 2)[0]
            if any(not data == content(p) == content(p, synced=True, given=run) for p, data in files.items()):
                is_discarded = any(
                    record[0].endswith("CheckpointsDiscarded")
                    and name in record[-1]
                    and (run != SWEEP or folder_of(run, record[1]) == folder)
                    for record in self.records(run, synced=True)
                )
                self.require(is_discarded, NOTHING_LOST, f"{folder}/{name} is not whole and durable")
                del self._committed[folder, name]

    def on_acknowledged(self, folder, step, origin, has_files):
        """A rank's `report(wait=True)` has returned. Another replica group may have supplied that step."""
        run = folder.rsplit("/", 2)[0]
        records = self.records(run, synced=True)
        results = [record[2] for record in records if record[0] == "Reported"]
        saved = [record for record in records if record[0] in _SAVES and record[3] >= step]
        if run == SWEEP:
            results = [result for result in results if result["origin"] == origin]
            saved = [record for record in saved if folder_of(run, record[1]) == folder]
        is_durable = any(result["steps"] == step for result in results) and (saved or not has_files)
        self.require(is_durable, NOTHING_LOST, f"step {step} of {origin} was acknowledged but is not durable")
        self._acknowledge(run, records)

    def on_followed(self, run, records):
        """A caller has these. Those on the head's machine would not outlive a power cut."""
        if self._world.clock.running.machine is not self._world.head.machine:
            self._acknowledge(run, records)

    def _acknowledge(self, run, records):
        shorter, longer = sorted([self._acknowledged[run], list(records)], key=len)
        self.require(longer[: len(shorter)] == shorter, NOTHING_LOST, f"{run} has told two stories")
        self._acknowledged[run] = longer

    def on_power_cut(self):
        surviving, self.may_have_litter = set(), set(self._calls)
        self._standing_requests.clear()
        for run in self._calls:
            records, acknowledged = self.records(run), self._acknowledged[run]
            is_kept = records[: len(acknowledged)] == acknowledged
            self.require(is_kept, NOTHING_LOST, f"a power cut took records of {run} that were acknowledged")
            surviving |= {(folder_of(run, r[1]), r[2]) for r in records if r[0] in _SAVES}
        self._committed = {key: files for key, files in self._committed.items() if key in surviving}


def _gpus(worker):
    return worker.begin.devices.get("GPU", [])
