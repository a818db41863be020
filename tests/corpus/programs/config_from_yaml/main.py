import config as configuration
import yaml
from comparing import compare

with open("experiment.yaml") as file:
    configuration.merge(configuration.C, yaml.safe_load(file))


def fit(config):
    return configuration.C.solver.lr, configuration.C.solver.steps, configuration.C.name


compare(fit)
