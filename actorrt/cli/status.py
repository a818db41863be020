"""`actorrt status`."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import click

from actorrt.cli.connecting import address_option, connect
from actorrt.cli.tables import table
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.runs.formatting.text import printable

_DECISIONS_SHOWN = 15


@click.command()
@address_option
@click.option("--json", "as_json", is_flag=True, help="Print all of it as JSON.")
def status(address: str, as_json: bool) -> None:
    """Show nodes, resources, actors, and what is waiting and why.

    \b
    Example:
      actorrt status --json
    """
    overview = asyncio.run(_fetch(address))
    click.echo(json.dumps(overview, indent=2) if as_json else "\n".join(map(printable, _lines(overview))))


async def _fetch(address: str) -> dict[str, Any]:
    async with connect(address) as head:
        return {"address": head.address, **await head.inspect(nodes_only=False)}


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


def _lines(overview: Mapping[str, Any]) -> Iterator[str]:
    live = [node for node in overview["nodes"] if node["alive"]]
    in_use = describe_resources(overview, in_use=True)
    yield f"Cluster at {overview['address']}: {len(live)} node(s), using {in_use}"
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

    actors = overview["actors"]
    yield from ("", "Actors" if actors else "No actors.")
    if actors:
        rows = [
            [
                *(actor["id"], actor["label"], actor["name"] or "-"),
                actor["state"] + ", detached" * actor["detached"],
                *(actor["node_id"] or "-", actor["restarts"], _amounts(actor["resources"])),
            ]
            for actor in actors
        ]
        yield from table(["ID", "CLASS", "NAME", "STATE", "NODE", "RESTARTS", "RESOURCES"], rows)
    cold = Counter(actor["cold_reason"] for actor in actors if actor["cold_reason"])
    yield from (f"  {count} started cold: {reason}." for reason, count in cold.items())

    if groups := overview["placement_groups"]:
        yield from ("", "Placement groups")
        rows = [
            [group["id"], group["strategy"], f"{sum(map(bool, group['node_ids']))}/{len(group['bundles'])}"]
            for group in groups
        ]
        yield from table(["ID", "STRATEGY", "BUNDLES PLACED"], rows)

    waiting = overview["waiting"]
    yield from ("", "Waiting" if waiting else "Nothing is waiting.")
    if waiting:
        yield from table(
            ["FOR", "WHY"], [[f"{entry['seconds']:.0f} s", entry["reason"]] for entry in waiting]
        )
    if scaling := overview["autoscaler"]:
        yield from _autoscaler_lines(scaling)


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
