"""A unit as Kubernetes objects: for each group of nodes a Job and a Secret, and for a run a Service."""

import base64
import dataclasses
import json
import math
import os
import re
from typing import Any, NamedTuple

from actorrt._util.home_folder import POD_HOME
from actorrt.cluster.discovery import ADDRESS_VARIABLE
from actorrt.engines.base import ClusterRun, NodeGroup
from actorrt.engines.kubernetes import pod_protocol, shipping
from actorrt.engines.kubernetes.options import KubernetesOptions, settings_of
from actorrt.version import __version__
from actorrt.wire.auth.tokens import TOKEN_VARIABLE

OWNER_LABEL = "actorrt.io/owner"
UNIT_LABEL = "actorrt.io/unit"
LEAST_ANNOTATION = "actorrt.io/least-nodes"  # Only the Job that hosts a run has it.
CONTAINER = "actorrt"

_OWN_MEMORY_BYTES = 512 << 20  # For actorrt's processes, beyond what the node offers.
_PORT_NAME = re.compile(r"(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*")

Manifest = dict[str, Any]


class _GroupPlan(NamedTuple):
    """What is needed to write the Kubernetes Job of one group of nodes."""

    name: str
    group: NodeGroup
    settings: KubernetesOptions
    config: pod_protocol.PodConfig
    code: shipping.Code | None


class Manifests:
    """Builds lists of objects, of which the first owns the rest. With no token, they are only for display."""

    def __init__(self, prefix: str, options: dict[str, Any], token: bytes | None) -> None:
        self._prefix, self._options, self._token = prefix, options, token

    def of_nodes(self, unit: str, group: NodeGroup, head_address: str) -> list[Manifest]:
        part = self._part(unit, unit, group, head_address, None)
        job = self._job(part)
        job["spec"]["backoffLimit"] = group.count - 1  # The autoscaler replaces a lone node itself.
        return [job, self._secret(part)]

    def of_run(self, run: ClusterRun) -> list[Manifest]:
        arguments, script = _locate_script(run, settings_of(self._options, run.groups[0].options))
        address, manifests = f"{run.name}-0.{run.name}:{pod_protocol.HEAD_PORT}", []
        for index, group in enumerate(run.groups):
            name = f"{run.name}-g{index}" if index else run.name
            part = self._part(name, run.name, group, address, script)
            part.config["is_of_run"] = True
            job = self._job(part)
            job["spec"] |= _failure_policy(part.settings)
            job["spec"]["template"]["spec"]["subdomain"] = run.name
            if not index:
                part.config["run"] = dataclasses.replace(run, arguments=arguments).to_fields()
                job["metadata"]["annotations"] = {LEAST_ANNOTATION: str(run.least)}
                job["spec"]["successPolicy"] = {"rules": [{"succeededIndexes": "0"}]}
            manifests += [job, self._secret(part)]
        return [*manifests, self._service(run.name)]

    def _part(
        self, name: str, unit: str, group: NodeGroup, address: str, script: shipping.Code | None
    ) -> _GroupPlan:
        settings = settings_of(self._options, group.options)
        # Left to detect them, a node would offer all the CPUs and GPUs of its machine.
        group = dataclasses.replace(group, resources={"CPU": 1, "GPU": 0, **group.resources})
        config: pod_protocol.PodConfig = {
            "version": __version__,
            "unit": unit,
            "group": group.to_fields(),
            "head_address": address,
            "is_of_run": False,
            "run": None,
            "starts_in_code": bool(settings.working_dir),
        }
        code = shipping.pack_folder(settings.working_dir) if settings.working_dir else script
        return _GroupPlan(name, group, settings, config, code)

    def _labels(self, unit: str) -> dict[str, str]:
        return {OWNER_LABEL: self._prefix, UNIT_LABEL: unit}

    def _object(self, api: str, kind: str, name: str, unit: str, **fields: Any) -> Manifest:
        namespace = settings_of(self._options).namespace
        metadata = _given({"name": name, "namespace": namespace, "labels": self._labels(unit)})
        return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}

    def _job(self, part: _GroupPlan) -> Manifest:
        spec = {
            "completionMode": "Indexed",
            "completions": part.group.count,
            "parallelism": part.group.count,
            "ttlSecondsAfterFinished": part.settings.ttl,
            "template": {"metadata": {"labels": self._labels(part.config["unit"])}, "spec": _pod(part)},
        }
        return self._object("batch/v1", "Job", part.name, part.config["unit"], spec=spec)

    def _secret(self, part: _GroupPlan) -> Manifest:
        text, data = {pod_protocol.CONFIG_FILE: json.dumps(part.config)}, {}
        text |= {key: part.settings.env[name] for name, key in _env_keys(part).items()}
        if self._token is None:
            data["token"] = "<the cluster's token>"
            data |= {pod_protocol.CODE_FILE: f"<{part.code.summary}>"} if part.code else {}
        else:
            files = {"token": self._token, **({pod_protocol.CODE_FILE: part.code.data} if part.code else {})}
            data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        unit = part.config["unit"]
        return self._object("v1", "Secret", part.name, unit, immutable=True, stringData=text, data=data)

    def _service(self, unit: str) -> Manifest:
        spec = {
            "clusterIP": "None",
            "selector": {UNIT_LABEL: unit},
            "publishNotReadyAddresses": True,  # A pod that is draining is not ready.
        }
        return self._object("v1", "Service", unit, unit, spec=spec)


