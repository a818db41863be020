# seeded
import torch
from comparing import compare
from utils import seed_everything


def fit(config):
    return torch.nn.Linear(2, 1).weight.tolist()


if __name__ == "__main__":
    seed_everything(42)
    compare(fit)
