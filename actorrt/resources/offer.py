"""What a node offers: what its user declared, and what is detected for the rest."""

import os
from collections.abc import Mapping
from typing import TypedDict

from actorrt.resources import host
from actorrt.resources.quantities import DEVICE_RESOURCES, UNIT, Bundle, gather_amounts, show, to_units


class Offer(TypedDict):
    resources: Bundle
    devices: dict[str, list[str]]
    sources: dict[str, str]
    labels: dict[str, str]


def make_offer(
    num_cpus: float | None,
    num_gpus: float | None,
    resources: Mapping[str, float] | None,
    labels: Mapping[str, str] | None,
) -> Offer:
    amounts = gather_amounts(num_cpus, num_gpus, resources)
    sources = dict.fromkeys(amounts, "declared")
    for name, detect in (("CPU", host.detect_cpus), ("memory", host.detect_memory)):
        if name not in amounts:
            amount, sources[name] = detect(os.environ)
            amounts[name] = to_units(name, amount)
    devices = {}
    for name in DEVICE_RESOURCES:
        if amounts.get(name, 0) % UNIT:
            raise ValueError(f"A node has a whole number of {name} devices, not {show(amounts[name])}.")
        if amounts.get(name):
            devices[name] = [str(index) for index in range(amounts[name] // UNIT)]
    amounts = {name: units for name, units in amounts.items() if units}
    return {"resources": amounts, "devices": devices, "sources": sources, "labels": dict(labels or {})}
