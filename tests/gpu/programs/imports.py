"""A library that starts CUDA on import works in every worker, and those without GPUs stay warm."""

import asyncio
import importlib
import sys
from pathlib import Path

from _common import NODE, ON_GPU, expect, is_warm

import actorrt

LIBRARIES = {
    "through_torch": "import torch\n"
    "FOUND = torch.cuda.is_available() and bool(torch.cuda.get_device_capability())\n"
    "def works(): return FOUND and torch.ones(1, device='cuda').item() == 1",
    "through_the_driver": "import ctypes\n"
    f"driver = ctypes.CDLL({'libcuda.so.1' if ON_GPU else None!r})\n"
    "FOUND = hasattr(driver, 'cuInit') and driver.cuInit(0) == 0\n"
    "def works(): return FOUND and driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0",
}


class User:
    def __init__(self, name):
        self.library = importlib.import_module(name)

    def look(self):
        return {"warm": is_warm(), "works": self.library.works()}


async def main():
    (folder := Path("site-packages").resolve()).mkdir()
    sys.path.append(str(folder))
    for name, source in LIBRARIES.items():
        (folder / f"{name}.py").write_text(source)
        cls = type(name, (User,), {"__module__": "__main__"})  # Templates learn imports for each class.
        async with actorrt.init(**NODE):
            for gpus in (0, 0, 0.5, 0.5, 0):  # The first teaches the templates.
                seen = await (await actorrt.options(num_gpus=gpus).spawn(cls, name)).look()
                uses_cuda = ON_GPU and gpus > 0
                expect((name, gpus, seen), (name, gpus, {"warm": not uses_cuda, "works": uses_cuda}))


asyncio.run(main())
