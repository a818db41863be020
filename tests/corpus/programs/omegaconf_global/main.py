# command: python main.py model.width=8
import actorrt
import model
from comparing import compare
from config import cfg
from omegaconf import OmegaConf

cfg.merge_with(OmegaConf.from_cli())

compare(lambda config: model.parameters())
