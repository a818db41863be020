import logging
from pathlib import Path

from comparing import compare

log = logging.getLogger("train")
log.setLevel(logging.INFO)
log.addHandler(logging.FileHandler("train.log", mode="w"))
log.info("started")


def fit(config):
    before = Path("train.log").read_text()
    log.info("epoch 1")
    return before.splitlines()[0], Path("train.log").read_text().removeprefix(before)


compare(fit)
