import logging

log = logging.getLogger(__name__)


def fit(config):
    log.debug("batch 1")
    log.debug("epoch 1")
