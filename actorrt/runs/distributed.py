"""A function together with the ranks that are to run it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from actorrt.gang.request import Bundles
from actorrt.gang.team import Team


@dataclass(frozen=True)
class Distributed:
    """What `train.distributed` returns, for `tune.run`."""

    function: Callable[..., Any]
    bundles: Bundles
    team: Team
