# command: python main.py --width=512 --verbosity=1
import network
from absl import app, flags, logging
from comparing import compare


def fit(config):
    return network.size(), logging.get_verbosity(), flags.FLAGS["width"].present


def main(argv):
    flags.FLAGS.activation = "gelu"
    compare(fit)


app.run(main)
