from absl import flags

_WIDTH = flags.DEFINE_integer("width", 64, "Hidden units.")
flags.DEFINE_enum("activation", "relu", ["relu", "gelu"], "The nonlinearity.")


def size():
    return _WIDTH.value, flags.FLAGS.activation
