"""A node's devices: the variables that give a worker its own, and which GPUs other programs are using."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping

from actorrt.resources import gpus, nvml, tpus
from actorrt.resources.offer import Offer
from actorrt.wire.schemas import ActorSpec

POLL_S = 2.0
_FIRST_POLL_S_MAX = 5.0


def worker_variables(spec: ActorSpec, granted: Mapping[str, list[str]], offer: Offer) -> dict[str, str]:
    if spec["keeps_devices"]:
        return spec["worker_env"]
    of_devices = (gpus.MASK, *tpus.WORKER_VARIABLES)
    return {
        **{name: value for name, value in spec["worker_env"].items() if name not in of_devices},
        **gpu_variables(spec["visible_gpus"] or granted.get("GPU", ()), offer),
        **tpus.worker_variables(granted.get("TPU", ()), offer["tpu_chips_on_host"]),
    }


def gpu_variables(visible: Iterable[str], offer: Offer) -> dict[str, str]:
    """GPUs that the node does not manage stay as visible as they are to its daemon."""
    mask = os.environ.get(gpus.MASK) if offer["has_unmanaged_gpus"] else ",".join(visible)
    return {} if mask is None else {gpus.MASK: mask}


class ForeignGpuUseMonitor:
    """Finds GPUs that are in use although no worker here holds them. Pids would mislead in a container."""

    def __init__(self, indexes: Mapping[str, int], held: Callable[[], Iterable[str]]) -> None:
        self.shunned: list[str] = []
        self._indexes = indexes
        self._held = held
        self._polled = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._indexes:
            self._task = asyncio.create_task(self._poll_forever())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_POLL_S_MAX):
                    await self._polled.wait()

    async def _poll_forever(self) -> None:
        while True:
            held_before = set(self._held())
            busy = await asyncio.to_thread(nvml.devices_in_use, self._indexes)  # A sick driver can hang.
            self.shunned = sorted(busy - held_before - set(self._held()))
            self._polled.set()
            await asyncio.sleep(POLL_S)
