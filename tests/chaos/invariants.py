"""What must be true of a run that has finished. Each check yields its violations, in words."""

import itertools
import json
import re
from pathlib import Path

from actorrt import train, tune
from actorrt.storage.checkpoint.names import checkpoint_name
from actorrt.train.controller import TRAINING
from actorrt.tune.kind import SWEEP
from tests.chaos.trainables import TRAINING_STEPS, TRIAL_STEPS, advance, digest
from tests.chaos.workloads import ELASTIC_RANKS, REPEATABLE, RUNGS, TRIALS, histories, is_sweep, lane_of

# All that a kill may look like: the death itself or, in a DDP job, what the victim's peers raise.
_KILLED = re.compile(r"^ActorDied .*killed by SIGKILL")
_PEER_KILLED = re.compile(r"Connection (closed|reset|refused)|Broken pipe|gloo/transport|^Dist\w+Error")


class FinishedRun:
    def __init__(self, path, events):
        """`events` are the witness's."""
        self.path, self.name, self.lane = Path(path), Path(path).name, lane_of(Path(path).name)
        self.is_sweep = is_sweep(self.name)
        self.outcome = (tune.load if self.is_sweep else train.load)(path)
        self.histories = histories(self.outcome)
        self.records = (SWEEP if self.is_sweep else TRAINING).read_rows(str(path))
        self.events = [event for event in events if event["run"] == self.name]

    def of(self, *kinds):
        return [record for record in self.records if record[0] in kinds]

    def seen(self, kind):
        return [event for event in self.events if event["kind"] == kind]

    def was_restarted(self):
        """By a fault: pauses and exploits do not count."""
        endings = {record[2] for record in self.of("GroupEnded")}
        return bool(self.of("TrialRetried", "TrialInterrupted") or endings - {"finished"})

    def sizes(self):
        return {result["ranks"] for history in self.histories for result in history}

    def folder_of(self, gang):
        return self.path / (f"trials/{gang:05d}" if self.is_sweep else f"groups/{gang}")

    def named_checkpoints(self):
        """Each that the journal has committed and not given up, and the result that came with it."""
        results, named = {}, {}
        for kind, *fields in self.records:
            if kind == "Reported":
                results[fields[0], fields[1]["training_iteration"]] = fields[1]
            elif kind in ("TrialSaved", "GroupSaved"):
                named[self.folder_of(fields[0]) / fields[1]] = results[fields[0], fields[2]]
            elif kind.endswith("CheckpointsDiscarded"):
                for name in fields[-1]:
                    named.pop(self.folder_of(fields[0] if self.is_sweep else 0) / name, None)
        return named


def violations(run, undisturbed):
    checks = [
        is_complete,
        has_each_iteration_once,
        has_whole_checkpoints,
        has_no_other_checkpoints,
        has_lost_nothing_acknowledged,
        returned_what_is_stored,
        was_charged_only_for_kills,
        *[trained_with_its_config] * run.is_sweep,
        *{"asha": [let_the_best_go_on], "elastic": [kept_to_its_range]}.get(run.lane, []),
    ]
    found = [text for check in checks for text in check(run)]
    if run.lane in REPEATABLE:
        found += equals(run, undisturbed)
    return [f"{run.name}: {text}" for text in found]


def is_complete(run):
    lengths = [len(history) for history in run.histories]
    allowed = RUNGS if run.lane == "asha" else [TRIAL_STEPS if run.is_sweep else TRAINING_STEPS]
    if not set(lengths) <= set(allowed) or allowed[-1] not in lengths:
        yield f"its histories have the lengths {lengths}"
    if run.is_sweep and (statuses := [str(it.status) for it in run.outcome]) != ["TERMINATED"] * TRIALS:
        yield f"its trials are {statuses}"


def has_each_iteration_once(run):
    """And each step began from the state in which the one before it ended."""
    for gang, history in enumerate(run.histories):
        counts = [(result["training_iteration"], result["step"]) for result in history]
        if counts != [(step, step) for step in range(1, len(history) + 1)]:
            yield f"history {gang} has the iterations and steps {counts}"
        for earlier, later in itertools.pairwise(history):
            if earlier["after"] != later["before"]:
                yield f"step {later['step']} of history {gang} does not go on from the step before"


