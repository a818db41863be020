"""Six hosts, and an operator who starts again whichever node or caller has gone."""

import asyncio
import json
import os
import subprocess
import sys

from tests.chaos.processes import SIDE_VARIABLE, census, network_of
from tests.chaos.workloads import SIDES
from tests.network.hosts import HEAD_HOST, Host
from tests.support import cli

ADDRESS = f"{HEAD_HOST}:7411"
NODE_TIMEOUT_S = 3
_LOOK_S = 0.5
_SWEEPS = ("--num-cpus", 4, "--labels", "side=sweeps")
TRAINING = ("--num-cpus", 4, "--labels", "side=training", "--resources")
_OFFERS = [_SWEEPS, _SWEEPS, (*TRAINING, '{"seat": 2}'), (*TRAINING, '{"seat": 1}')]
_HEAD = ("--head", "--host", HEAD_HOST, "--port", 7411, "--node-timeout", NODE_TIMEOUT_S)


class Cluster:
    """The head's host also runs trials. The callers have a host of their own, which is no node."""

    def __init__(self, folder, disk, offers=_OFFERS):
        self.folder, self.disk, self.last_call = folder, disk, folder / "last-call"
        (unused := folder / "unused").mkdir()
        self.hosts = [Host(number, unused, folder / f"home{number}") for number in range(2, len(offers) + 3)]
        *nodes, self._desk = self.hosts
        self.host_at = {network_of(host.pid): host for host in self.hosts}
        self.head_network = network_of(os.getpid())
        self.side_at = {
            network_of(host.pid): "sweeps" if offer is _SWEEPS else "training"
            for host, offer in zip(nodes, offers, strict=True)
        }
        self._starts = {("head", self.head_network): (cli, *_HEAD, *_SWEEPS)}
        self._starts["daemon", self.head_network] = (cli, "--address", ADDRESS, *_SWEEPS)
        for host, offer in zip(nodes, offers, strict=True):
            self._starts["keeper", network_of(host.pid)] = (host.cli, "--address", ADDRESS, *offer)

    async def start(self):
        head, _, *nodes = self._starts
        await self._start(head, check=True)
        await asyncio.gather(*(self._start(node, check=True) for node in nodes))

    def _start(self, need, check=False):
        run, *flags = self._starts[need]
        return asyncio.to_thread(run, "start", *flags, check=check)

    def missing(self):
        present = {(member.role, member.network) for member in census()}
        return [need for need in self._starts if need not in present]

    async def keep_nodes(self):
        """Only what is missing twice in a row, as a keeper restarts its head and daemon by itself."""
        earlier, starting = [], {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                missing = self.missing()
                starting = {network: task for network, task in starting.items() if not task.done()}
                for need in missing:
                    if need in earlier and need[1] not in starting:
                        starting[need[1]] = tasks.create_task(self._start(need))
                earlier = [need for need in missing if need[1] not in starting]
                await asyncio.sleep(_LOOK_S)

    async def call(self, side, module, *arguments):
        """Run a program on the callers' host, and return its exit status."""
        command = [*self._desk.prefix, sys.executable, "-m", module, *arguments]
        env = {**os.environ, **self._desk.env, "ACTORRT_ADDRESS": ADDRESS, SIDE_VARIABLE: side}
        with open(self.folder / f"{side}.log", "ab") as log:
            caller = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        try:
            while caller.poll() is None:
                await asyncio.sleep(0.1)
        finally:
            caller.kill()  # After a hang.
        return caller.returncode

    async def keep_caller(self, side):
        """Until it has finished its runs."""
        while await self.call(side, "tests.chaos.caller", side, self.disk, self.last_call):
            await asyncio.sleep(_LOOK_S)

    async def keep_callers(self):
        await asyncio.gather(*map(self.keep_caller, SIDES))

    def status(self):
        return json.loads(cli("status", "--json", "--address", ADDRESS).stdout)

    def logs(self):
        return sorted(self.folder.glob("home*/clusters/*/node-*.log")) + sorted(self.folder.glob("*.log"))

    def stop(self):
        for host in self.hosts:
            host.close()
        cli("stop", "--address", ADDRESS)
