# seeded
import random

import numpy as np

from comparing import compare

random.seed(0)
np.random.seed(0)
validation = np.random.permutation(10)[:2]


def fit(config):
    return validation.tolist(), np.random.rand(2).tolist(), random.random()


compare(fit)
