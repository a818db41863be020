import numpy as np

from comparing import compare


def fit(config, small, large):
    small += 1
    large -= large.mean()
    return small.tolist(), float(large[0])


compare(fit, data={"small": np.zeros(3), "large": np.arange(100_000.0)})