def has_whole_checkpoints(run):
    """With a shard from every rank, and all ranks in the state that was reported."""
    for folder, result in run.named_checkpoints().items():
        try:
            manifest = json.loads(Path(f"{folder}.json").read_text())["files"]
            sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
            states = {(folder / f"state-{rank}").read_text() for rank in range(result["ranks"])}
            if sizes != manifest or states != {result["after"]}:
                yield f"{folder} is not whole: it has {sizes} and the states {states}"
        except (OSError, ValueError) as error:
            yield f"{folder} is not whole: {error}"


def has_no_other_checkpoints(run):
    named = run.named_checkpoints()
    for path in [*run.path.glob("*/*/checkpoint_*"), *run.path.glob("*/*/.staged-*")]:
        if path.with_suffix("") not in named:
            yield f"{path} is left over"


def has_lost_nothing_acknowledged(run):
    """What `report(wait=True)` has returned from is journaled, and is undone only by PBT's exploits."""
    committed = {(gang, name) for _, gang, name, *_ in run.of("TrialSaved", "GroupSaved")}
    for event in run.seen("acknowledged"):
        gang, step, generation = event["gang"], event["step"], event["generation"]
        what = f"step {step} of history {gang} was acknowledged to attempt {generation}"
        if (gang, checkpoint_name(step, generation)) not in committed:
            yield f"{what}, but its checkpoint is not in the journal"
        if run.lane == "pbt" and run.outcome[gang].lineage:
            continue
        if [result["after"] for result in run.histories[gang][step - 1 : step]] != [event["state"]]:
            yield f"{what}, but is not in the history"
        for later in run.seen("began"):
            if later["gang"] == gang and later["generation"] > generation and later["step"] < step:
                yield f"{what}, but attempt {later['generation']} began from step {later['step']}"


def returned_what_is_stored(run):
    if [event["returned"] for event in run.seen("finished")] != [digest(run.histories)]:
        yield "its caller was given other results than its folder has"


def was_charged_only_for_kills(run):
    """No other fault spends `max_failures`, and none makes the user's code raise."""
    if run.is_sweep:
        failures = [record[2:5] for record in run.of("TrialRetried")]
    else:
        failures = [record[4][:3] for record in run.of("GroupEnded") if record[2] == "failed"]
    for type_name, message, traceback in failures:
        text = f"{type_name} {message}"
        if "template" in text or not (
            _KILLED.search(text) or (not run.is_sweep and _PEER_KILLED.search(text))
        ):
            yield f"it was charged for {text}\n{traceback}"


def trained_with_its_config(run):
    """After an exploit, from the donor's checkpoint on."""
    for gang, (trial, history) in enumerate(zip(run.outcome, run.histories, strict=True)):
        for result in history[trial.lineage[-1]["donor_iteration"] if trial.lineage else 0 :]:
            if result["after"] != advance(result["before"], trial.config, result["step"]):
                yield f"step {result['step']} of history {gang} was not trained with {trial.config}"


def let_the_best_go_on(run):
    """In whatever order trials reach a rung, ASHA never gives up the best one there."""
    for rung in RUNGS[:-1]:
        reached = [
            (history[rung - 1]["loss"], len(history)) for history in run.histories if history[rung - 1 :]
        ]
        if reached and min(reached)[1] == rung:
            yield f"the best trial at rung {rung} went no further"


def kept_to_its_range(run):
    least, most = ELASTIC_RANKS
    if not all(least <= size <= most for size in run.sizes()):
        yield f"it ran with {sorted(run.sizes())} ranks"


def equals(run, undisturbed):
    """Bit for bit, but for the clock."""

    def essence(it):
        configs = [trial.config for trial in it.outcome] if it.is_sweep else None
        timeless = [
            [{name: value for name, value in result.items() if "time" not in name} for result in history]
            for history in it.histories
        ]
        return repr((configs, timeless))

    if essence(run) != essence(undisturbed):
        yield f"its results differ from those of {undisturbed.name}"
