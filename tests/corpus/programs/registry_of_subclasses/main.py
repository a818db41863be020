from comparing import compare
from tasks import Task


class Parity(Task):
    name = "parity"

    def label(self, x):
        return x % 2


def fit(config):
    return {name: task().label(3) for name, task in Task.by_name.items()}


compare(fit)
