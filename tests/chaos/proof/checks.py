"""What must hold of the run once it has ended."""

from collections import Counter, defaultdict

import torch

from actorrt import train
from examples.gpt_replicas import PARTS
from tests.chaos.proof import training

TOLERANCE = 1e-9
_ONCE = [[1.0] * PARTS + [0.0]] * 2


def _hits(fault, rank, ended_s):
    """Whether a fault may have ended the rank that noted this start."""
    is_in_time = rank["time"] <= fault["time"] <= ended_s
    match fault["victim"]:
        case "rank" | "frozen":
            return fault["pid"] == rank["pid"]
        case "daemon" | "node" | "link":
            return is_in_time and fault["network"] == rank["network"]
    return is_in_time and fault["victim"] != "head"


class Outcome:
    def __init__(self, folder, witness):
        self._witness, self._steps = witness, training.last_step(folder)
        self._ends = {path.stem[4:]: torch.load(path) for path in sorted(folder.glob("end-?-?.pt"))}
        torch.set_num_threads(1)
        training.fit({"folder": folder, "alone": True})
        self._alone = torch.load(folder / "end-alone.pt")
        self._result = train.load(folder / "gpt")
        self._endings = Counter(attempt.ending for attempt in self._result._ledger.attempts)
        self._victims = Counter(fault["victim"] for fault in witness.of("fault"))
        self._distance = max(
            (end["weights"] - self._alone["weights"]).abs().max().item() for end in self._ends.values()
        )

    def violations(self):
        if not self._distance <= TOLERANCE:
            yield f"a weight is {self._distance:.1e} from that of the function alone"
        for name, end in self._ends.items():
            if len(end["record"]) != self._steps:
                yield f"rank {name} has a record of {len(end['record'])} steps, not {self._steps}"
            if wrong := [step for step, counts in enumerate(end["record"]) if counts != _ONCE]:
                yield f"rank {name} counted the parts of step {wrong[0]} as {end['record'][wrong[0]]}"
        if [row["step"] for row in self._result.history] != list(range(1, self._steps + 1)):
            yield f"the history has the steps {[row['step'] for row in self._result.history]}"
        yield from self._splits()
        yield from self._bystanders()

    def _bystanders(self):
        """A group that has trained may fail only if a fault has hit it."""
        witness, ranks = self._witness, defaultdict(list)
        for start in witness.of("started"):
            ranks[start["group"], start["generation"]].append(start)
        trained = {(commit["group"], commit["generation"]) for commit in witness.of("committed")}
        faults = witness.of("fault") + witness.of("extra kill")
        for attempt in self._result._ledger.attempts:
            key = attempt.group, attempt.generation
            is_hit = any(_hits(fault, rank, attempt.ended_s) for fault in faults for rank in ranks[key])
            if key in trained and attempt.ending not in ("finished", "resized") and not is_hit:
                yield f"no fault hit group and generation {key}, which ended with {attempt.failure}"

    def _splits(self):
        """Ranks that go on from the same state must agree to the bit, at every step."""
        weights = defaultdict(set)
        for commit in self._witness.of("committed"):
            weights[commit["origin"], commit["shard"], commit["step"]].add(commit["weights"])
        if split := [step for (*_, step), digests in weights.items() if len(digests) > 1]:
            yield f"the ranks had different weights after step {split[0]}"

    def _returns(self):
        """How often training went on from a checkpoint, or from nothing, and not from a live peer."""
        return len({it["origin"] for it in self._witness.of("committed") if it["shard"] == 0}) - 1

    def summary(self):
        witness = self._witness
        return "\n".join(
            f"{title}: {', '.join(f'{name} {count}' for name, count in sorted(counts.items()))}"
            for title, counts in [
                (f"{self._victims.total()} faults", self._victims),
                ("Their phases", Counter(fault["phase"] for fault in witness.of("fault"))),
                ("Other kills", {"of a rank, to make a newcomer": len(witness.of("extra kill"))}),
                ("How groups ended", self._endings),
                ("Ranks in a group", Counter(len(it.node_ids) for it in self._result._ledger.attempts)),
                (
                    "Ranks in a step",
                    Counter({it["step"]: it["ranks"] for it in witness.of("committed")}.values()),
                ),
                ("Returns", {"to a checkpoint": self._returns()}),
                ("Commits", {"that the controller passed on to a rank": len(witness.of("caught up"))}),
                (
                    f"After {self._steps} steps",
                    {"loss": f"{self._alone['loss']:.3f}", "largest difference": f"{self._distance:.1e}"},
                ),
            ]
        )
