# command: python main.py optimizer=sgd optimizer.lr=0.5
import hydra
from comparing import compare
from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_original_cwd, instantiate


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    def fit(config):
        run = HydraConfig.get()
        return instantiate(cfg.optimizer), cfg.name, list(run.overrides.task), get_original_cwd()

    compare(fit)


if __name__ == "__main__":
    main()
