"""`actorrt status`."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from actorrt.cli import kept_templates
from actorrt.cli.survey import (
    ClusterInfo,
    NoCluster,
    Survey,
    any_cluster_option,
    find_clusters,
    several_clusters,
    surveying,
)
from actorrt.cli.tables import ROWS_MAX, table
from actorrt.cluster import registry
from actorrt.gang.stack_text import name_ranks
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.runs.formatting.text import printable

_DECISIONS_SHOWN = 15


@click.command()
@any_cluster_option
@click.option("--json", "as_json", is_flag=True, help="Print one cluster's full status as JSON.")
def status(address: str, as_json: bool) -> None:
    """Show a cluster's nodes, resources, actors and tasks, and why any request is waiting.

    It also shows why a worker started cold, and this host's kept templates.

    Beside what is reserved, it shows the use that each node measures every two seconds. That counts every
    process on the host, or in the cgroup if one sets a limit. With --json, this is a node's `usage`: `cpu`
    and `cpu_total` in cores, `memory` and `memory_total` in bytes, and `gpus`. A node's `store` has the
    bytes of its shared values. A figure that is not known is null.

    \b
    Example:
      actorrt status --json
    """
    kept = kept_templates.describe()
    try:
        clusters = find_clusters(address)
    except NoCluster:
        if not kept:
            raise
        clusters = []
    if as_json and len(clusters) > 1:  # A script that runs beside a started cluster changes nothing.
        if len(started := {it.address for it in registry.running()} & {it.address for it in clusters}) != 1:
            raise several_clusters("Several clusters run on this host, and --json shows one.", clusters)
        clusters = [it for it in clusters if it.address in started]
    overviews = asyncio.run(_fetch(clusters)) if clusters else {}
    if as_json:
        shown = next(({"address": cluster.address, **it} for cluster, it in overviews.items()), {})
        click.echo(json.dumps({**shown, "kept_templates": kept}, indent=2))
    else:
        parts = [*(_lines(*it) for it in overviews.items()), *[kept_templates.lines(kept)] * bool(kept)]
        click.echo("\n\n".join("\n".join(map(printable, part)) for part in parts))


async def _fetch(clusters: list[ClusterInfo]) -> dict[ClusterInfo, dict[str, Any]]:
    async with surveying(clusters) as survey:
        overviews = await survey.overviews()
        await asyncio.gather(*(_add_functions(survey, *it) for it in overviews.items()))
        return overviews


async def _add_functions(survey: Survey, cluster: ClusterInfo, overview: dict[str, Any]) -> None:
    """Ask the daemons what each task worker runs, as the head is not on a task's path."""
    workers = {actor["id"]: actor for actor in overview["actors"] if actor["is_task_worker"]}
    node_ids = {worker["node_id"] for worker in workers.values()}
    nodes = [node for node in overview["nodes"] if node["id"] in node_ids and node["state"] != "unreachable"]
    for found in await asyncio.gather(*(survey.workers_on(cluster, node) for node in nodes)):
        for info in (it.info for it in found if it.info["id"] in workers):
            workers[info["id"]]["function"] = info["running"]


def _amount(name: str, amount: float) -> str:
    return f"{amount / 2**30:.1f}" if name == "memory" else f"{amount:.4f}".rstrip("0").rstrip(".")


def _unit(name: str) -> str:
    return "GiB memory" if name == "memory" else name


def _amounts(amounts: Mapping[str, float]) -> str:
    return ", ".join(f"{_amount(name, amount)} {_unit(name)}" for name, amount in amounts.items()) or "-"


def describe_resources(holder: Mapping[str, Any], *, in_use: bool) -> str:
    parts = []
    for name, total in holder["resources"].items():
        used = f"{_amount(name, total - holder['available'][name])}/" if in_use else ""
        source = holder.get("sources", {}).get(name, "declared")
        parts.append(
            f"{used}{_amount(name, total)} {_unit(name)}" + (f" ({source})" if source != "declared" else "")
        )
    return ", ".join(parts) or "no resources"


def _measured(usage: Mapping[str, Any]) -> str:
    memory = f"{_amount('memory', usage['memory'])}/{_amount('memory', usage['memory_total'])} GiB memory"
    gpus = [
        f"GPU {it['id']} {it['utilization']:.0%}" for it in usage["gpus"] if it["utilization"] is not None
    ]
    return ", ".join([f"{usage['cpu']:.1f}/{usage['cpu_total']:g} CPU busy", memory, *gpus])


def _stored(store: Mapping[str, int]) -> str:
    memory, most, disk = (f"{store[name] / 2**20:,.0f}" for name in ("memory", "memory_max", "disk"))
    return f"{memory}/{most} MiB in memory, {disk} MiB on disk"


