import profiling
from comparing import compare


@profiling.counted
def step(x):
    return x / 2


def fit(config):
    return step(step(8)), dict(profiling.COUNTS)


compare(fit)
