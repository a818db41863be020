from pathlib import Path

from loguru import logger

from comparing import compare

logger.remove()
logger.add("train.log", format="{message}", mode="w")
logger.info("started")


def fit(config):
    before = Path("train.log").read_text()
    logger.info("epoch 1")
    return before.splitlines()[0], Path("train.log").read_text().removeprefix(before)


compare(fit)
