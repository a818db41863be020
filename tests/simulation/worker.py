"""A model of a worker's process. It hosts a real controller or autoscaler, a user's actor, or a rank."""

import pickle
import signal
from types import SimpleNamespace

from actorrt.errors import ActorrtError
from actorrt.gang.control.workspace_recovery import upload_workspaces
from actorrt.gang.rank.process import run_rank
from actorrt.runs.controller import RunController
from actorrt.wire import messages as m
from actorrt.wire.schemas import worker_id
from tests.simulation import calls
from tests.simulation.clock import Process
from tests.simulation.rank import Command, Rank, Script, origin_of, rank_config_of
from tests.simulation.replica_rank import ReplicaRank, Training
from tests.simulation.tasks import TaskWorker


class Worker:
    def __init__(self, world, daemon, begin):
        self.id, self.daemon, self.begin = worker_id(begin.actor_id, begin.incarnation), daemon, begin
        self.is_warned = False
        self.world = self._world = world
        self.script = self._tasks = None
        self._is_preempted = self._is_end_expected = False
        self._death = {"message": "was killed by SIGKILL", "signal": int(signal.SIGKILL)}
        function, args, _ = pickle.loads(world.payloads.get(begin.payload, begin.payload))
        is_controller = isinstance(function, type) and issubclass(function, RunController)
        self._rank_config = rank_config_of(function, args)
        kind = "rank" if self._rank_config else "controller" if is_controller else function.__name__.lower()
        self.process = process = Process(world.clock, daemon.process.machine, kind)
        process.begin, process.worker = begin, self
        process.on_death.append(self._on_death)
        start_s = world.rng.random() * 0.03
        if self._rank_config:
            self._report_ready()
            run = self._run_rank if function is run_rank else self._run_script
            process.call_later(start_s, lambda: process.start(run(*args)))
        elif function is upload_workspaces:  # All machines share one disk, so it finds nothing to do.
            self._report_ready()
            process.call_later(start_s, self._return, None)
        elif "lease" in begin.spec:
            self._tasks = TaskWorker(world, self)
            daemon.process.call_later(start_s, lambda: process.is_alive and self._report_ready())
        else:
            process.call_later(start_s, self._host, function, args)
        world.witness.on_started(self)

    def stop(self, grace_s, *, preempted=False):
        """Most processes end on SIGTERM at once, and some only on the SIGKILL after it."""
        self._is_preempted |= preempted
        self._is_end_expected = True
        if grace_s:
            delay_s = grace_s if self._world.rng.random() < 0.2 else 0.005
            self.daemon.process.call_later(delay_s, self.process.kill)
        else:
            self.process.kill()

    def note_crash(self):
        """The rank has ended for a reason that may spend a restart."""
        self._world.witness.on_crashed(origin_of(self._rank_config))

    def context(self):
        return SimpleNamespace(preempting=self.is_warned, node_id=self.daemon.id)

    def signal_itself(self, number):
        self._is_preempted |= self.is_warned and number == signal.SIGTERM
        self._exit({"message": "was killed by a signal", "signal": int(number)})

    async def _run_rank(self, arrival, function, data, config, rank_config, membership):
        function = pickle.loads(function)
        cls = Command if "replica" in config else ReplicaRank if isinstance(function, Training) else Rank
        self._return(await cls(self._world, self, function, config, rank_config).run(membership))

    async def _run_script(self, function, attempt, rank_config, membership):
        self.script = Script(self._world, self, pickle.loads(function), {}, rank_config)
        self.exit_with(await self.script.run(membership))

    def exit_with(self, code):
        self._exit({"message": f"exited with code {code}", "exit_code": code})

    def _return(self, value):
        self._exit({"message": "returned", "exit_code": 0, "value": pickle.dumps(value)})

    def _host(self, cls, args):
        try:
            instance = cls(*args)
        except ActorrtError as error:
            self._exit({"message": f"failed to start: {error}", "exit_code": 1})
            return
        calls.serve(self._world.network, self.id, self.process, instance)
        self.daemon.process.call_soon(self._report_ready)

    def _report_ready(self):
        self.daemon.uplink.report(m.WorkerReady(*self.begin[:2], "address", None, None))

    def _exit(self, death):
        self._death, self._is_end_expected = death, True
        self.process.kill()

    def _on_death(self, with_machine):
        self._world.witness.on_ended(self)
        if self._rank_config and not self._is_end_expected and self.daemon.process.is_alive:
            self.note_crash()
        self.daemon.process.call_later(self._world.rng.random() * 0.01, self._report_gone)

    def _report_gone(self):
        if self._tasks:
            self._death = {"exit_code": None, **self._death, "last_task": self._tasks.last_task}
        is_blameless = self._is_preempted and "value" not in self._death
        self.daemon.on_gone(self, self._death | ({"preempted": True} if is_blameless else {}))
