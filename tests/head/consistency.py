"""Cross-checks the head's tables."""

from actorrt.head.entries import ActorEntry
from actorrt.resources.quantities import total_of


def all_places(state):
    of_actors = [actor.place for actor in state.actors.values() if actor.place]
    return of_actors + [place for group in state.groups.values() for place in group.places.values()]


def check_state(state):
    """Assert that the pools and the indexes agree with the entries that they are derived from."""
    places = all_places(state)
    assert all(state.nodes.get(place.node.id) is place.node for place in places)
    pools = [node.pool for node in state.nodes.values()]
    pools += [pool for group in state.groups.values() for pool in group.pools.values()]
    for pool in pools:
        taken = [place.grant["amounts"] for place in places if place.source is pool]
        assert total_of([pool.free, *taken]) == pool.total["amounts"]
    on_nodes = {place for node in state.nodes.values() for place in node.places}
    assert on_nodes == {place for place in places if place.bundle is None}
    assert set().union(*state.doomed_by_session.values()) == {a.id for a in state.actors.values() if a.doom}
    holders = [a for a in state.actors.values() if a.spec["name"] is not None and not a.doom]
    assert len(holders) == len(state.names)
    assert all(state.names[actor.spec["name"] or ""] is actor for actor in holders)
    for owner, things in state.owned.items():
        doomed = (t.doom if isinstance(t, ActorEntry) else t.doomed for t in things.values())
        assert state.is_live_owner(owner) or all(doomed)
