"""What a node offers: what its user declared, and what is detected for the rest."""

import os
from collections.abc import Mapping
from typing import TypedDict

from actorrt._util import linux
from actorrt.resources import gpus, host_limits, nvml, tpus
from actorrt.resources.labels import default_labels, parse_labels
from actorrt.resources.quantities import UNIT, Bundle, gather_amounts, show, to_units

DEVICES_MAX = 1024
STORE_VARIABLE = "ACTORRT_MAX_STORE_BYTES"
SPILL_VARIABLE = "ACTORRT_SPILL_DIR"
_STORE_SHARE = 0.3  # Of the node's memory. Workers need the rest.


class Offer(TypedDict):
    resources: Bundle
    devices: dict[str, list[str]]
    sources: dict[str, str]
    labels: dict[str, str]
    nvml_indexes: dict[str, int]
    real_gpus: list[str]  # Those that are not made up.
    has_unmanaged_gpus: bool  # It offers none, but the host has some that the mask would hide.
    tpu_chips_on_host: int
    store_bytes_max: int  # Of shared values in memory.
    spill_folder: str | None  # For the rest of them.


def make_offer(
    num_cpus: float | None,
    num_gpus: float | None,
    resources: Mapping[str, float] | None,
    labels: Mapping[str, str] | None,
) -> Offer:
    env, own_labels = os.environ, parse_labels(labels)
    amounts = gather_amounts(num_cpus, num_gpus, resources)
    sources = dict.fromkeys(amounts, "declared")
    for name, detect in (("CPU", host_limits.detect_cpus), ("memory", host_limits.detect_memory)):
        if name not in amounts:
            amount, sources[name] = detect(env)
            amounts[name] = to_units(name, amount)

    declared_gpus = _declared_count(amounts, "GPU")
    physical_gpus = None if declared_gpus == 0 else nvml.list_gpus()
    found = gpus.choose_gpus(physical_gpus, env, declared_gpus)
    physical_chips = tpus.count_chips()
    chips = tpus.choose_chips(physical_chips, env, _declared_count(amounts, "TPU"))
    devices = {name: ids for name, ids in (("GPU", found.ids), ("TPU", chips)) if ids}
    amounts.update({name: len(ids) * UNIT for name, ids in devices.items()})
    sources = {"GPU": found.source, "TPU": "device files", **sources}

    offered = {name: units for name, units in sorted(amounts.items()) if units}
    accelerator_type = (tpus.accelerator_type(env) if chips else None) or found.model
    return {
        "resources": offered,
        "devices": devices,
        "sources": {name: sources[name] for name in offered},
        "labels": {**own_labels, **default_labels(env, accelerator_type, bool(chips))},
        "nvml_indexes": found.nvml_indexes,
        "real_gpus": list(found.real),
        "has_unmanaged_gpus": declared_gpus is None and not physical_gpus and gpus.has_other_driver(env),
        "tpu_chips_on_host": physical_chips or (0 if tpus.MASK in env else len(chips)),
        "store_bytes_max": _store_limit(env, amounts["memory"] / UNIT),
        "spill_folder": _spill_folder(env),
    }


def _store_limit(env: Mapping[str, str], offered_bytes: float) -> int:
    if not (text := env.get(STORE_VARIABLE)):
        detected_bytes = host_limits.detect_memory(env)[0]
        return int(_STORE_SHARE * min(offered_bytes or detected_bytes, detected_bytes))
    if not (text.isdecimal() and int(text) < 1 << 63):
        raise ValueError(f"{STORE_VARIABLE} must be a whole number of bytes, not {text!r}.")
    return int(text)


def _spill_folder(env: Mapping[str, str]) -> str | None:
    if not (text := env.get(SPILL_VARIABLE)):
        return None
    folder = os.path.abspath(os.path.expanduser(text))
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise ValueError(f"{SPILL_VARIABLE} must be a folder that this user can write, and {folder} is not.")
    if linux.is_in_memory(folder):
        raise ValueError(f"{SPILL_VARIABLE} must be on a disk, but the files in {folder} take memory.")
    return folder


def _declared_count(amounts: Bundle, name: str) -> int | None:
    if name not in amounts:
        return None
    if amounts[name] % UNIT or amounts[name] > DEVICES_MAX * UNIT:
        raise ValueError(
            f"A node must offer a whole number of {name} devices up to {DEVICES_MAX}, "
            f"not {show(amounts[name])}."
        )
    return amounts[name] // UNIT
