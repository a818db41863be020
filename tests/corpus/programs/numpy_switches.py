import numpy as np

from comparing import compare

np.seterr(divide="raise")
np.set_printoptions(precision=2, suppress=True)


def fit(config):
    print(np.array([1e-9, 1 / 3]))
    try:
        return np.ones(1) / 0
    except FloatingPointError as error:
        return error


compare(fit)
