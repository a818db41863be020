import actorrt
import settings
from comparing import compare

import early

settings.BATCH = 256

import late

settings.BATCH = 512


def fit(config):
    return early.BATCH, late.BATCH, late.steps(), settings.BATCH


compare(fit)
