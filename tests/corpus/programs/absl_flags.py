# command: python main.py --lr=0.5 --noaugment --layers=8,4
from absl import app, flags

from comparing import compare

FLAGS = flags.FLAGS
flags.DEFINE_float("lr", 0.1, "The learning rate.")
flags.DEFINE_bool("augment", True, "Whether to augment.")
flags.DEFINE_list("layers", ["2"], "The widths.")
_STEPS = flags.DEFINE_integer("steps", 10, "How long to train.")


def fit(config):
    return FLAGS.lr, FLAGS.augment, FLAGS.layers, _STEPS.value


def main(argv):
    compare(fit)


if __name__ == "__main__":
    app.run(main)
