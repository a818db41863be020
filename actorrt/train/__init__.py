"""Distributed training that goes on through failures."""

from typing import TYPE_CHECKING

from actorrt._util.lazy_exports import export_lazily
from actorrt.actors.client import early_start

if TYPE_CHECKING:
    from actorrt.train.arguments import distributed as distributed
    from actorrt.train.averaging import average as average
    from actorrt.train.errors import TrainError as TrainError
    from actorrt.train.replica.replica import Replica as Replica
    from actorrt.train.result import Result as Result
    from actorrt.train.result import load as load
    from actorrt.train.roles import run_roles as run_roles
    from actorrt.train.runner import run as run
else:  # Controllers and ranks need few of them.
    export_lazily(
        __name__,
        {
            "arguments": ["distributed"],
            "averaging": ["average"],
            "errors": ["TrainError"],
            "replica.replica": ["Replica"],
            "result": ["Result", "load"],
            "roles": ["run_roles"],
            "runner": ["run"],
        },
    )

early_start.consider()
