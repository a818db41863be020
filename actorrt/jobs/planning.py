"""An application as a run for an engine: a group of nodes for each role, and a command that hosts it."""

import json
import math
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

from actorrt.engines.base import ARGUMENT_BYTES_MAX, ClusterRun, NodeGroup
from actorrt.jobs.job import SubmitOptions
from actorrt.jobs.replicas import OWN_CONTAINER, Replica, role_resource
from actorrt.jobs.status_lines import CONFIG_VARIABLE, HostConfig

_LEAVING_S = 15  # For a pod's own processes, after its replica's grace period.


def plan(
    replicas: list[Replica], engine: str, engine_options: Mapping[str, Any], options: SubmitOptions
) -> ClusterRun:
    config: HostConfig = {"roles": [], "grace_s": options.grace_s, "storage": options.storage}
    counts, groups = Counter(replica.role for replica in replicas), []
    for first in (replica for replica in replicas if replica.number == 0):
        if engine == "kubernetes":
            image, own = OWN_CONTAINER, _pod_options(first, engine_options, options.grace_s)
        else:
            image, own = _shared_folder(first, engine), {}
        count, resource = counts[first.role], vars(first.resource)
        config["roles"].append((count, {**first._asdict(), "image": image, "resource": resource}))
        groups.append(NodeGroup(type=first.role, count=count, resources=_resources(first), options=own))
    if len(text := json.dumps(config)) > ARGUMENT_BYTES_MAX:
        raise ValueError(
            f"The roles' commands and variables come to {len(text):,} bytes, and the limit is "
            f"{ARGUMENT_BYTES_MAX:,}. Put long texts in files."
        )
    return ClusterRun(
        name=replicas[0].app_id,
        arguments=["-P", "-m", "actorrt.jobs.host"],
        variables={CONFIG_VARIABLE: text},
        groups=groups,
        least=len(replicas),
    )


def _resources(replica: Replica) -> dict[str, float]:
    resource = replica.resource
    memory = {"memory": resource.memMB << 20} if resource.memMB else {}
    return {"CPU": resource.cpu, "GPU": math.ceil(resource.gpu), **memory, role_resource(replica.role): 1}


def _pod_options(replica: Replica, common: Mapping[str, Any], grace_s: float) -> dict[str, Any]:
    own: dict[str, Any] = {"ports": replica.ports}
    if "grace" not in common:
        own["grace"] = math.ceil(grace_s) + _LEAVING_S
    is_folder = replica.image.startswith((".", "/", "~"))  # As no container image's name does.
    return {**own, "working_dir" if is_folder else "image": replica.image}


def _shared_folder(replica: Replica, engine: str) -> str:
    if not os.path.isdir(root := os.path.abspath(os.path.expanduser(replica.image))):
        raise ValueError(
            f"Role {replica.role!r}: there is no folder {root}. For {engine}, an image is a folder that "
            "the nodes share."
        )
    return root
