import logging

from comparing import compare

logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
logging.getLogger("chatty").setLevel(logging.ERROR)
log = logging.getLogger(__name__)


def fit(config):
    log.info("epoch %d", 1)
    log.debug("hidden")
    logging.getLogger("chatty.http").warning("hidden too")


compare(fit)
