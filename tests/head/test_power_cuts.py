"""A real head that has lost the end of its journal."""

import asyncio
import os
import signal
from pathlib import Path

import actorrt


class Stubborn:
    def __init__(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


async def test_a_kill_that_the_head_has_forgotten_is_asked_for_again(actorrt_cluster):
    await actorrt_cluster.add_node(num_cpus=1)
    async with actorrt.init(actorrt_cluster.address):
        actor = await actorrt.options(max_restarts=-1).spawn(Stubborn)
        [segment] = Path(actorrt_cluster._home).glob("head/journal/*.seg")
        size_bytes = segment.stat().st_size
        killing = asyncio.create_task(actorrt.kill(actor))
        await asyncio.sleep(0)
        await actorrt.nodes()  # Answers come in order, so the kill has had its own.
        await actorrt_cluster.kill_head()
        os.truncate(segment, size_bytes)
        await actorrt_cluster.restart_head()
        async with asyncio.timeout(15):
            await killing
