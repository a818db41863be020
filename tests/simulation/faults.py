"""What goes wrong, and when. Each seed has only some kinds of fault, so that rare mixtures get their turn."""

from actorrt.wire import messages as m
from tests.simulation.head import NODE_TIMEOUT_S

FAULTS_UNTIL_S = 3.0


class Faults:
    def __init__(self, world, chosen=None):
        self._world, self._rng, self._clock = world, world.rng, world.clock
        kinds = [name.removeprefix("do_") for name in vars(Faults) if name.startswith("do_")]
        chosen = chosen or self._rng.sample(kinds, self._rng.randint(2, 6))
        for _ in range(self._rng.randint(3, 12)):
            world.later(0.05, FAULTS_UNTIL_S, self._inject, self._rng.choice(chosen))
        world.later(FAULTS_UNTIL_S, FAULTS_UNTIL_S, world.disk.doomed.clear)
        world.disk.on_doom = self._die_at_the_disk

    def strikes(self, kind, chance):
        """For faults that others have to act out."""
        if has_struck := self._clock.now_s < FAULTS_UNTIL_S and self._rng.random() < chance:
            self._world.note("fault", kind)
        return has_struck

    def _inject(self, name):
        if victim := getattr(self, f"do_{name}")():
            self._world.note("fault", name.replace("_", " "), victim)

    def _any(self, *kinds):
        found = [process for process in self._clock.processes.values() if process.kind in kinds]
        return self._rng.choice(found) if found else None

    def _kill(self, *kinds):
        if process := self._any(*kinds):
            process.kill()
        return process

    def _soon_s(self):
        """On either side of the time after which a silent node is declared dead."""
        return self._clock.now_s + self._rng.uniform(0.1, 1.7) * NODE_TIMEOUT_S

    def _daemon(self):
        return self._rng.choice([*self._world.daemons.values()] or [None])

    def _switch_off(self, machines):
        for process in list(self._clock.processes.values()):
            if process.machine in machines:
                process.kill(with_machine=True)

    def _die_at_the_disk(self, process):
        self._world.note("fault", "kill between two system calls", process)
        process.kill()

    def do_kill_worker(self):
        return self._kill("rank", "taskworker", "plain", "holder", "parent")

    def do_kill_controller(self):
        return self._kill("controller", "autoscaler")

    def do_kill_head(self):
        return self._kill("head")

    def do_kill_daemon(self):
        return self._kill("daemon")

    def do_kill_caller(self):
        return self._kill("caller")

    def do_doom_at_the_disk(self):
        if process := self._any("head", "controller"):
            self._world.disk.doomed[process] = self._rng.randrange(12)

    def do_lose_machine(self):
        if (process := self._any("daemon")) and process.machine is not self._world.head.machine:
            self._switch_off([process.machine])
            return process
        return None

    def do_power_cut(self):
        """Of the head's machine, which has the disk, and of whatever else has a file open there."""
        world = self._world
        writers = [process.machine for process, _ in world.disk.open_files.values() if process.is_alive]
        everything = [process.machine for process in self._clock.processes.values() if process.machine]
        self._switch_off(everything if self._rng.random() < 0.3 else [world.head.machine, *writers])
        world.disk.cut_power()
        world.witness.on_power_cut()
        world.values.power_cut_s = self._clock.now_s
        return "the disk"

    def do_partition(self):
        if process := self._any("daemon", "caller"):
            process.machine.cut_until_s = max(process.machine.cut_until_s, self._soon_s())
        return process

    def do_slow_link(self):
        if process := self._any("daemon", "caller"):
            process.machine.slow_until_s = self._soon_s()
        return process

    def do_reset_connection(self):
        """By preference while it is slow, so that questions and reports are under way."""
        if not (process := self._any("daemon", "caller", "controller", "rank")):
            return None
        process.machine.slow_until_s = max(process.machine.slow_until_s, self._clock.now_s + 0.3)

        def reset():
            for near in list(self._world.network.dialled):
                if near.process is process:
                    self._world.network.reset(near)

        self._world.later(0, 0.3, reset)
        return process

    def do_stall_stream(self):
        """Often its sender then dies, so that the news of that overtakes its last words."""
        if not (process := self._any("rank") or self._any("daemon", "caller", "controller")):
            return None
        until_s = self._soon_s()
        for near in self._world.network.dialled:
            if near.process is process:
                near.stall(until_s)
        if self._rng.random() < 0.7:
            self._world.later(0.1, 0.4, process.kill)
        return process

    def do_pause(self):
        if process := self._any("head", "daemon", "controller", "autoscaler", "caller", "rank"):
            process.paused_until_s = max(process.paused_until_s, self._soon_s())
        return process

    def do_preempt_node(self):
        if daemon := self._daemon():
            daemon.process.call_soon(daemon.on_sigterm)
        return daemon and daemon.process

    def do_drain_node(self):
        daemon, caller = self._daemon(), self._any("caller")
        if daemon and caller and caller.session:
            question = m.Drain(daemon.id, self._rng.choice([0, 1.0]))
            caller.call_soon(lambda: caller.session.head.ask(question, lambda *_: None))
            return daemon.process
        return None
