"""Small doses, so that the workloads that reach into the cores keep up with them."""

import pytest

from benchmarks import soak
from benchmarks.workloads import head_limits, placements, rounds
from benchmarks.workloads.checks import WrongResult


@pytest.mark.parametrize("name", placements.CASES)
def test_every_case_fills_each_node_exactly(name):
    assert placements.placement_s(placements.CASES[name], nodes=8) > 0


def test_a_simulated_head_is_listed_compacted_and_replayed_whole():
    assert head_limits.measure(nodes=8, shapes=10)["replay_s"] > 0


async def test_each_round_of_many_ranks_is_journaled_once(cluster):
    assert (await rounds.round_ms(None, ranks=16, rounds=2)).keys() == {"direct", "connected"}


def sample(rss_mb=30, descriptors=10, journal_bytes=1000, compactions=1):
    return soak.Sample(0, {"head": soak.Footprint(rss_mb * 10**6, descriptors)}, journal_bytes, compactions)


@pytest.mark.parametrize(
    ("last", "complaint"),
    [
        (sample(rss_mb=33), "grew by 3.0 MB"),
        (sample(descriptors=11), "gained 1 descriptors"),
        (sample(compactions=0), "never compacted"),
        (sample(journal_bytes=10**9), "journal reached"),
    ],
)
def test_the_soak_refuses_growth(last, complaint):
    soak.judge([sample(), sample()], warm_samples=1)
    with pytest.raises(WrongResult, match=complaint):
        soak.judge([sample(), last], warm_samples=1)
