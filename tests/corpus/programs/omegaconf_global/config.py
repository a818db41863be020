from omegaconf import OmegaConf

cfg = OmegaConf.create({"model": {"width": 2, "depth": "${.width}"}})
