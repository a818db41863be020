import sys

from loguru import logger

from comparing import compare

logger.remove()
logger.add(sys.stdout, level="INFO", format="{level} {extra[run]} {message}")
logger.level("METRIC", no=25)
logger.configure(extra={"run": "a"})


def fit(config):
    import loguru

    logger.debug("hidden")
    logger.log("METRIC", "loss 0.5")
    loguru.logger.bind(run="b").info("done")


compare(fit)
