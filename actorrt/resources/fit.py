"""The one test of whether bundles fit on pools, all or nothing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from actorrt.resources.pool import Grant, Pool
from actorrt.resources.quantities import DEVICE_RESOURCES, Bundle, total_of

STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
_BACKTRACKS_MAX = 2_000

Site = TypeVar("Site")


def fit(
    bundles: Sequence[Bundle],
    strategy: str,
    pools: Iterable[tuple[Site, Pool]],
    roomy: Iterable[tuple[Site, Pool]] | None = None,
) -> list[tuple[Site, Grant]] | None:
    """A site and a grant for each bundle, earlier pools preferred. No pool is changed.

    `roomy` are `pools` again, less any that are known to be too small for all the bundles at once.
    With it, equal bundles read no further into either than they must.
    """
    if len(bundles) == 1:
        for site, pool in pools:
            if (grant := pool.find(bundles[0])) is not None:
                return [(site, grant)]
        return None
    if roomy is None:
        roomy = pools = list(pools)
    place = _deal if bundles.count(bundles[0]) == len(bundles) else _search
    if strategy in ("PACK", "STRICT_PACK"):
        wanted = total_of(bundles)
        for site, pool in roomy:
            if _covers(pool.free, wanted) and (plan := place(bundles, "PACK", [(site, pool)])):
                return plan
    return None if strategy == "STRICT_PACK" else place(bundles, strategy, pools)


def fit_most(
    bundle: Bundle, least: int, most: int, strategy: str, pools: Sequence[tuple[Site, Pool]]
) -> list[tuple[Site, Grant]] | None:
    """As `fit`, for as many of one bundle as there is room for, within the bounds."""
    best = fit([bundle] * least, strategy, pools)
    while best and len(best) < most:
        count = (len(best) + most + 1) // 2
        if plan := fit([bundle] * count, strategy, pools):
            best = plan
        else:
            most = count - 1
    return best


def _covers(on_offer: Bundle, wanted: Bundle) -> bool:
    return all(on_offer.get(name, 0) >= units for name, units in wanted.items())


def _deal(
    bundles: Sequence[Bundle], strategy: str, sites: Iterable[tuple[Site, Pool]]
) -> list[tuple[Site, Grant]] | None:
    """For equal bundles the greedy answer is exact: fill one pool after the other, or go round them."""
    plan: list[tuple[Site, Grant]] = []
    turn: Iterable[tuple[Site, Pool]] = ((site, pool.copy()) for site, pool in sites)
    while True:
        served = []
        for site, pool in turn:
            while (grant := pool.find(bundles[0])) is not None:
                plan.append((site, grant))
                if len(plan) == len(bundles):
                    return plan
                pool.take(grant)
                if strategy != "PACK":
                    served.append((site, pool))
                    break
        if strategy != "SPREAD" or not served:
            return None
        turn = served


def _search(
    bundles: Sequence[Bundle], strategy: str, sites: Iterable[tuple[Site, Pool]]
) -> list[tuple[Site, Grant]] | None:
    """Depth first, hardest bundle first. The first descent is the greedy answer."""
    candidates = [entry for entry in sites if any(entry[1].find(bundle) is not None for bundle in bundles)]
    on_offer = total_of(pool.free for _, pool in candidates)
    if not _covers(on_offer, total_of(bundles)):
        return None
    pools = [pool.copy() for _, pool in candidates]
    loads = [0] * len(pools)
    order = sorted(range(len(bundles)), key=lambda index: _hardness(bundles[index], on_offer), reverse=True)
    backtracks_left = _BACKTRACKS_MAX
    chosen: list[tuple[int, Grant]] = []
    untried: list[Iterator[tuple[int, Grant]]] = []
    while len(chosen) < len(bundles):
        if len(untried) == len(chosen):
            untried.append(_choices(bundles[order[len(chosen)]], strategy, pools, loads))
        if choice := next(untried[-1], None):
            pools[choice[0]].take(choice[1])
            loads[choice[0]] += 1
            chosen.append(choice)
        elif chosen and backtracks_left:
            backtracks_left -= 1
            untried.pop()
            position, grant = chosen.pop()
            pools[position].give_back(grant)
            loads[position] -= 1
        else:
            return None
    by_bundle = sorted(zip(order, chosen, strict=True), key=lambda pair: pair[0])
    return [(candidates[position][0], grant) for _, (position, grant) in by_bundle]


def _hardness(bundle: Bundle, on_offer: Bundle) -> tuple[int, float]:
    devices = sum(bundle.get(name, 0) for name in DEVICE_RESOURCES)
    return devices, max((units / on_offer[name] for name, units in bundle.items()), default=0)


def _choices(
    bundle: Bundle, strategy: str, pools: list[Pool], loads: list[int]
) -> Iterator[tuple[int, Grant]]:
    for position in sorted(range(len(pools)), key=loads.__getitem__, reverse=strategy == "PACK"):
        if strategy == "STRICT_SPREAD" and loads[position]:
            return
        if (grant := pools[position].find(bundle)) is not None:
            yield position, grant
