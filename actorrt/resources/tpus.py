"""TPU chips: finding them, and giving a worker some of them."""

import contextlib
import logging
import os
import re
from collections.abc import Mapping, Sequence

logger = logging.getLogger("actorrt")

MASK = "TPU_VISIBLE_CHIPS"
WORKER_VARIABLES = (MASK, "TPU_VISIBLE_DEVICES", "TPU_CHIPS_PER_HOST_BOUNDS", "TPU_HOST_BOUNDS")
_GOOGLE_PCI_VENDOR = "0x1ae0"
_BOUNDS = {1: "1,1,1", 2: "1,2,1"}


def count_chips(root: str = "/") -> int:
    dev = os.path.join(root, "dev")
    accelerators = [name for name in _names(dev) if name.startswith("accel")]
    if count := sum(not os.path.isdir(os.path.join(dev, name)) for name in accelerators):
        return count
    return sum(
        group.isdecimal() and _is_tpu_group(root, group) for group in _names(os.path.join(dev, "vfio"))
    )


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_tpu_group(root: str, group: str) -> bool:
    devices = os.path.join(root, "sys/kernel/iommu_groups", group, "devices")
    for device in _names(devices):
        with contextlib.suppress(OSError), open(os.path.join(devices, device, "vendor")) as vendor:
            if vendor.read().strip() == _GOOGLE_PCI_VENDOR:
                return True
    return False


def choose_chips(physical: int, env: Mapping[str, str], declared: int | None) -> list[str]:
    if not physical and not declared:
        return []
    if (mask := env.get(MASK)) is None:
        return [str(index) for index in range(physical if declared is None else declared)]
    chips = [chip for chip in map(str.strip, mask.split(",")) if chip]
    if len(set(chips)) < len(chips):
        raise ValueError(f"{MASK}={mask!r} names one chip twice. Remove the duplicate.")
    if declared is not None and declared > len(chips):
        raise ValueError(
            f"The node declares {declared} TPU chips, but {MASK}={mask!r} leaves only {len(chips)}."
        )
    return chips[:declared]


def accelerator_type(env: Mapping[str, str]) -> str | None:
    """TPU-V4 for v4-16, TPU-V6E for v6e-32."""
    if not (pod_type := env.get("TPU_ACCELERATOR_TYPE", "").strip()):
        return None
    if parsed := re.fullmatch(r"(?:v|tpu)(\d+[a-z]*)-\d+", pod_type.lower()):
        return f"TPU-V{parsed[1].upper()}"
    logger.warning(
        "TPU_ACCELERATOR_TYPE=%r does not look like v6e-32, so it gives no accelerator type.", pod_type
    )
    return None


def worker_variables(granted: Sequence[str], chips_on_host: int) -> dict[str, str]:
    """A worker with all of a host's chips gets none of these, so that it can span the slice."""
    if not granted or len(granted) == chips_on_host:
        return {}
    variables = dict.fromkeys((MASK, "TPU_VISIBLE_DEVICES"), ",".join(granted))
    if bounds := _BOUNDS.get(len(granted)):
        variables.update(TPU_CHIPS_PER_HOST_BOUNDS=bounds, TPU_HOST_BOUNDS="1,1,1")
    return variables
