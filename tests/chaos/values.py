"""Beside the sweeps: references that are passed on and dropped at once, and read a while later."""

import asyncio
import contextlib

import actorrt
from actorrt.actors.client import session
from tests.chaos.witness import note
from tests.support import until

_VALUE = bytes(range(256)) * 2048  # Large enough for shared memory.
_READ_AFTER_S = 0.4  # Longer than it takes to free a value.


class Relay:
    def pass_on(self, ref, receiver):
        receiver.keep(ref)

    def keep(self, ref):
        self.ref = ref

    def take(self):
        return vars(self).pop("ref", None)


async def _is_lost(ref):
    try:
        await actorrt.get(ref)
    except actorrt.ObjectLost:
        return True
    return False


async def _has_died(node_id):
    return not any(node.id == node_id and node.alive for node in await actorrt.nodes())


async def _round(first, second):
    """Returns a reference that is not counted, to a value that nobody has any more."""
    ref = await actorrt.put(_VALUE)
    uncounted, passed = actorrt.ObjectRef(ref._fetch, ref._sizes), first.pass_on(ref, second)
    del ref
    await passed
    await asyncio.sleep(_READ_AFTER_S)
    if ref := await second.take():  # Or else a relay has restarted, or is slow.
        try:
            is_right = await actorrt.get(ref) == _VALUE
            note("value", "", wrong=not is_right and "a value was not the one that was put")
        except actorrt.ObjectLost as error:
            if "cannot be copied" not in str(error):
                try:
                    await until(lambda: _has_died(ref._fetch.origin_id))
                except AssertionError:
                    note("value", "", wrong=f"a value was freed early: {error}")
    return uncounted


async def pass_references(last_call):
    options = actorrt.options(label_selector={"side": "sweeps"}, max_restarts=-1, max_retries=-1)
    while True:
        is_calm, relays = last_call.exists(), []
        try:
            for _ in range(2):
                relays.append(await options.spawn(Relay))
            for _ in range(10):
                uncounted = await _round(*relays)
            if is_calm:
                with contextlib.suppress(AssertionError):
                    await until(lambda ref=uncounted: _is_lost(ref))
                note("value", "", wrong=not await _is_lost(uncounted) and "a value was never freed")
                return
        except actorrt.ActorrtError:
            if session.current().failure:
                raise
            await asyncio.sleep(1)
        finally:
            await asyncio.gather(*map(actorrt.kill, relays))
