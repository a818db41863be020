"""The free and total resources of one node, or of one bundle of a placement group."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

from actorrt.resources.quantities import DEVICE_RESOURCES, UNIT, Bundle


class Grant(TypedDict):
    amounts: Bundle
    devices: dict[str, dict[str, int]]  # Resource name, then device id, to units.


def whole_node(amounts: Bundle, device_ids: Mapping[str, Sequence[str]]) -> Grant:
    return {
        "amounts": amounts,
        "devices": {name: dict.fromkeys(ids, UNIT) for name, ids in device_ids.items()},
    }


def planned_node(amounts: Bundle) -> Grant:
    """A node that does not exist, with made-up devices."""
    counts = {name: -(-amounts.get(name, 0) // UNIT) for name in DEVICE_RESOURCES}
    return whole_node(amounts, {name: [str(n) for n in range(count)] for name, count in counts.items()})


class Pool:
    """What is free of `total`. Devices are kept one by one, so a fraction never spans two."""

    __slots__ = ("free", "free_devices", "shunned", "total")

    def __init__(self, total: Grant) -> None:
        self.total = total
        self.free = dict(total["amounts"])
        self.free_devices = {name: dict(shares) for name, shares in total["devices"].items()}
        self.shunned: Collection[str] = ()  # Devices to hand out last, since other programs use them.

    def copy(self) -> "Pool":
        pool = Pool({"amounts": self.free, "devices": self.free_devices})
        pool.total, pool.shunned = self.total, self.shunned
        return pool

    def find(self, bundle: Bundle) -> Grant | None:
        devices = {}
        for name, units in bundle.items():
            if self.free.get(name, 0) < units:
                return None
            if name in DEVICE_RESOURCES:
                if not (shares := self._find_devices(name, units)):
                    return None
                devices[name] = shares
        return {"amounts": bundle, "devices": devices}

    def _find_devices(self, name: str, units: int) -> dict[str, int]:
        free = self.free_devices.get(name, {})
        share, count = min(units, UNIT), max(1, units // UNIT)
        fitting = [device for device, left in free.items() if left >= share]
        fitting.sort(key=lambda device: (device in self.shunned, free[device]))
        return dict.fromkeys(fitting[:count], share) if len(fitting) >= count else {}

    def take(self, grant: Grant) -> None:
        self._add(grant, -1)

    def give_back(self, grant: Grant) -> None:
        self._add(grant, 1)

    def _add(self, grant: Grant, sign: int) -> None:
        for name, units in grant["amounts"].items():
            self.free[name] += sign * units
            assert 0 <= self.free[name] <= self.total["amounts"][name], f"{name} was counted twice"
        for name, shares in grant["devices"].items():
            for device, units in shares.items():
                self.free_devices[name][device] += sign * units
                assert self.free_devices[name][device] >= 0, f"{name} {device} was given out twice"
