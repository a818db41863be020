import os

PID = os.getpid()
RANK = os.environ.get("RANK", "none")
LOG_FILE = f"log-{RANK}.txt"
LOG_EVERY = 100
INFO = {"pid": PID, "experiment": None}
