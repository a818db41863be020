import os

import actorrt
from comparing import compare


class Downloader:
    def __init__(self):
        import loguru


def fit(config):
    os.environ["LOGURU_LEVEL"] = "ERROR"
    from loguru import logger

    logger.remove()
    logger.add(print, format="{message}")
    logger.info("shown only by default")
    logger.error("diverged")


actorrt.block(actorrt.init())
for _ in range(2):  # A template now has the library, imported without the variable.
    actorrt.block(actorrt.spawn(Downloader))
compare(fit)
