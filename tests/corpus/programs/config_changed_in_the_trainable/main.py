import optim
from comparing import compare
from config import cfg

cfg.momentum = 0.5


def fit(config):
    cfg.lr = 0.3
    cfg.milestones.append(90)
    return optim.build()


compare(fit)
