"""The GPT of the examples in float64, with a record of its parts and a mark at each phase of a step."""

import hashlib
import os
import threading
import time

import torch
from torch.distributed import ProcessGroupGloo
from torch.distributed.fsdp import fully_shard

import actorrt
from actorrt import train
from actorrt.elastic.quorum_protocol import ExchangeLog
from actorrt.train.exchange import buckets
from actorrt.train.exchange.quorum_peers import QuorumPeers
from actorrt.train.replica import step_mean
from examples.gpt_replicas import GPT, PARTS, loss_of, make_optimizer, random_batch, validate
from tests.chaos.processes import network_of
from tests.chaos.proof.traps import Phases
from tests.chaos.witness import note

CHECKPOINT_STEPS = 5
BUCKET_BYTES = 128 << 10  # So that a model which two cores can train still has several buckets.
REST_S = 0.1  # Between steps, so that the nodes' other processes get their turn.
_SLOTS = 8


class Tally(torch.nn.Module):
    """Each part adds one of these values to its loss, so their gradient counts the parts that were summed."""

    def __init__(self):
        super().__init__()
        self.marks = torch.nn.Parameter(torch.zeros(_SLOTS, PARTS))

    def forward(self, step, part):
        return self.marks[step % _SLOTS, part].clone()

    def counts(self, step):
        """For each part of this step, and then for all that other steps have left."""
        counts = (whole(self.marks.grad) * PARTS).round(decimals=6)
        own = counts[step % _SLOTS]
        return [*own.tolist(), (counts.abs().sum() - own.abs().sum()).item()]


class Record(list):
    """The tallies of every step so far. It travels with the model, to new groups and through checkpoints."""

    def __init__(self):
        self.origin = time.time()  # When a rank last took this state from a checkpoint, or from nothing.

    def state_dict(self):
        return {"steps": list(self), "origin": self.origin}

    def load_state_dict(self, state):
        self[:], self.origin = state["steps"], state["origin"] or self.origin


def fit(config):
    folder, context = config["folder"], actorrt.context()
    phases = Phases(folder)
    who = {"pid": os.getpid(), "group": context.replica_group, "generation": context.generation}
    if is_rank := "alone" not in config:
        note("started", "", **who, network=network_of(os.getpid()), size=context.world_size)
        mark_the_exchange(phases)
        buckets._FIRST_BYTES = buckets._BUCKET_BYTES = BUCKET_BYTES
        if config["plant"]:
            plant_wrong_shares()

    torch.manual_seed(0)
    gpt = GPT()
    model = torch.nn.ModuleList([Tally(), gpt, Tally()]).double()  # In the last bucket, and in the first.
    tallies, record = model[::2], Record()
    if config.get("fsdp"):
        for module in (*gpt.blocks, *model):
            fully_shard(module)
    optimizer, schedule = make_optimizer(gpt)
    replica = train.Replica(model, optimizer, state={"schedule": schedule, "record": record})

    def before_step():
        record.append([tally.counts(replica.step) for tally in tallies])
        torch.nn.utils.clip_grad_norm_(gpt.parameters(), 1.0)
        phases.enter("optimizer")

    while replica.step < last_step(folder):
        for part in replica.parts(PARTS):
            phases.enter("forward")
            loss = loss_of(gpt, random_batch()) + sum(tally(replica.step, part) for tally in tallies)
            phases.enter("backward")
            loss.backward()
        phases.enter("exchange")
        if replica.commit(before_step=before_step):
            schedule.step()
            phases.enter(None)
            if is_rank:
                shard = context.rank if config["fsdp"] else 0
                seen = {"weights": digest(gpt), "origin": record.origin, "shard": shard}
                note(
                    "committed", "", **who, **seen, step=replica.step, ranks=replica._stepper._mean.peers.size
                )
            state = replica.state_dict() if (is_due := replica.step % CHECKPOINT_STEPS == 0) else None
            if is_due:
                state["state"]["record"]["origin"] = None
            phases.enter("checkpoint" if is_due else "report")
            actorrt.report({}, step=replica.step, state=state)
            phases.enter("after a checkpoint" if is_due else None)
            time.sleep(REST_S * is_rank)
        phases.enter(None)
    weights = torch.cat([whole(it.detach()).flatten() for it in gpt.parameters()])
    name = f"{context.replica_group}-{context.rank}" if is_rank else "alone"
    torch.save({"weights": weights, "record": list(record), "loss": validate(gpt)}, folder / f"end-{name}.pt")


def last_step(folder):
    """The saboteur names it when its faults are over, some steps ahead."""
    return int((folder / "last-step").read_text()) if (folder / "last-step").exists() else float("inf")


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def digest(model):
    return hashlib.sha1(
        b"".join(buckets.as_bytes(buckets.local(it)) for it in model.parameters())
    ).hexdigest()[:12]


def mark_the_exchange(phases):
    """Mark the phases that lie inside `Replica`. This changes nothing of what it does."""

    def mark(owner, name, before=lambda *_: None, after=lambda: None):
        def marked(*arguments, **options):
            before(*arguments)
            result = original(*arguments, **options)
            after()
            return result

        original = getattr(owner, name)
        setattr(owner, name, marked)

    def move(earlier, later):
        if phases.current == earlier:
            phases.enter(later)

    def before_allreduce(*_):
        if threading.current_thread().name == "actorrt-exchange":
            move("exchange", "last all-reduce")

    def before_broadcast(group, tensors, options):
        phases.enter("sending state" if options.rootRank == group.rank() else "receiving state")

    mark(ProcessGroupGloo, "allreduce", before_allreduce, lambda: move("backward", "buckets in flight"))
    mark(ProcessGroupGloo, "broadcast", before_broadcast)
    mark(ExchangeLog, "commit", lambda *_: move("last all-reduce", "before the optimizer"))
    mark(ExchangeLog, "catch_up", lambda *_: note("caught up", ""))
    mark(QuorumPeers, "connect", lambda *_: phases.enter("connecting"), lambda: phases.enter(None))


def plant_wrong_shares():
    """Where there are fewer ranks than at first, two compute the same part, and none the last."""
    share_out = step_mean.share_out

    def overlapping(count, costs):
        *others, last = shares = share_out(count, costs)
        return [*others, range(last.start - 1, last.stop - 1)] if 1 < len(costs) < 6 else shares

    step_mean.share_out = overlapping
