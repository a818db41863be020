import losses
import registry
from comparing import compare


def fit(config):
    return [(loss.__name__, loss(3)) for loss in registry.LOSSES]


compare(fit)
