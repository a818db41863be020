# command: python main.py --batch-size 256
import argparse

import actorrt
import data
import state
from comparing import compare


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=32)
    state.args = parser.parse_args()
    state.args.steps = 1024 // state.args.batch_size
    compare(data.batches)


if __name__ == "__main__":
    main()