def _lines(cluster: ClusterInfo, overview: Mapping[str, Any]) -> Iterator[str]:
    live = [node for node in overview["nodes"] if node["alive"]]
    in_use = describe_resources(overview, in_use=True)
    yield f"{cluster.title[0].upper()}{cluster.title[1:]}: {len(live)} node(s), using {in_use}"
    yield from ("", "Nodes")
    for node in live:
        role = ", head" if node["is_head"] else ""
        yield f"  {node['id']}  {node['state']}{role}  {node['hostname']}  {node['address']}"
        yield f"      using {describe_resources(node, in_use=True)}"
        if usage := node["usage"]:
            yield f"      measured {_measured(usage)}"
        if store := node["store"]:
            yield f"      shared values {_stored(store)}"
        if labels := [f"{key}={value}" for key, value in node["labels"].items() if key != NODE_ID_LABEL]:
            yield f"      labels {', '.join(labels)}"
    for node in overview["nodes"][len(live) :][-5:]:
        yield f"  {node['id']}  dead  {node['hostname']}  it {node['reason']}"

    if not overview["actors"]:
        yield from ("", "No actors.")
    if actors := [
        actor for actor in overview["actors"] if not (actor["is_task_worker"] or actor["member_of"])
    ]:
        yield from ("", "Actors")
        rows = [
            [
                *(actor["id"], actor["label"], actor["name"] or "-"),
                actor["state"] + ", detached" * actor["detached"],
                *(actor["node_id"] or "-", actor["restarts"], _amounts(actor["resources"])),
            ]
            for actor in actors
        ]
        yield from table(["ID", "CLASS", "NAME", "STATE", "NODE", "RESTARTS", "RESOURCES"], rows)
    yield from _group_lines([actor for actor in overview["actors"] if actor["member_of"]])
    yield from _task_lines([actor for actor in overview["actors"] if actor["is_task_worker"]])
    cold = Counter(actor["cold_reason"] for actor in overview["actors"] if actor["cold_reason"])
    yield from (f"  {count} started cold: {reason}." for reason, count in cold.items())

    if groups := [group for group in overview["placement_groups"] if not group["title"]]:  # The user's own.
        yield from ("", "Placement groups")
        rows = [
            [group["id"], group["strategy"], f"{sum(map(bool, group['node_ids']))}/{len(group['bundles'])}"]
            for group in groups
        ]
        yield from table(["ID", "STRATEGY", "BUNDLES PLACED"], rows)

    waiting = overview["waiting"]
    yield from ("", "Waiting" if waiting else "Nothing is waiting.")
    if waiting:
        yield from table(["FOR", "WHY"], _waiting_rows(waiting))
    if scaling := overview["autoscaler"]:
        yield from _autoscaler_lines(scaling)


def _group_lines(members: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for member in sorted(members, key=lambda member: member["member_of"]["rank"]):
        groups.setdefault(member["member_of"]["id"], []).append(member)
    yield from ("", "Groups") * bool(groups)
    for group_id, alike in list(groups.items())[:ROWS_MAX]:
        first, group = alike[0], alike[0]["member_of"]
        name = f" {first['name']!r}" if first["name"] else ""
        each = f", each with {_amounts(first['resources'])}" * bool(first["resources"])
        life = f"{max(member['restarts'] for member in alike)} restart(s)" + ", detached" * first["detached"]
        yield f"  {group_id}  {group['class_name']}{name}: {group['size']} member(s){each}, {life}"
        ranks: dict[tuple[str, str | None], list[int]] = {}
        for member in alike:
            ranks.setdefault((member["state"], member["node_id"]), []).append(member["member_of"]["rank"])
        for (state, node_id), numbers in ranks.items():
            yield f"      {name_ranks(numbers)} {state}" + f" on {node_id}" * bool(node_id)
    if len(groups) > ROWS_MAX:
        yield f"  ... and {len(groups) - ROWS_MAX} more; see --json"


def _task_lines(workers: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    nodes_by_row: dict[tuple[str, str], list[str]] = {}
    for worker in workers:
        state = worker["state"]
        if state == "alive" and "function" in worker:
            state = f"running {worker['function']}" if worker["function"] else "idle"
        nodes_by_row.setdefault((state, _amounts(worker["resources"])), []).append(worker["node_id"] or "-")
    rows = [
        [len(nodes), state, nodes[0] if len(set(nodes)) == 1 else f"{len(set(nodes))} nodes", amounts]
        for (state, amounts), nodes in sorted(nodes_by_row.items())
    ]
    if rows:
        yield from ("", "Task workers", *table(["COUNT", "STATE", "NODE", "RESOURCES EACH"], rows))


def _autoscaler_lines(scaling: Mapping[str, Any]) -> Iterator[str]:
    yield from ("", f"Autoscaler ({scaling['engine']})")
    rows = [
        [
            *(it["name"], it["running"], it["starting"], f"{it['min_workers']}-{it['max_workers']}"),
            f"backs off for {it['backing_off_s']} s" if it["backing_off_s"] else it["waiting_for"] or "",
        ]
        for it in scaling["node_types"]
    ]
    yield from table(["TYPE", "RUNNING", "STARTING", "LIMITS", ""], rows)
    for decision in scaling["decisions"][-_DECISIONS_SHOWN:]:
        yield f"  {time.strftime('%H:%M:%S', time.localtime(decision['time']))}  {decision['text']}"


def _waiting_rows(waiting: list[dict[str, Any]]) -> list[list[str]]:
    """One row for each reason, with its longest wait. A pool of tasks or a sweep has many alike."""
    counts, rows = Counter(entry["reason"] for entry in waiting), []
    for entry in waiting:
        if count := counts.pop(entry["reason"], 0):
            rows.append([f"{entry['seconds']:.0f} s", entry["reason"] + f" ({count} of them)" * (count > 1)])
    return rows
