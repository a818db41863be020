"""Words for why a request waits, or can never be placed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from actorrt.head.entries import ActorEntry, GroupEntry, NodeEntry
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.pool import Pool
from actorrt.resources.quantities import DEVICE_RESOURCES, UNIT, Bundle, describe, show, total_of
from actorrt.resources.selectors import matches
from actorrt.wire.schemas import Need

_LISTED_MAX = 30


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _LISTED_MAX} more" if len(items) > _LISTED_MAX else ""
    return ", ".join(items[:_LISTED_MAX]) + more


def _most(names: Iterable[str], offers: Sequence[Bundle]) -> Bundle:
    return {name: max((offer.get(name, 0) for offer in offers), default=0) for name in names}


def asked(title: str, bundles: Sequence[Bundle], need: Need) -> str:
    what = describe(bundles[0]) if bundles[0] else "a node"
    if len(bundles) > 1:
        same = all(bundle == bundles[0] for bundle in bundles)
        each = f"{what} each" if same else _listed([describe(bundle) for bundle in bundles])
        what = f"{len(bundles)} bundles ({each}) with {need['strategy']}"
    if any(need["selectors"]):
        what += " with labels " + " or ".join(map(repr, need["selectors"]))
    return f"{sentence(title)} needs {what}"


def held_by_creator(asked: str, held: Sequence[Bundle]) -> str:
    return (
        f"{asked}, which is free only once its own creator, holding {describe(total_of(held))}, has ended. "
        "Ask for less in one of the two, or add a node."
    )


def held_by_program(asked: str, holders: Sequence[str]) -> str:
    titles = [
        title if count == 1 else f"{title} ({count} of them)" for title, count in Counter(holders).items()
    ]
    return (
        f"{asked}, but the program that waits for it holds the rest itself, in {_listed(titles)}. "
        "End some of those first, ask for less, run fewer at once, or add a node."
    )


def cycle(actors: Sequence[ActorEntry], methods: Sequence[str]) -> str:
    """Each actor waits for that method of the next, and the last for the first."""
    names = [f"{actor.title} ({actor.id})" for actor in actors]
    if len(actors) == 1:
        return (
            f"{sentence(names[0])} waits for its own method {methods[0]}, which cannot start or end "
            "until that wait is over. Call it on self, or raise max_concurrency."
        )
    steps = [
        f"waits for {f'method {method}' if method else 'the constructor'} of {name}"
        for method, name in zip(methods, [*names[1:], names[0]], strict=True)
    ]
    return (
        f"{sentence(names[0])} {', which '.join(steps)}. An actor takes no call while a plain method blocks, "
        "or while it is at its max_concurrency. Do not wait for one of these calls, or use async methods "
        "with a higher max_concurrency."
    )


def beyond_group(asked: str, group: GroupEntry, index: int | None) -> str:
    bundles = group.need["bundles"]
    if group.abandoned and not group.places:
        return f"{asked}, in a placement group that does not fit. {group.abandoned}"
    if group.abandoned and (index is None or index not in group.places):
        return f"{asked}, but its placement group has lost bundles. {group.abandoned}"
    offer = _listed([describe(bundle) for bundle in (bundles if index is None else [bundles[index]])])
    return f"{asked}, but its placement group offers it only {offer}. Ask for less, or reserve more."


def beyond_cluster(asked: str, bundles: Sequence[Bundle], need: Need, nodes: Sequence[NodeEntry]) -> str:
    if not nodes:
        return f"{asked}, but the cluster has no node that takes work. Start one with `actorrt start`."
    matching = [
        n for n in nodes if any(matches(selector, n.spec["labels"]) for selector in need["selectors"])
    ]
    if not matching:
        by_id = any(NODE_ID_LABEL in selector for selector in need["selectors"])
        pairs = {pair for node in nodes for pair in node.spec["labels"].items()}
        existing = _listed(sorted(f"{k}={v}" for k, v in pairs if by_id or k != NODE_ID_LABEL))
        return (
            f"{asked}, but no node matches. The labels that exist: {existing or f'only {NODE_ID_LABEL}'}. "
            "Change the selector, or add a node with such labels."
        )
    offers = [node.spec["resources"] for node in matching]
    wanted = total_of(bundles)
    which = "node" if len(matching) == len(nodes) else "matching node"
    offer = f"the most that any {which} has is {describe(_most(wanted, offers))}"
    if len(bundles) > 1:
        in_all = describe(_most(wanted, [total_of(offers)]))
        offer += f", and the {len(matching)} {which}(s) have {in_all} in all"
    elif all(_most(wanted, offers)[name] >= units for name, units in wanted.items()):
        offer = f"no single {which} has all of that; {offer}"
    return f"{asked}, but {offer}. Ask for less, or add a node that has it."


def busy(bundles: Sequence[Bundle], pools: Sequence[Pool]) -> str:
    """Follows `asked`."""
    wanted = total_of(bundles)
    text = ", and waits for others to end: the most that is free in one place is "
    text += describe(_most(wanted, [pool.free for pool in pools]))
    for name in DEVICE_RESOURCES:
        share = min(max(bundle.get(name, 0) for bundle in bundles), UNIT)
        left = max((u for pool in pools for u in pool.free_devices.get(name, {}).values()), default=0)
        if share > left:
            text += f"; no single {name} device has room for {show(share)}, the roomiest has {show(left)}"
    return f"{text}."
