"""Derives a unit's state from its Kubernetes Jobs and pods."""

import contextlib
import json
from collections import Counter
from typing import Any

from actorrt.engines.base import UnitState
from actorrt.engines.kubernetes import pod_protocol
from actorrt.engines.kubernetes.manifests import CONTAINER, LEAST_ANNOTATION, Manifest

NO_PODS = "its Job has no pods yet"
INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
JOB_LABEL = "batch.kubernetes.io/job-name"


def state_of(unit: str, jobs: list[Manifest], pods: list[Manifest]) -> UnitState:
    """`jobs` include the one that is named after the unit."""
    main = next(job for job in jobs if job["metadata"]["name"] == unit)
    least = main["metadata"].get("annotations", {}).get(LEAST_ANNOTATION)
    hosts = host_pods(unit, pods) if least else []
    if hosts and (result := _result(hosts[-1])):
        return result
    if _condition(main, "Complete", "SuccessCriteriaMet"):
        return UnitState("ended", 0, "its pods have ended")
    for job in jobs:
        if failure := _condition(job, "Failed", "FailureTarget"):
            failed = [pod for pod in _oldest_first(pods) if _phase(pod) == "Failed"]
            cause = _describe_end(failed[-1]) if failed else failure.get("message", "its Job has failed")
            return UnitState("ended", None, cause)
    if "deletionTimestamp" in main["metadata"]:
        return UnitState("ended", None, "its Job was deleted")
    running = [pod for pod in pods if _phase(pod) == "Running"]
    if len(running) >= int(least or 1) and (not least or (hosts and hosts[-1] in running)):
        return UnitState("running")
    return UnitState("pending", None, _why_pending(pods))


def host_pods(unit: str, pods: list[Manifest]) -> list[Manifest]:
    """Pod 0 and its replacements, oldest first."""
    return [
        pod
        for pod in _oldest_first(pods)
        if pod["metadata"]["labels"].get(JOB_LABEL) == unit
        and pod["metadata"].get("annotations", {}).get(INDEX_LABEL) == "0"
    ]


def container_state(pod: Manifest) -> dict[str, Any]:
    """The state of our container, as a dict whose one key is `waiting`, `running` or `terminated`."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((status["state"] for status in statuses if status["name"] == CONTAINER), {})


def has_ended(pod: Manifest) -> bool:
    return _phase(pod) in ("Succeeded", "Failed") or "terminated" in container_state(pod)


def _oldest_first(pods: list[Manifest]) -> list[Manifest]:
    return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])


def _phase(pod: Manifest) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def _condition(thing: Manifest, *types: str, status: str = "True") -> dict[str, str] | None:
    conditions = thing.get("status", {}).get("conditions", ())
    return next((it for it in conditions if it["type"] in types and it["status"] == status), None)


def _result(pod: Manifest) -> UnitState | None:
    end = container_state(pod).get("terminated", {})
    if end.get("exitCode") in (0, pod_protocol.EXIT_FAILED):
        with contextlib.suppress(ValueError, TypeError):
            code, reason = json.loads(end.get("message", ""))
            return UnitState("ended", code, reason)
    return None


def _describe_end(pod: Manifest) -> str:
    name, end = pod["metadata"]["name"], container_state(pod).get("terminated")
    if result := _result(pod):
        return f"pod {name} has failed: {result.reason}"
    if end is None:
        return f"pod {name} has failed: {_explain(pod['status'])}"
    return f"pod {name} exited with code {end['exitCode']} ({_explain(end)})"


def _explain(part: dict[str, Any]) -> str:
    return ": ".join(filter(None, [part.get("reason"), part.get("message")])).rstrip(". \n") or "no reason"


def _why_pending(pods: list[Manifest]) -> str:
    reasons: Counter[str] = Counter()
    for pod in (pod for pod in pods if _phase(pod) == "Pending"):
        if unscheduled := _condition(pod, "PodScheduled", status="False"):
            reasons[_explain(unscheduled).partition(" preemption:")[0].rstrip(".")] += 1
        elif waiting := container_state(pod).get("waiting"):
            reasons[_explain(waiting)] += 1
    if reasons:
        return "; ".join(f"{count} pod(s): {reason}" for reason, count in reasons.most_common(3))
    if any(_phase(pod) == "Pending" for pod in pods):
        return ""
    if failed := [pod for pod in _oldest_first(pods) if _phase(pod) == "Failed"]:
        return f"{_describe_end(failed[-1])}, and is being replaced"
    return NO_PODS
