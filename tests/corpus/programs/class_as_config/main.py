from comparing import compare
from hyper import CFG, Trainer

CFG.folds = 10
CFG.Augment.flip = True
Trainer.patience = 1


def fit(config):
    return Trainer().plan()


compare(fit)
