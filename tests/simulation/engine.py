"""A model of an engine, for the real autoscaler: it queues, refuses, and starts daemons on new machines."""

import asyncio

from actorrt.engines.base import EngineError, UnitState, origin_of
from tests.simulation.clock import Machine
from tests.simulation.daemon import Daemon


class Engine:
    """Its units are the world's, so they outlive an autoscaler."""

    poll_s = 0.5

    def __init__(self, world, prefix, options, token):
        self._world, self._units = world, world.units
        self._error_chance = 0.4  # At first, when an autoscaler knows nothing of what its last life launched.

    async def start_nodes(self, name, group, head_address):
        await self._request()
        self._units[name] = None
        self._world.witness.on_units_changed()
        if not self._world.faults.strikes("node never starts", 0.1):
            self._world.later(0.05, 0.5, self._boot, name, group, Machine(f"cloud{name[-4:]}"))
        await self._request()

    async def states(self):
        await self._request()
        states = {name: UnitState("running" if daemon else "pending") for name, daemon in self._units.items()}
        await self._request()
        return states

    async def stop(self, name):
        await asyncio.sleep(self._world.rng.random() * 0.1)
        if daemon := self._units.pop(name, None):
            daemon.process.call_soon(daemon.on_sigterm)

    async def _request(self):
        await asyncio.sleep(self._world.rng.random() * 0.05)
        chance, self._error_chance = self._error_chance, 0.02
        if self._world.faults.strikes("engine error", chance):
            raise EngineError("The engine does not answer.")

    def _boot(self, name, group, machine):
        def on_end(comes_back):
            if comes_back:
                self._boot(name, group, machine)
            else:
                self._units.pop(name, None)

        if name in self._units:
            self._units[name] = Daemon(self._world, machine, group.resources, on_end, origin_of(name, group))
