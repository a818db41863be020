import itertools
import math
import random
import statistics
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorrt import tune
from actorrt.runs.configs import is_plain, pack_config, to_plain, unpack_config
from actorrt.tune.search.searchers import trial_seed
from actorrt.tune.search.space import Space


def draw(space, number, seed=0):
    pick = tune.BasicVariantGenerator()._suggest(space, seed, number)
    return space.draw(pick, trial_seed(seed, number))


def configs(tree, count, seed=0):
    space = Space(tree)
    return [draw(space, number, seed)[0] for number in range(count)]


def values(domain, count=2000):
    return [config["x"] for config in configs({"x": domain}, count)]


def test_each_distribution_has_its_range_and_shape():
    flat, log = values(tune.uniform(-1, 3)), values(tune.loguniform(1e-4, 1))
    assert min(flat) >= -1 and max(flat) <= 3 and statistics.mean(flat) == pytest.approx(1, abs=0.1)
    assert min(log) >= 1e-4 and max(log) <= 1
    assert math.log10(statistics.median(log)) == pytest.approx(-2, abs=0.2)
    assert set(values(tune.randint(2, 5))) == {2, 3, 4}
    assert set(values(tune.lograndint(1, 4))) == {1, 2, 3}
    assert 70 < statistics.median(values(tune.lograndint(1, 10_000))) < 140
    bell = values(tune.normal(5, 2))
    assert (statistics.mean(bell), statistics.stdev(bell)) == pytest.approx((5, 2), abs=0.15)
    assert set(values(tune.choice(["a", None, (1, 2)]))) == {"a", None, (1, 2)}


def test_a_trial_depends_only_on_the_seed_and_its_number():
    tree = {"x": tune.uniform(0, 1), "y": tune.sample_from(lambda _: random.random() + np.random.rand())}
    state = random.getstate()
    first = configs(tree, 20, seed=1)
    assert random.getstate() == state
    assert draw(Space(tree), 19, seed=1)[0] == first[19]
    both = first + configs(tree, 20, seed=2)
    assert len({config["x"] for config in both}) == len({config["y"] for config in both}) == 40


def test_grids_are_crossed_and_repeated_with_fresh_draws():
    tree = {"a": tune.grid_search([1, 2]), "n": {"b": tune.grid_search(["x", "y", "z"])}}
    tree["r"] = tune.uniform(0, 1)
    assert tune.BasicVariantGenerator()._count_trials(Space(tree), 2) == 12
    made = configs(tree, 12)
    assert [(c["a"], c["n"]["b"]) for c in made] == 2 * list(itertools.product([1, 2], "xyz"))
    assert len({config["r"] for config in made}) == 12


def test_a_huge_grid_is_never_listed():
    space = Space({str(axis): tune.grid_search(range(10)) for axis in range(18)})
    assert set(draw(space, 10**18 - 1)[0].values()) == {9}


def test_containers_keep_their_shape_and_options_may_hold_distributions():
    pair = namedtuple("pair", "low high")
    tree = {
        "layers": [tune.randint(1, 2), 8],
        "betas": pair(0.5, tune.choice([0.9])),
        "ordered": OrderedDict(a=tune.grid_search([1])),
        "optimizer": tune.choice([{"name": "adam"}, {"name": "sgd", "momentum": tune.uniform(0.5, 1)}]),
    }
    made = configs(tree, 30)
    assert all((c["layers"], c["betas"].high, c["ordered"]) == ([1, 8], 0.9, {"a": 1}) for c in made)
    assert {c["optimizer"].get("momentum", 0) >= 0.5 for c in made} == {True, False}


def test_sample_from_sees_other_values_in_any_order():
    tree = {
        "total": tune.sample_from(lambda config: config["net"]["double"] + 1),
        "net": {"double": tune.sample_from(lambda c: c["net"]["width"] * 2), "width": tune.randint(2, 99)},
        "below": tune.sample_from(lambda config: tune.randint(0, config["net"]["width"])),
    }
    for config in configs(tree, 20):
        assert list(config) == ["total", "net", "below"]
        assert config["total"] == config["net"]["width"] * 2 + 1
        assert 0 <= config["below"] < config["net"]["width"]


def test_a_faulty_sample_from_is_named():
    cycle = {"a": tune.sample_from(lambda c: c["b"]), "b": tune.sample_from(lambda c: c["a"])}
    with pytest.raises(tune.TuneError, match="a needs b needs a"):
        configs(cycle, 1)
    with pytest.raises(tune.TuneError, match=r"'a' raised KeyError\('typo'\)"):
        configs({"a": tune.sample_from(lambda config: config["typo"])}, 1)


def test_draws_rebuild_values_that_are_not_plain_data():
    counter = itertools.count()
    space = Space(
        {
            "kind": tune.choice([int, float]),
            "unrepeatable": tune.sample_from(lambda _: [np.int64(next(counter))]),
            "bag": tune.sample_from(lambda _: {random.random()}),
        }
    )
    for number in range(5):
        config, draws = draw(space, number)
        assert space.rebuild(draws, trial_seed(0, number)) == config
        assert to_plain(config)["kind"] == config["kind"].__name__


def test_a_value_that_can_be_neither_stored_nor_repeated_is_an_error():
    counter = itertools.count()
    space = Space({"bag": tune.sample_from(lambda _: {next(counter)})})
    with pytest.raises(tune.TuneError, match=r"'bag' gave .*0.* and then .*1"):
        space.rebuild(draw(space, 0)[1], trial_seed(0, 0))


def test_a_description_is_the_same_for_equal_spaces():
    def describe(upper):
        return Space(
            {"f": tune.choice([lambda: 0, object()]), "n": {"x": tune.uniform(0, upper)}}
        ).description

    assert describe(1) == describe(1.0) != describe(2)
    assert describe(1)["n/x"] == "uniform(0.0, 1.0)"


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(anything)
def test_any_value_can_be_stored_and_plain_ones_exactly(value):
    stored = unpack_config(pack_config(to_plain(value)))
    assert is_plain(stored)
    assert (repr(stored) == repr(value)) == is_plain(value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tune.uniform(1, 0), "lower bound must be below"),
        (lambda: tune.uniform("0", 1), "needs numbers"),
        (lambda: tune.uniform(0, math.inf), "finite"),
        (lambda: tune.loguniform(0, 1), "above 0"),
        (lambda: tune.randint(0, 1.5), "needs integers"),
        (lambda: tune.randint(3, 3), "is empty"),
        (lambda: tune.lograndint(0, 4), "above 0"),
        (lambda: tune.normal(0, -1), "standard deviation"),
        (lambda: tune.choice([]), "at least one"),
        (lambda: tune.choice("abc"), "list of options"),
        (lambda: tune.grid_search({1, 2}), "list of options"),
        (lambda: tune.sample_from(3), "needs a function"),
        (lambda: Space([1]), "must be a dict"),
        (lambda: Space({"a/b": 1, "a": {"b": 2}}), "two entries at 'a/b'"),
        (lambda: Space({"a": tune.choice([{"b": tune.grid_search([1])}])}), "grid_search inside"),
    ],
)
def test_a_bad_space_says_what_is_wrong(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
