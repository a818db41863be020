"""A rank of a distributed gang: it joins the rendezvous, hears of preemption, and says how it ended."""

import contextlib
import json
import os
import socket
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from actorrt.actors import worker_state
from actorrt.actors.worker.warm_start import report_imports
from actorrt.errors import ActorrtError
from actorrt.gang.messages import PREEMPTED
from actorrt.gang.rank import process_group
from actorrt.gang.rank.pulse import Pulse
from actorrt.gang.rank.reporter import Reporter
from actorrt.gang.topology import SERVICE_ROLES, DistributedConfig
from actorrt.node import signals
from actorrt.wire.sockets import join_address


class Membership(NamedTuple):
    distributed: DistributedConfig
    host: str
    has_gpu_each: bool
    replica_groups: int = 1


class Member:
    current: "Member | None" = None

    def __init__(self, membership: Membership, reporter: Reporter) -> None:
        self.membership = membership
        self.reporter = reporter
        self.client = reporter.client
        assert worker_state.setup is not None
        self._begin = worker_state.setup
        self._context = self._begin.spec["context"]
        self.takes_part_in_rounds = self._context.get("job_name") not in SERVICE_ROLES
        self.before_leaving: Callable[[], None] = lambda: None
        self._store: Any = None
        self._pulse: Pulse | None = None
        reporter.restore_own_files(self._context["world_size"])
        Member.current = self
        worker_state.on_sigterm = self._on_sigterm

    def rendezvous(self, *, serves_store: bool = True) -> None:
        """Wait for the others, and set up what needs their addresses."""
        distributed, host, has_gpu_each, _ = self.membership
        context = self._context
        rank, offer = context["rank"], None
        if rank == 0 or distributed.roles:
            may_serve = serves_store and not distributed.roles
            offer, self._store = process_group.offer_port(host, distributed.backend, may_serve=may_serve)
        process_group.choose_interface(host)
        report_imports()
        offers = self.client.ask("meet", offer)
        if distributed.roles:
            context["cluster_spec"] = spec = dict[str, list[str]]()
            for other, (name, _) in enumerate(distributed.roles):
                spec.setdefault(name, []).append(join_address(*offers[other][:2]))
            task = {"type": context["job_name"], "index": context["task_index"]}
            os.environ["TF_CONFIG"] = json.dumps({"cluster": spec, "task": task, "environment": "cloud"})
        process_group.join(offers[0], self._store, distributed.backend, has_gpu_each=has_gpu_each)

    def start_pulse(self, *, may_import_torch: bool = False) -> None:
        is_compared = self._context["world_size"] > 1 and (
            may_import_torch or "torch.distributed" in sys.modules
        )
        if self.takes_part_in_rounds and (is_compared or self.membership.distributed.counts_collectives):
            self._pulse = self._new_pulse(is_compared=is_compared)

    def add_to_pulse(self, send_news: Callable[[], None]) -> None:
        """Have the pulse's thread call this a few times a second."""
        self._pulse = self._pulse or self._new_pulse(is_compared=False)
        self._pulse.send_news = send_news

    def _new_pulse(self, *, is_compared: bool) -> Pulse:
        ranks = self._context["world_size"] * self.membership.replica_groups
        return Pulse(self.client, self.membership.distributed, ranks, is_compared=is_compared)

    def note_place(self, error: BaseException) -> None:
        label, node_id = self._begin.spec["interface"]["label"], self._begin.node_id
        with contextlib.suppress(Exception):  # The user's class may take no notes.
            error.add_note(f"Raised in {label} on node {node_id} ({socket.gethostname()}).")

    def leave(self, failure: tuple[Any, ...] | None, last_report: bytes | None) -> None:
        """Report the end before any socket closes. A rank that serves the store then waits for its peers."""
        worker_state.on_sigterm = lambda: None
        if self._pulse is not None:
            self._pulse.stop()
        for stream in (sys.stdout, sys.stderr):  # A failure kills the whole gang at once.
            with contextlib.suppress(Exception):
                stream.flush()
        if failure in (None, PREEMPTED):
            self.before_leaving()
        self.client.ask("done", failure, last_report, self._store is not None)
        worker_state.on_sigterm = None

    def _on_sigterm(self) -> None:
        os.kill(os.getpid(), signals.PREEMPTING)
        with contextlib.suppress(ActorrtError, OSError):  # Then this rank is about to be killed in any case.
            self.client.ask("warned")
