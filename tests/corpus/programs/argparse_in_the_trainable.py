# command: python main.py --lr 0.5 --tags a b
import argparse

from comparing import compare

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--tags", nargs="*", default=[])


def fit(config):
    return vars(parser.parse_args())


if __name__ == "__main__":
    compare(fit)