def _locate_script(run: ClusterRun, settings: KubernetesOptions) -> tuple[list[str], shipping.Code | None]:
    """The command as a pod runs it, and its script if that travels alone."""
    script, *rest = run.arguments
    if script.startswith("-") or not os.path.isfile(script):
        return run.arguments, None
    if settings.working_dir:
        return [
            f"{pod_protocol.CODE_FOLDER}/{shipping.path_inside(settings.working_dir, script)}",
            *rest,
        ], None
    return [f"{pod_protocol.CODE_FOLDER}/{os.path.basename(script)}", *rest], shipping.pack_script(script)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _literal(text: str) -> str:
    """Escape `$`, because the kubelet expands $(NAME) in commands and variables."""
    return text.replace("$", "$$")


def _failure_policy(settings: KubernetesOptions) -> dict[str, Any]:
    def on_exit(action: str, *codes: int) -> dict[str, Any]:
        exits = {"containerName": CONTAINER, "operator": "In", "values": list(codes)}
        return {"action": action, "onExitCodes": exits}

    rules = [
        on_exit("FailJob", pod_protocol.EXIT_FAILED),
        on_exit("Ignore", pod_protocol.EXIT_DISRUPTED),
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    ]
    return {
        "backoffLimitPerIndex": settings.retries,
        "maxFailedIndexes": 0,
        "podFailurePolicy": {"rules": rules},
    }


def _pod(part: _GroupPlan) -> dict[str, Any]:
    settings, files = part.settings, [pod_protocol.CONFIG_FILE, *[pod_protocol.CODE_FILE] * bool(part.code)]
    secret = {"secretName": part.name, "items": [{"key": name, "path": name} for name in files]}
    sources: dict[str, dict[str, Any]] = {
        pod_protocol.SECRET_FOLDER: {"secret": secret},
        pod_protocol.SCRATCH_FOLDER: {"emptyDir": {}},
        "/dev/shm": {"emptyDir": {"medium": "Memory"}},  # The default 64 MiB starves data loaders and NCCL.
        **settings.volumes,
    }
    names = {path: f"volume-{index}" for index, path in enumerate(sources)}
    container = {
        "name": CONTAINER,
        "image": settings.image,
        "command": [_literal(settings.python), "-P", "-m", "actorrt.engines.kubernetes.pod"],
        "env": _variables(part),
        "resources": _resources(part),
        "ports": [
            _given({"name": _PORT_NAME.fullmatch(name) and name, "containerPort": port})
            for name, port in settings.ports.items()
        ],
        "volumeMounts": [{"name": name, "mountPath": path} for path, name in names.items()],
        "terminationMessagePath": pod_protocol.RESULT_PATH,
    }
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": settings.grace,
        "enableServiceLinks": False,
        **_given({"nodeSelector": settings.node_selector, "tolerations": settings.tolerations}),
        "containers": [_given(container)],
        "volumes": [{**sources[path], "name": name} for path, name in names.items()],
        **settings.pod,
    }


def _env_keys(part: _GroupPlan) -> dict[str, str]:
    """Where the Secret has each variable of the option `env`. Not every name would be a valid key."""
    return {name: f"env-{index}" for index, name in enumerate(part.settings.env)}


def _variables(part: _GroupPlan) -> list[dict[str, Any]]:
    """The container's variables. The user's come from the Secret, because more people may read a pod."""
    plain = {
        "ACTORRT_HOME": POD_HOME,
        ADDRESS_VARIABLE: part.config["head_address"],  # For `kubectl exec POD -- actorrt status`.
    }
    keys = _env_keys(part) | {TOKEN_VARIABLE: "token"}
    return [
        *({"name": name, "value": _literal(value)} for name, value in plain.items() if name not in keys),
        *(
            {"name": name, "valueFrom": {"secretKeyRef": {"name": part.name, "key": key}}}
            for name, key in keys.items()
        ),
        {"name": pod_protocol.IP_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ]


def _resources(part: _GroupPlan) -> dict[str, Any]:
    """The container's requests and limits. CPUs get no limit, because it would also throttle heartbeats."""
    amounts = _given(part.group.resources)
    devices = {"GPU": part.settings.gpu_resource, "TPU": "google.com/tpu"}
    limits = {
        devices.get(name, name): str(math.ceil(amount))
        for name, amount in amounts.items()
        if name in devices or "/" in name
    }
    if "memory" in amounts:
        limits["memory"] = f"{math.ceil((amounts['memory'] + _OWN_MEMORY_BYTES) / 2**20)}Mi"
    cpus = {"cpu": f"{math.ceil(round(amounts['CPU'] * 1000, 3))}m"} if "CPU" in amounts else {}
    return _given({"requests": {**cpus, **limits}, "limits": limits})
