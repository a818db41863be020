"""The caller's side of shipping its working directory to the nodes that lack it."""

import asyncio
import os

from actorrt._util.home import home_dir
from actorrt.node.env.runtime_env import mark_of
from actorrt.storage import packages
from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.schemas import Package

_MARKS_MAX = 8


async def ship(root: str, head: Client) -> Package:
    package, data = await asyncio.to_thread(_pack, root)
    if not await head.request(m.HasPackage(package["hash"])):
        await head.request(m.StorePackage(package["hash"]), [data])
    return package


def _pack(root: str) -> tuple[Package, bytes]:
    names = packages.list_files(root, never=home_dir())  # The home folder holds the token.
    data = packages.pack_files(root, names)
    code = [name for name in names if name.endswith(".py")]
    code.sort(key=lambda name: os.stat(os.path.join(root, name)).st_ctime_ns)
    sample = [".", *code[-_MARKS_MAX:]]
    marks = {name: mark for name in sample if (mark := mark_of(os.path.join(root, name)))}
    return {"hash": packages.hash_of(data), "root": root, "marks": marks}, data
