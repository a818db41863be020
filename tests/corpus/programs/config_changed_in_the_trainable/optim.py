from config import cfg


def build():
    return cfg.lr, cfg.momentum, cfg.milestones
