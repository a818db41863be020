# command: ipython main.py
# %%
import logging

import features

logging.basicConfig(level=logging.INFO, format="%(message)s")
features.COLUMNS.remove("id")
# %%
import actorrt
from comparing import compare

# %%
features.WINDOW = 7


def fit(config):
    logging.info("using %s", features.COLUMNS)
    return features.names()


# %%
compare(fit)
# %%
features.WINDOW = 28
compare(fit)
