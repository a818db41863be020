"""The ledger and the selectors, each against a model that is too simple to be wrong."""

import json
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from actorrt.resources.labels import parse_labels
from actorrt.resources.pool import Pool, planned_node
from actorrt.resources.quantities import UNIT, request_bundle, to_floats, to_units
from actorrt.resources.selectors import matches, parse_selectors

requests = st.builds(
    request_bundle,
    st.sampled_from([0, 0.1, 1 / 3, 1, 2]),
    st.sampled_from([0, 0.25, 1 / 3, 0.5, 0.7, 1, 2]),
    st.sampled_from([None, None, None, {"absent": 1}]),
)


def has_room(bundle, total, held):
    used = sum((Counter(grant["amounts"]) for grant in held), Counter())
    if any(used[name] + units > total["amounts"].get(name, 0) for name, units in bundle.items()):
        return False
    shares = sum((Counter(grant["devices"].get("GPU", {})) for grant in held), Counter())
    left, wanted = [UNIT - shares[device] for device in total["devices"]["GPU"]], bundle.get("GPU", 0)
    return left.count(UNIT) * UNIT >= wanted or max(left, default=0) >= wanted


@given(st.integers(0, 8), st.integers(0, 4), st.lists(requests | st.integers(0, 9), min_size=10))
def test_the_ledger_grants_just_what_there_is_room_for_and_gets_it_all_back(cpus, gpus, steps):
    total = planned_node({"CPU": cpus * UNIT, "GPU": gpus * UNIT})
    pool, held = Pool(total), []
    for step in steps:
        if isinstance(step, int):
            if held:
                pool.give_back(held.pop(step % len(held)))
            continue
        grant = pool.find(step)
        assert (grant is not None) == has_room(step, total, held)
        if grant is not None:
            shares = grant["devices"].get("GPU", {})
            assert sum(shares.values()) == step.get("GPU", 0)
            assert len(shares) == -(-step.get("GPU", 0) // UNIT)
            pool.copy().take(grant)  # Trying a plan out must leave the ledger alone.
            pool.take(grant)
            held.append(grant)
        in_use = sum((Counter(grant["devices"].get("GPU", {})) for grant in held), Counter())
        assert max(in_use.values(), default=0) <= UNIT
    for grant in held:
        pool.give_back(grant)
    assert (pool.free, pool.free_devices) == (total["amounts"], total["devices"])


@given(st.integers(0, 100_000 * UNIT))
def test_an_amount_with_four_decimals_is_exact(units):
    assert to_units("CPU", to_floats({"CPU": units})["CPU"]) == units


keys = st.sampled_from(["a", "A", "in", "example.com/a"])
values = st.sampled_from(["a", "A", "ab", "in", "1.0", "1.00", "a-b"])
labels = st.dictionaries(keys, values | st.just(""))
spaces = st.sampled_from(["", " ", "\t "])


@st.composite
def conditions(draw):
    """An expression, whether it is a negation, and the values that it names."""
    is_negation, named = draw(st.booleans()), draw(st.lists(values, min_size=1, max_size=3))
    listed = ["in", "(", *[word for value in named for word in (value, ",")][:-1], ")"]
    words = ["!"] * is_negation + (listed if len(named) > 1 or draw(st.booleans()) else named)
    return "".join(draw(spaces) + word for word in [*words, ""]), is_negation, named


@given(st.dictionaries(keys, conditions(), max_size=2), st.lists(labels, min_size=4, max_size=4))
def test_a_selector_matches_when_each_of_its_conditions_holds(wanted, nodes):
    [selector] = parse_selectors({key: text for key, (text, _, _) in wanted.items()})
    for node in nodes:
        expected = all((node.get(key) in named) != negated for key, (_, negated, named) in wanted.items())
        assert matches(selector, node) == expected


@given(labels, spaces)
def test_labels_are_the_same_in_every_spelling_and_select_their_own_node(own, space):
    pairs = ",".join(space.join(["", key, "=", value, ""]) for key, value in own.items())
    assert parse_labels(pairs) == parse_labels(json.dumps(own)) == parse_labels(own) == own
    assert matches(parse_selectors(own)[0], own)
