import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorrt.resources.fit import STRATEGIES, fit
from actorrt.resources.pool import Pool, whole_node
from actorrt.resources.quantities import UNIT, request_bundle, to_units


def node(cpus=0, gpus=0):
    return Pool(
        whole_node({"CPU": cpus * UNIT, "GPU": gpus * UNIT}, {"GPU": [f"GPU-{n}" for n in range(gpus)]})
    )


def ask(cpus=None, gpus=None):
    return request_bundle(cpus, gpus, None)


@pytest.mark.parametrize("parts", [3, 6, 7, 10])
def test_equal_fractions_fill_one_device_and_return_exactly(parts):
    pool, grants = node(gpus=1), []
    while grant := pool.find(ask(gpus=1 / parts)):
        pool.take(grant)
        grants.append(grant)
    assert len(grants) == parts
    for grant in grants:
        pool.give_back(grant)
    assert (pool.free, pool.free_devices) == (node(gpus=1).free, node(gpus=1).free_devices)


def test_decimal_amounts_are_exact():
    assert all(to_units("a", n / UNIT) == n for n in range(1, 3 * UNIT))


def test_a_fraction_takes_the_tightest_device_and_never_spans_two():
    pool = node(gpus=2)
    for amount, device in [(0.6, "GPU-0"), (0.3, "GPU-0"), (0.6, "GPU-1")]:
        grant = pool.find(ask(gpus=amount))
        assert list(grant["devices"]["GPU"]) == [device]
        pool.take(grant)
    assert pool.free["GPU"] == UNIT // 2
    assert pool.find(ask(gpus=0.5)) is None


@pytest.mark.parametrize(
    ("strategy", "count", "sites"),
    [
        ("PACK", 3, "bbb"),
        ("PACK", 5, "aabbb"),
        ("STRICT_PACK", 4, "bbbb"),
        ("STRICT_PACK", 5, None),
        ("SPREAD", 3, "aba"),
        ("STRICT_SPREAD", 2, "ab"),
        ("STRICT_SPREAD", 3, None),
    ],
)
def test_strategies(strategy, count, sites):
    plan = fit([ask(1)] * count, strategy, [("a", node(2)), ("b", node(4))])
    assert (plan and "".join(site for site, _ in plan)) == sites


@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=5),
    st.lists(st.integers(1, 7), min_size=1, max_size=3),
    st.sampled_from(STRATEGIES),
)
def test_a_plan_is_found_exactly_when_one_exists(wanted, sizes, strategy):
    def allowed(sites):
        loads = [
            sum(cpus for cpus, at in zip(wanted, sites, strict=True) if at == n) for n in range(len(sizes))
        ]
        distinct = {"STRICT_PACK": 1, "STRICT_SPREAD": len(sites)}.get(strategy, len(set(sites)))
        return len(set(sites)) == distinct and all(
            load <= size for load, size in zip(loads, sizes, strict=True)
        )

    pools = [node(size) for size in sizes]
    plan = fit([ask(cpus) for cpus in wanted], strategy, enumerate(pools))
    assert bool(plan) == any(map(allowed, itertools.product(range(len(sizes)), repeat=len(wanted))))
    assert not plan or allowed([site for site, _ in plan])
    assert [pool.free["CPU"] for pool in pools] == [size * UNIT for size in sizes]
