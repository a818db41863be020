"""The quick, seeded run of the targets that `make fuzz` runs at length."""

from random import Random

import pytest

from tests.fuzz.targets import TARGETS, memory_limit


@pytest.mark.parametrize("name", TARGETS)
def test_a_changed_sample_is_read_or_refused_by_name(name, tmp_path):
    target, rng = TARGETS[name], Random(name)
    with memory_limit():
        for _ in range(120):
            data = rng.choice(target.samples)
            for _ in range(rng.choice([1, 1, 2, 4])):
                data = target.mutate(data, rng)
            target.parse(data, tmp_path)
