"""Nodes as the pods of indexed Kubernetes Jobs."""

import asyncio
import contextlib
import shlex
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from functools import cached_property
from typing import Any

from actorrt._util.config_file import to_yaml
from actorrt.engines.base import ClusterRun, Engine, EngineError, NodeGroup, UnitState
from actorrt.engines.kubernetes import unit_state
from actorrt.engines.kubernetes.api_client import ApiRefusal, KubernetesApi
from actorrt.engines.kubernetes.log import PodLog
from actorrt.engines.kubernetes.manifests import CONTAINER, OWNER_LABEL, UNIT_LABEL, Manifest, Manifests
from actorrt.engines.kubernetes.options import settings_of
from actorrt.resources.quantities import DEVICE_RESOURCES
from actorrt.wire import sockets

_REMOVAL_POLL_S = 0.25
_REMOVAL_S_MAX = 60  # Beyond the pods' grace period.
_LOG_RETRY_S_MAX = 20.0  # For the log of a pod that has ended.
_ONLY_HERE = ("127.0.0.1", "localhost", "::1")


class KubernetesEngine(Engine):
    poll_s = 1.0

    def __init__(self, prefix: str, options: Mapping[str, Any], token: bytes) -> None:
        super().__init__(prefix, options, token)
        self._settings = settings_of(self.options)
        self._is_refused = False  # If so, nothing was made, and an error in `stop` would hide why.

    @cached_property
    def _api(self) -> KubernetesApi:
        return KubernetesApi(self._settings.context, self._settings.namespace)

    def check(self, group: NodeGroup) -> None:
        settings, common = settings_of(self.options, group.options), self._settings
        if not settings.image:
            raise ValueError(
                "Pods need an image that has actorrt in it. Name one with the option `image`, as in "
                "-o image=NAME. actorrt's Dockerfile builds one."
            )
        if (settings.namespace, settings.context) != (common.namespace, common.context):
            raise ValueError("All nodes share one namespace and context. Move those to the engine's options.")
        for name, amount in group.resources.items():
            if amount % 1 and (name in DEVICE_RESOURCES or "/" in name):
                raise ValueError(f"A pod has a whole number of {name}, not {amount:g}.")

    def describe(self, run: ClusterRun) -> str:
        return to_yaml(Manifests(self.prefix, self.options, None).of_run(run))

    async def submit(self, run: ClusterRun) -> None:
        try:
            await self._create(Manifests(self.prefix, self.options, self.token).of_run(run))
        except (ApiRefusal, ValueError):
            self._is_refused = True
            raise

    async def start_nodes(self, name: str, group: NodeGroup, head_address: str) -> None:
        if sockets.is_local(head_address) or sockets.split_address(head_address)[0] in _ONLY_HERE:
            raise EngineError(f"Pods cannot reach a head at {head_address}. Start it with --host ADDRESS.")
        await self._create(
            Manifests(self.prefix, self.options, self.token).of_nodes(name, group, head_address)
        )

    async def states(self) -> dict[str, UnitState]:
        jobs, pods = await self._units("Job"), await self._units("Pod")
        states = {}
        for unit, own in jobs.items():
            if any(job["metadata"]["name"] == unit for job in own):
                states[unit] = state = unit_state.state_of(unit, own, pods[unit])
                if state.reason == unit_state.NO_PODS:
                    states[unit] = state._replace(reason=await self._why_no_pods(own))
        return states

    async def stop(self, name: str) -> None:
        """Delete the unit's Kubernetes Job, and wait until its pods have drained."""
        if self._is_refused or (job := await self._api.delete("Job", name)) is None:
            return
        grace_s = job.get("spec", {}).get("template", {}).get("spec", {}).get("terminationGracePeriodSeconds")
        deadline_s = time.monotonic() + (limit_s := (grace_s or 0) + _REMOVAL_S_MAX)
        while await self._api.find("Job", fieldSelector=f"metadata.name={name}"):
            if time.monotonic() > deadline_s:
                raise EngineError(
                    f"The Job {name} is deleted, but after {limit_s} s some of its pods have not ended. "
                    f"See `kubectl get pods -n {self._api.namespace} -l {UNIT_LABEL}={name}`."
                )
            await asyncio.sleep(_REMOVAL_POLL_S)

    async def output(self, name: str) -> AsyncIterator[bytes]:
        """Pod 0's log, and then those of the pods that replace it."""
        logs: defaultdict[str, PodLog] = defaultdict(PodLog)
        while True:
            with contextlib.suppress(EngineError):  # Whoever watches the state reports that.
                state = (await self.states()).get(name)  # First, so that the last reading has everything.
                lacks_an_end = False
                for pod in unit_state.host_pods(name, await self._pods(name)):
                    log = logs[pod["metadata"]["name"]]
                    if not log.is_read and unit_state.container_state(pod).keys() & {"running", "terminated"}:
                        async for data in self._read(pod, log):
                            yield data
                        lacks_an_end |= unit_state.has_ended(pod) and not log.is_read
                if (state is None or state.phase == "ended") and not lacks_an_end:
                    return
            await asyncio.sleep(self.poll_s)

    def directions(self, name: str) -> str:
        context = ["--context", self._settings.context] if self._settings.context else []
        kubectl = shlex.join(["kubectl", *context, "-n", self._api.namespace])
        host = f"{unit_state.JOB_LABEL}={name},{unit_state.INDEX_LABEL}=0"
        return (
            f"To follow it: `{kubectl} logs -f --tail=-1 -l {host}`. "
            f"To cancel it: `{kubectl} delete job {name}`."
        )

    async def _read(self, pod: Manifest, log: PodLog) -> AsyncIterator[bytes]:
        """Stream a pod's log. Proxies cut quiet streams, so only a read after the pod's end is complete."""
        name = pod["metadata"]["name"]
        try:
            async for data in self._api.follow_log(name, container=CONTAINER, **log.resume()):
                if text := log.take(data):
                    yield text
            log.failing_since_s = None
        except EngineError as error:
            if not (isinstance(error, ApiRefusal) and error.status == 404):
                if log.failing_since_s is None:
                    log.failing_since_s = time.monotonic()
                    yield f"actorrt: The output of pod {name} cannot be read now. {error}\n".encode()
                if time.monotonic() - log.failing_since_s < _LOG_RETRY_S_MAX:
                    return
        log.is_read = unit_state.has_ended(pod)

    async def _create(self, manifests: list[Manifest]) -> None:
        """Create the objects. The first owns the rest, so that Kubernetes removes them with it."""
        first, *rest = manifests
        made = (await self._api.create(first))["metadata"]
        owner = {"apiVersion": first["apiVersion"], "kind": first["kind"], "blockOwnerDeletion": True}
        owner |= {"name": made["name"], "uid": made["uid"]}
        try:
            for manifest in rest:
                manifest["metadata"]["ownerReferences"] = [owner]
                await self._api.create(manifest)
        except EngineError:
            with contextlib.suppress(EngineError):
                await self._api.delete("Job", made["name"])
            raise

    async def _units(self, kind: str) -> defaultdict[str, list[Manifest]]:
        units = defaultdict(list)
        for thing in await self._api.find(kind, labelSelector=f"{OWNER_LABEL}={self.prefix}"):
            units[thing["metadata"]["labels"][UNIT_LABEL]].append(thing)
        return units

    async def _pods(self, unit: str) -> list[Manifest]:
        return await self._api.find("Pod", labelSelector=f"{UNIT_LABEL}={unit}")

    async def _why_no_pods(self, jobs: list[Manifest]) -> str:
        """Why a quota or an admission rule has refused the pods. Kubernetes says so only in an event."""
        with contextlib.suppress(EngineError):
            for job in jobs:
                about = f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"
                if events := await self._api.find_once("Event", fieldSelector=about):
                    return str(events[0].get("message", ""))
        return ""
