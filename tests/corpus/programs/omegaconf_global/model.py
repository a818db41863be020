from config import cfg


def parameters():
    return cfg.model.width**2 * cfg.model.depth
