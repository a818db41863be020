"""Amounts of resources, as integers in units of 1/10,000, so that sums are exact."""

import math
from collections.abc import Iterable, Mapping

UNIT = 10_000
DEVICE_RESOURCES = ("GPU", "TPU")

Bundle = dict[str, int]


def to_units(name: str, amount: float) -> int:
    if not isinstance(name, str) or not name:
        raise TypeError(f"A resource's name must be a non-empty string, not {name!r}.")
    if isinstance(amount, bool | str) or not hasattr(amount, "__float__"):
        raise TypeError(f"The amount of {name} must be a number, not {amount!r}.")
    if not 0 <= float(amount) < 9e14:
        raise ValueError(
            f"The amount of {name} must be a finite number of at least 0, and below 9e14, not {amount!r}."
        )
    # Rounding down lets six sixths fit in one; the margin undoes binary fractions such as 0.57.
    whole, fraction = divmod(float(amount), 1)
    units = int(whole) * UNIT + math.floor(fraction * UNIT + 1e-6)
    if amount and not units:
        raise ValueError(f"{amount!r} is too little {name}: the smallest amount is {1 / UNIT}.")
    return units


def gather_amounts(
    num_cpus: float | None, num_gpus: float | None, resources: Mapping[str, float] | None
) -> Bundle:
    """Add up the three ways to name amounts. Zeros are kept."""
    if not isinstance(resources, Mapping | None):
        raise TypeError(f"resources must be a dict such as {{'CPU': 1, 'a': 2}}, not {resources!r}.")
    amounts = {name: to_units(name, amount) for name, amount in (resources or {}).items()}
    for keyword, name, amount in (("num_cpus", "CPU", num_cpus), ("num_gpus", "GPU", num_gpus)):
        if amount is not None:
            if name in amounts:
                raise ValueError(f"{name} is named twice, by {keyword} and in resources. Give it once.")
            amounts[name] = to_units(name, amount)
    return amounts


def request_bundle(
    num_cpus: float | None, num_gpus: float | None, resources: Mapping[str, float] | None
) -> Bundle:
    bundle = {name: units for name, units in gather_amounts(num_cpus, num_gpus, resources).items() if units}
    if bundle.get("GPU", 0) > UNIT and bundle["GPU"] % UNIT:
        raise ValueError(
            f"Cannot ask for {show(bundle['GPU'])} GPUs, as a fraction never spans devices. "
            "Ask for a fraction of one GPU, or for a whole number."
        )
    if bundle.get("TPU", UNIT) not in (UNIT, 2 * UNIT, 4 * UNIT, 8 * UNIT):
        raise ValueError(f"Cannot ask for {show(bundle['TPU'])} TPU chips. Ask for 1, 2, 4 or 8.")
    return bundle


def total_of(bundles: Iterable[Bundle]) -> Bundle:
    total: Bundle = {}
    for bundle in bundles:
        for name, units in bundle.items():
            total[name] = total.get(name, 0) + units
    return total


def to_floats(bundle: Bundle) -> dict[str, float]:
    return {name: units / UNIT for name, units in bundle.items()}


def show(units: int) -> str:
    whole, fraction = divmod(units, UNIT)
    return f"{whole}.{fraction:04d}".rstrip("0") if fraction else str(whole)


def describe(bundle: Bundle) -> str:
    return "{" + ", ".join(f"{name}: {show(units)}" for name, units in bundle.items()) + "}"
