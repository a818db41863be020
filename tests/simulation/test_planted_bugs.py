"""The simulation can fail: with a bug in the real code, the usual seeds break the right invariant."""

import pytest

from tests.simulation.__main__ import run_seed
from tests.simulation.bugs import BUGS


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught_and_its_seed_replays(name):
    only = BUGS[name].only
    for seed in range(300):
        if BUGS[name].breaks in (failure := run_seed(seed, name, only)[0] or ""):
            break
    else:
        pytest.fail("No seed has caught it.")
    assert run_seed(seed, name, only)[0] == failure
    assert run_seed(seed, None, only)[0] is None
