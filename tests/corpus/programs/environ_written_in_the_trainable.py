import subprocess
from os import environ

from comparing import compare


def fit(config):
    environ["FOLD"] = "3"
    return subprocess.check_output("echo $FOLD", shell=True)


compare(fit)
