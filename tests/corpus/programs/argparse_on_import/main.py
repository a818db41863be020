# command: python main.py --epochs 7
from comparing import compare
from options import args

import engine


def fit(config):
    return args.epochs, engine.schedule()


compare(fit)
