import metrics
from comparing import compare

original = metrics.error


def squared(a, b):
    return original(a, b) ** 2


metrics.error = squared
metrics.Meter.unit = lambda self: "mm"


def fit(config):
    return metrics.evaluate()


compare(fit)
