# command: python main.py epochs=3
from dataclasses import dataclass, field

import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from comparing import compare


@dataclass
class Data:
    folder: str = "${hydra:runtime.cwd}/data"


@dataclass
class Config:
    epochs: int = 1
    data: Data = field(default_factory=Data)


ConfigStore.instance().store(name="config", node=Config)


@hydra.main(version_base=None, config_name="config")
def main(cfg):
    compare(lambda config: OmegaConf.to_object(cfg))


main()
