"""An asyncio actor runtime for people who train models.

The root re-exports lazily, so that importing it costs next to nothing. It also begins to note what the
program changes in its own modules, for its workers.
"""

import sys
from importlib import import_module

from actorrt._util.lazy_exports import export_lazily as _export_lazily
from actorrt.version import __version__ as __version__

if sys.platform != "linux":
    raise ImportError(
        f"actorrt needs Linux, and this system is {sys.platform}. "
        "Run it in a Linux container or virtual machine, or on Windows under WSL 2."
    )


class _Tripwire:
    """An import finder that starts the watch over the program's own modules, once there may be one."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        package = name.partition(".")[0]
        if package == "actorrt" or package in sys.stdlib_module_names:
            return None
        return import_module(_WATCHING).finder.find_spec(name, path, target)


def _may_be_own(module: object) -> bool:
    spec = vars(module).get("__spec__") if type(module) is type(sys) else None
    path = getattr(spec, "origin", None) or ""
    return (
        path.startswith("/")
        and "-packages/" not in path
        and not path.startswith((sys.base_prefix, *__path__))
    )


_WATCHING = "actorrt.actors.state.import_watch"
if any(_may_be_own(module) for module in list(sys.modules.values())):
    import_module(_WATCHING)
else:
    sys.meta_path.insert(0, _Tripwire)  # type: ignore[arg-type]

TYPE_CHECKING = False  # Spares the import of `typing`; type checkers treat the name as true.
if TYPE_CHECKING:
    from actorrt import integrations as integrations
    from actorrt import jobs as jobs
    from actorrt import testing as testing
    from actorrt import train as train
    from actorrt import tune as tune
    from actorrt._executor import Executor as Executor
    from actorrt._options import map as map
    from actorrt._options import options as options
    from actorrt.actors.client.completions import as_completed as as_completed
    from actorrt.actors.client.completions import wait as wait
    from actorrt.actors.client.context import context as context
    from actorrt.actors.client.handle import ActorHandle as ActorHandle
    from actorrt.actors.client.lifecycle import init as init
    from actorrt.actors.client.lifecycle import shutdown as shutdown
    from actorrt.actors.client.listing import ActorInfo as ActorInfo
    from actorrt.actors.client.listing import actors as actors
    from actorrt.actors.client.nodes import NodeInfo as NodeInfo
    from actorrt.actors.client.nodes import nodes as nodes
    from actorrt.actors.client.objects import ObjectRef as ObjectRef
    from actorrt.actors.client.objects import free as free
    from actorrt.actors.client.objects import get as get
    from actorrt.actors.client.objects import put as put
    from actorrt.actors.client.placement_groups import placement_group as placement_group
    from actorrt.actors.client.spawning import kill as kill
    from actorrt.actors.client.spawning import spawn as spawn
    from actorrt.actors.loops import block as block
    from actorrt.catalog.control import cancel as cancel
    from actorrt.errors import ActorDied as ActorDied
    from actorrt.errors import ActorrtError as ActorrtError
    from actorrt.errors import AuthenticationError as AuthenticationError
    from actorrt.errors import Backlogged as Backlogged
    from actorrt.errors import Deadlock as Deadlock
    from actorrt.errors import ObjectLost as ObjectLost
    from actorrt.errors import RemoteError as RemoteError
    from actorrt.errors import Unschedulable as Unschedulable
    from actorrt.gang.rank.reporting import get_checkpoint as get_checkpoint
    from actorrt.gang.rank.reporting import new_checkpoint as new_checkpoint
    from actorrt.gang.rank.reporting import report as report
    from actorrt.groups.arguments import scatter as scatter
    from actorrt.groups.group import ActorGroup as ActorGroup
    from actorrt.groups.group import get_actor as get_actor
    from actorrt.groups.queue import Queue as Queue
    from actorrt.groups.spawning import spawn_group as spawn_group
    from actorrt.storage.checkpoint import Checkpoint as Checkpoint
    from actorrt.storage.checkpoint import CheckpointConfig as CheckpointConfig
    from actorrt.tasks.submitting import submit as submit

_EXPORTS = {
    "actors.client.completions": ["as_completed", "wait"],
    "actors.client.context": ["context"],
    "actors.client.placement_groups": ["placement_group"],
    "actors.client.handle": ["ActorHandle"],
    "actors.client.lifecycle": ["init", "shutdown"],
    "actors.client.listing": ["ActorInfo"],
    "actors.loops": ["block"],
    "actors.client.nodes": ["NodeInfo", "nodes"],
    "actors.client.objects": ["ObjectRef", "free", "get", "put"],
    "actors.client.spawning": ["kill", "spawn"],
    "_executor": ["Executor"],
    "_options": ["map", "options"],
    "catalog.control": ["cancel"],
    "errors": [
        "ActorDied",
        "ActorrtError",
        "AuthenticationError",
        "Backlogged",
        "Deadlock",
        "ObjectLost",
        "RemoteError",
        "Unschedulable",
    ],
    "gang.rank.reporting": ["get_checkpoint", "new_checkpoint", "report"],
    "groups.arguments": ["scatter"],
    "groups.group": ["ActorGroup", "get_actor"],
    "groups.queue": ["Queue"],
    "groups.spawning": ["spawn_group"],
    "storage.checkpoint": ["Checkpoint", "CheckpointConfig"],
    "tasks.submitting": ["submit"],
}
if not TYPE_CHECKING:
    _export_lazily(__name__, _EXPORTS, ("actors", "integrations", "jobs", "testing", "train", "tune"))
    __all__.remove("map")  # noqa: F821  # `import *` must not replace Python's own.
