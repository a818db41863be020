"""The core of a run of replica groups, with no processes."""

import itertools

from actorrt.elastic.core import ElasticCore
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.policies import ElasticPlan
from actorrt.gang.control import commands
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.messages import Failure, Report
from actorrt.gang.topology import DistributedConfig, Slot

KILLED = Failure("ActorDied", "was killed by SIGKILL")


def slots(*node_ids):
    return [Slot(bundle, node_id, "host", []) for bundle, node_id in enumerate(node_ids) if node_id]


class CoreRig:
    def __init__(self, plan, slots, *policies, **settings):
        self.ledger = ElasticLedger("/run", {"checkpoints": {}, **settings})
        self.now_s = self.start_up_s = 0.0
        self.journal = []
        self.core = ElasticCore(plan, self.ledger, lambda: self.now_s, *policies)
        self.commands, self.replies = [], {}
        self._tickets = itertools.count()
        self.core.start(b"")
        self.set_slots(slots)

    def set_slots(self, slots, shortage=None):
        self.slots = slots
        self.core.on_all_slots(slots, shortage)
        self.flush()

    def flush(self):
        """Commits succeed, killed ranks end, and started ones meet, all at once."""
        while todo := self._take_commands():
            self.commands += todo
            for command in todo:
                match command:
                    case commands.Reply(ticket, value):
                        self.replies[ticket] = value
                    case commands.CommitCheckpoint(key):
                        self.core.on_commit_ended(key, None)
                    case commands.RefreshSlots():
                        self.core.on_all_slots(self.slots, self.core._shortage)
                    case commands.KillRanks(key):
                        for rank in sorted(self.gang(key)._alive):
                            self.core.on_rank_ended(key, rank, KILLED)
                    case commands.StartRanks(key, generation, size):
                        self.now_s += self.start_up_s
                        for rank in range(size):
                            self.core.on_question(
                                key, generation, rank, next(self._tickets), ["meet", None], self.now_s
                            )

    def _take_commands(self):
        records, todo = self.core.outbox.take()
        self.journal += records
        return todo

    def gang(self, group=0):
        return self.core._gangs[group]

    def report(self, rank, group=0, generation=None, **fields):
        generation = self.gang(group).generation if generation is None else generation
        self.core.on_report(
            group, generation, rank, Report({"rank": rank, "group": group}, **fields), self.now_s
        )
        self.flush()

    def ask(self, rank, *question, group=0):
        ticket = next(self._tickets)
        self.core.on_question(group, self.gang(group).generation, rank, ticket, list(question), self.now_s)
        self.flush()
        return ticket

    def end(self, rank, failure=None, group=0):
        self.core.on_rank_ended(group, rank, failure)
        self.flush()

    def wait(self, duration_s):
        for _ in range(round(duration_s / TICK_S)):
            self.core.on_tick()
            self.flush()

    def take(self, kind):
        taken, self.commands = [command for command in self.commands if isinstance(command, kind)], []
        return taken

    @property
    def registered(self):
        return list(self.ledger.checkpoints.kept)


class Rig(CoreRig):
    """A training run that has all its slots."""

    def __init__(self, size, groups=1, distributed=None, most=None, **plan):
        plan = ElasticPlan(
            distributed=distributed or DistributedConfig(),
            least=size,
            most=most or size,
            groups=groups,
            max_failures=-1,
            **plan,
        )
        super().__init__(plan, slots(*"n" * size * groups))
