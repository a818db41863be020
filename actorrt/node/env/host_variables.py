"""Merges a node's environment variables into those that a worker takes from its caller."""

import os
import sys
from collections.abc import Mapping

from actorrt.node.env.worker_variables import PER_WORKER_VARIABLES, is_engine_rank_variable
from actorrt.resources.gpus import OTHER_MASKS
from actorrt.resources.labels import TPU_VARIABLES
from actorrt.wire.auth import tls
from actorrt.wire.auth.tokens import TOKEN_VARIABLE
from actorrt.wire.schemas import Profile

# The caller's values of these are wrong on any other host.
_IDENTITY = (
    *("HOSTNAME", "ACTORRT_HOME", "CUDA_DEVICE_ORDER", "SLURMD_NODENAME", "SLURM_NODEID"),
    *("NVIDIA_VISIBLE_DEVICES", *OTHER_MASKS),
    *TPU_VARIABLES.values(),
    *tls.VARIABLES,
)
# These name network hardware. The caller's values serve the hosts that set none.
_NETWORK = (
    *("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "UCX_NET_DEVICES", "FI_PROVIDER"),
    *("NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_TOPO_FILE"),
)
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "PATH")
# These would make another interpreter load the daemon's modules.
_OF_INTERPRETER = ("PYTHONHOME", "PYTHONPATH")


def merge(profile: Profile, node: Mapping[str, str], *, same_host: bool) -> dict[str, str]:
    """A worker's variables on a node whose daemon has the variables `node`."""
    env, changed = dict(profile["env"]), profile.get("changed", ())
    for name, value in sorted(node.items()):
        if name in _SEARCH_PATHS and name in env:
            env[name] = _extended(env[name], value)
        elif name in changed or not _is_for_workers(name, profile):
            continue
        elif name not in env or (name in _NETWORK and not same_host):
            env[name] = value
    if not same_host:
        for name in _IDENTITY:
            env.pop(name, None)
        env.update({name: node[name] for name in _IDENTITY if name in node})
    return env


def _is_for_workers(name: str, profile: Profile) -> bool:
    if name in _OF_INTERPRETER:
        return profile["executable"] == sys.executable
    return not (name == TOKEN_VARIABLE or name in PER_WORKER_VARIABLES or is_engine_rank_variable(name))


def _extended(path: str, more: str) -> str:
    """Adds no empty entry, which would stand for the working directory."""
    entries = path.split(os.pathsep) if path else []
    added = [entry for entry in dict.fromkeys(more.split(os.pathsep)) if entry and entry not in entries]
    return os.pathsep.join(entries + added)
