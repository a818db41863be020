"""Nodes on this host, which end with the process that started them."""

import asyncio
import itertools
import os
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from actorrt.cluster.keeper_config import start_keeper
from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.engines.base import ClusterRun, Engine, EngineError, NodeGroup, UnitState, origin_of
from actorrt.node.setup import NodeSetup
from actorrt.resources.offer import Offer, make_offer
from actorrt.resources.quantities import UNIT
from actorrt.wire import sockets

_HOST = "127.0.0.1"


class LocalEngine(Engine):
    """Its nodes share the host's CPUs and memory, but never a GPU."""

    poll_s = 0.1

    def __init__(self, prefix: str, options: Mapping[str, Any], token: bytes) -> None:
        super().__init__(prefix, options, token)
        self.check(NodeGroup(options=self.options))
        self._keepers: dict[str, list[KeeperProcess]] = {}
        self._gpus: dict[str, list[str]] = {}  # By unit.

    @property
    def head_host(self) -> str:
        return _HOST

    def check(self, group: NodeGroup) -> None:
        if group.options:
            raise ValueError(f"The local engine takes no options, such as {next(iter(group.options))!r}.")

    def describe(self, run: ClusterRun) -> str:
        groups = [
            f"{group.count} node(s) with {group.resources or 'what this host has'}" for group in run.groups
        ]
        command = shlex.join([sys.executable, *run.arguments])
        return f"On this host: a head, {', '.join(groups)}, and then\n{command}\n"

    async def start_nodes(self, name: str, group: NodeGroup, head_address: str) -> None:
        host = _HOST if sockets.is_local(head_address) else sockets.split_address(head_address)[0]
        offers, keepers = self._offers(name, group), self._keepers.setdefault(name, [])
        for offer in offers:
            node = NodeSetup(offer, host, head_address, origin=origin_of(name, group))
            keepers.append(start_keeper(self.token, node=node))

    async def states(self) -> dict[str, UnitState]:
        states = {}
        for name, keepers in self._keepers.items():
            codes = [keeper.exit_code for keeper in keepers]
            ended = UnitState("ended", int(any(codes)), "its daemon has ended")
            running = UnitState("running", nodes_ended=len(codes) - codes.count(None))
            states[name] = running if None in codes else ended
        return states

    async def stop(self, name: str) -> None:
        await asyncio.gather(*(keeper.stop() for keeper in self._keepers.get(name, ())))
        self._keepers.pop(name, None)
        self._gpus.pop(name, None)

    def _offers(self, name: str, group: NodeGroup) -> list[Offer]:
        """Each node's offer. By default the nodes split the free GPUs. A host with none fakes them."""
        whole = make_offer(None, None, {k: v for k, v in group.resources.items() if k != "GPU"}, group.labels)
        if not (found := whole["devices"].get("GPU")):
            return [make_offer(None, None, group.resources, group.labels)] * group.count
        free = [gpu for gpu in found if not any(gpu in held for held in self._gpus.values())]
        count = int(group.resources["GPU"]) * group.count if "GPU" in group.resources else len(free)
        if count > len(free):
            raise EngineError(f"{os.uname().nodename} has {len(free)} GPU(s) left, not {count}.")
        self._gpus[name] = free[:count]
        bounds = [-(-count * index // group.count) for index in range(group.count + 1)]
        return [with_gpus(whole, free[start:end]) for start, end in itertools.pairwise(bounds)]


def with_gpus(offer: Offer, gpus: list[str]) -> Offer:
    resources = {
        name: units for name, units in {**offer["resources"], "GPU": len(gpus) * UNIT}.items() if units
    }
    return {
        **offer,
        "resources": resources,
        "devices": {name: ids for name, ids in {**offer["devices"], "GPU": gpus}.items() if ids},
        "nvml_indexes": {gpu: index for gpu, index in offer["nvml_indexes"].items() if gpu in gpus},
    }
