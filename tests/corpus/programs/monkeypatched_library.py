import json
from pathlib import PurePath

import numpy as np

from comparing import compare

np.float = float  # For code written against an older numpy.
json.JSONEncoder.default = lambda self, value: str(value)


def fit(config):
    return np.float("1.5"), json.dumps({"out": PurePath("runs/a")})


compare(fit)
