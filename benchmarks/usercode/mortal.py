"""The actor of the soak, with each thing that makes a head or a daemon keep something for it."""

import os
import signal

import actorrt


class Mortal:
    def __init__(self, ballast: bytes = b"") -> None:
        self._kept: list[object] = []

    def pid(self) -> int:
        return os.getpid()

    def speak(self) -> None:
        print(f"{os.getpid()} lives", flush=True)

    def crash(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    async def beget(self) -> int:
        """A child and a shared value, both of which must go when this actor does."""
        child = await actorrt.spawn(Mortal)
        self._kept += [child, await actorrt.put(bytes(100_000))]
        return await child.pid()
