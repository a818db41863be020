"""Which GPUs a node may use. A device's id is whatever names it in CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # Workers import this module, and need not load `nvml`.
    from actorrt.resources.nvml import Gpu

logger = logging.getLogger("actorrt")

MASK = "CUDA_VISIBLE_DEVICES"
DRIVER_LIBRARY = "libcuda.so.1"
OTHER_MASKS = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
# AMD's, WSL's and Jetson's. Their runtimes obey the mask too, and NVML may not list their devices.
_OTHER_DRIVERS = ("dev/kfd", "dev/dxg", "dev/nvmap")
_NVIDIA_DRIVER = "dev/nvidiactl"
_MEANS_NONE = ("", "-1", "NoDevFiles", "none", "void")


class Gpus(NamedTuple):
    ids: list[str]
    nvml_indexes: dict[str, int]  # Of the whole, real devices among them.
    model: str | None
    source: str
    real: Sequence[str] = ()  # The ids that are not made up.


def is_mig_slice(device: str) -> bool:
    return device.startswith("MIG-")


def has_other_driver(env: Mapping[str, str], root: str = "/") -> bool:
    """Whether the host shows signs of GPUs that NVML does not list."""
    has_file = any(os.path.exists(os.path.join(root, path)) for path in _OTHER_DRIVERS)
    return has_file or any(env.get(name) for name in OTHER_MASKS)


def choose_gpus(
    physical: Sequence[Gpu | None] | None, env: Mapping[str, str], declared: int | None, root: str = "/"
) -> Gpus:
    """`physical` is None without a driver. `declared` takes the first few, or makes up devices for tests."""
    mask = env.get(MASK)
    if physical is None and not declared:
        return Gpus([], {}, None, "no driver")
    found = _unmasked(physical or [], env) if mask is None else _masked(mask, physical)
    source = "NVML" if mask is None else MASK
    if declared is not None:
        source = "declared"
        if declared > len(found) and mask is not None and (found or physical):
            raise ValueError(
                f"num_gpus is {declared}, but {MASK}={mask!r} leaves only {len(found)} visible. "
                "Lower num_gpus, or make more devices visible."
            )
        made_up = range(len(physical or ()), len(physical or ()) + declared)
        found = dict(
            [*found.items(), *((str(index), None) for index in made_up if str(index) not in found)][:declared]
        )
    real = {device: gpu for device, gpu in found.items() if gpu}
    indexes = {device: gpu.index_ for device, gpu in real.items() if not is_mig_slice(device)}
    model = next((model_of(gpu.name) for gpu in real.values()), None)
    # Where the kernel has NVIDIA's driver and NVML fails, declared devices are meant to be real.
    is_broken = physical is None and os.path.exists(os.path.join(root, _NVIDIA_DRIVER))
    return Gpus(list(found), indexes, model, source, list(found if is_broken else real))


def _unmasked(physical: Sequence[Gpu | None], env: Mapping[str, str]) -> dict[str, Gpu | None]:
    working = [gpu for gpu in physical if gpu]
    # CUDA numbers the fastest device first, so its indexes are NVML's only among equals.
    same_order = len({gpu.name for gpu in working}) == 1 or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    by_index = same_order and all(gpu and not gpu.instances for gpu in physical)
    return {
        device: gpu
        for gpu in working
        for device in gpu.instances or [str(gpu.index_) if by_index else gpu.uuid]
    }


def _masked(mask: str, physical: Sequence[Gpu | None] | None) -> dict[str, Gpu | None]:
    """As in CUDA, the first entry that names no device ends the list."""
    found: dict[str, Gpu | None] = {}
    seen: dict[object, str] = {}
    for entry in map(str.strip, mask.split(",")):
        matches = _matches(entry, physical)
        if len(matches) != 1:
            if entry not in _MEANS_NONE:
                logger.warning("%s=%r ends at %r, which names no single GPU here.", MASK, mask, entry)
            break
        [gpu] = matches
        identity = gpu.uuid if gpu and not entry.startswith("MIG-") else entry
        if identity in seen:
            raise ValueError(
                f"{MASK}={mask!r} names one device twice, as {seen[identity]!r} and {entry!r}; CUDA would "
                "then see none. Remove the duplicate."
            )
        seen[identity] = entry
        if gpu or not (physical and entry.isdecimal()):  # Otherwise it is the index of a broken one.
            found[entry] = gpu
    return found


def _matches(entry: str, physical: Sequence[Gpu | None] | None) -> list[Gpu | None]:
    is_index = entry.isascii() and entry.isdecimal()
    if physical is None:
        return [None] if is_index or entry.startswith(("GPU-", "MIG-")) else []
    working = [gpu for gpu in physical if gpu]
    if is_index:
        return list(physical[int(entry) : int(entry) + 1])
    if entry.startswith("GPU-"):
        return [gpu for gpu in working if gpu.uuid.startswith(entry)]
    if entry.startswith("MIG-GPU-"):
        return [gpu for gpu in working if gpu.uuid.startswith(entry.removeprefix("MIG-").partition("/")[0])]
    if entry.startswith("MIG-") and any(gpu.instances for gpu in working):
        return [gpu for gpu in working for uuid in gpu.instances if uuid.startswith(entry)]
    # Listing instances can take privileges that using one does not.
    return [*working[:1]] if entry.startswith("MIG-") else []


def model_of(name: str) -> str | None:
    """A label value: A100 of "NVIDIA A100-SXM4-80GB", RTX-4090 of "NVIDIA GeForce RTX 4090"."""
    words = [word for word in re.findall("[A-Za-z0-9]+", name) if word not in ("NVIDIA", "Tesla", "GeForce")]
    numbered = next((position for position, word in enumerate(words) if re.search("[0-9]", word)), len(words))
    return "-".join(words[: numbered + 1])[:63].rstrip("-") or None
