import os

import runtime
from comparing import compare

runtime.LOG_EVERY = 5
runtime.INFO["experiment"] = "wide"


def fit(config):
    rank = os.environ.get("RANK", "none")
    own = [os.getpid(), rank, f"log-{rank}.txt", os.getpid()]
    is_own = own == [runtime.PID, runtime.RANK, runtime.LOG_FILE, runtime.INFO["pid"]]
    return is_own, runtime.LOG_EVERY, runtime.INFO["experiment"]


compare(fit)
