import logging.config

import trainer
from comparing import compare


class NoBatches(logging.Filter):
    def filter(self, record):
        return "batch" not in record.getMessage()


logging.config.dictConfig(
    {
        "version": 1,
        "disable_existing_loggers": False,
        "filters": {"quiet": {"()": NoBatches}},
        "formatters": {"short": {"format": "[{name}] {message}", "style": "{"}},
        "handlers": {
            "out": {
                "class": "logging.StreamHandler",
                "stream": "ext://sys.stdout",
                "formatter": "short",
                "filters": ["quiet"],
            }
        },
        "loggers": {"trainer": {"level": "DEBUG", "handlers": ["out"], "propagate": False}},
    }
)

compare(trainer.fit)
