import settings

settings.DATASET = "full"
settings.SPLITS.append("test")

import actorrt
from comparing import compare


def fit(config):
    return settings.DATASET, settings.SPLITS


compare(fit)
