import warnings

from comparing import compare


class Diverged(UserWarning):
    pass


warnings.filterwarnings("ignore", message=".*is slow")
warnings.simplefilter("error", Diverged)


def fit(config):
    warnings.warn("this loader is slow", stacklevel=1)
    try:
        warnings.warn("the loss is nan", Diverged, stacklevel=1)
    except Diverged:
        return "stopped"
    return "went on"


compare(fit)
