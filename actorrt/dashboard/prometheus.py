"""The cluster and the runs in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# docs/reference/dashboard-api.md lists these.
_GAUGES = {
    "cluster_up": ("Whether the head answers.", []),
    "nodes": ("Nodes, by state.", ["state"]),
    "actors": ("Actors, trials and ranks, by state.", ["state"]),
    "waiting_requests": ("Placement requests that wait.", []),
    "waiting_longest_seconds": ("The age of the oldest waiting request.", []),
    "resource_capacity": ("What a node offers.", ["node", "resource"]),
    "resource_reserved": ("What is reserved on a node.", ["node", "resource"]),
    "node_cpu_busy_cores": ("Measured CPU use.", ["node"]),
    "node_memory_used_bytes": ("Measured memory use.", ["node"]),
    "gpu_utilization_ratio": ("Measured GPU use.", ["node", "gpu"]),
    "gpu_memory_used_bytes": ("Measured GPU memory use.", ["node", "gpu"]),
    "run_state": ("1 for the state that a run is in.", ["run", "kind", "state"]),
    "run_updated_timestamp_seconds": ("When a run last made progress.", ["run"]),
    "run_trials": ("A sweep's trials, by status.", ["run", "status"]),
    "run_reports": ("The results in a sweep's journal.", ["run"]),
    "run_best": ("The metric of a sweep's best trial.", ["run", "metric"]),
    "run_iterations": ("A training run's iteration.", ["run"]),
    "run_restarts": ("How often a training run's groups were started again.", ["run"]),
}

Sample = tuple[str, list[str], Any]


def render(cluster: Mapping[str, Any], runs: list[dict[str, Any]]) -> bytes:
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(f"actorrt_{name}", text, labels, registry=registry)
        for name, (text, labels) in _GAUGES.items()
    }
    for name, labels, value in (*_of_cluster(cluster), *(it for run in runs for it in _of_run(run))):
        if value is not None:
            texts = [label.encode(errors="backslashreplace").decode() for label in labels]
            (gauges[name].labels(*texts) if labels else gauges[name]).set(float(value))
    return generate_latest(registry)


def _of_cluster(cluster: Mapping[str, Any]) -> Iterable[Sample]:
    yield "cluster_up", [], cluster["connected"]
    if not cluster["connected"]:
        return
    for name in ("nodes", "actors"):
        for state, count in Counter(entry["state"] for entry in cluster[name]).items():
            yield name, [state], count
    yield "waiting_requests", [], len(cluster["waiting"])
    yield "waiting_longest_seconds", [], max((entry["seconds"] for entry in cluster["waiting"]), default=0)
    for node in (node for node in cluster["nodes"] if node["alive"]):
        for resource, total in node["resources"].items():
            yield "resource_capacity", [node["id"], resource], total
            yield "resource_reserved", [node["id"], resource], total - node["available"][resource]
        if usage := node["usage"]:
            yield "node_cpu_busy_cores", [node["id"]], usage["cpu"]
            yield "node_memory_used_bytes", [node["id"]], usage["memory"]
            for gpu in usage["gpus"]:
                yield "gpu_utilization_ratio", [node["id"], gpu["id"]], gpu["utilization"]
                yield "gpu_memory_used_bytes", [node["id"], gpu["id"]], gpu["memory"]


def _of_run(run: Mapping[str, Any]) -> Iterable[Sample]:
    name = run["name"]
    yield "run_state", [name, run["kind"] or "", run["state"]], 1
    yield "run_updated_timestamp_seconds", [name], run["updated"]
    for status, count in run.get("trials", {}).items():
        yield "run_trials", [name, status], count
    if run.get("best"):
        yield "run_best", [name, run["metric"]], run["best"]["value"]
    for figure in ("reports", "iterations", "restarts"):
        yield f"run_{figure}", [name], run.get(figure)
