# command: python -W error::RuntimeWarning -X int_max_str_digits=0 -X utf8 main.py
import sys
import warnings

from comparing import compare


def fit(config):
    try:
        warnings.warn("overflow", RuntimeWarning, stacklevel=1)
    except RuntimeWarning:
        return len(str(10**5000)), sys.flags.utf8_mode


compare(fit)
