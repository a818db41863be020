"""A function together with the ranks that are to run it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from actorrt.gang.bundles import Bundles
from actorrt.gang.topology import DistributedConfig


@dataclass(frozen=True)
class Distributed:
    """What `train.distributed` returns, for `tune.run`."""

    function: Callable[..., Any]
    bundles: Bundles
    distributed: DistributedConfig
