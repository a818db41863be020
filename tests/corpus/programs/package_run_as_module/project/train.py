# command: python -m project.train --depth 50
import sys

from comparing import compare

from .defaults import MODEL

MODEL["depth"] = int(sys.argv[-1])
MODEL["head"]["classes"] = 100


def fit(config):
    from .model import describe

    return describe()


compare(fit)
