"""What `init` is given, and what it starts before it imports the rest of the client."""

import socket
from collections.abc import Mapping
from typing import NamedTuple

from actorrt.cluster.keeper_process import KeeperProcess


class Arguments(NamedTuple):
    address: str | None = None
    num_cpus: float | None = None
    num_gpus: float | None = None
    resources: Mapping[str, float] | None = None
    labels: Mapping[str, str] | None = None
    working_dir: str | None = None

    def __str__(self) -> str:
        return f"init({', '.join(f'{k}={v!r}' for k, v in self._asdict().items() if v is not None)})"


class PrivateStart(NamedTuple):
    """A private cluster's keeper, which is importing its code, and where its head will listen."""

    address: str
    listener: socket.socket
    keeper: KeeperProcess
