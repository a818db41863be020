import actorrt
import settings
from comparing import compare

settings.DATASET = "full"
del settings.DEBUG


def fit(config):
    return settings.DATASET, hasattr(settings, "DEBUG")


compare(fit)
