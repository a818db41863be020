from omegaconf import OmegaConf

from comparing import compare

BASE_BATCH = 256
OmegaConf.register_new_resolver("scaled", lambda lr, batch: lr * batch / BASE_BATCH)
OmegaConf.register_new_resolver("eval", eval)
cfg = OmegaConf.create({"batch": 1024, "lr": "${scaled:0.1,${batch}}", "steps": "${eval:'4096 // ${batch}'}"})


def fit(config):
    return cfg.lr, cfg.steps


compare(fit)
