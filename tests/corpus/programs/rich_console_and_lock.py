import threading
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console

from comparing import compare

console = Console(width=40)
POOL = ThreadPoolExecutor(2)
LOCK = threading.Lock()
loaded = []


def load(shard):
    with LOCK:
        loaded.append(shard)


def fit(config):
    list(POOL.map(load, range(4)))
    console.rule(f"{len(loaded)} shards")


compare(fit)
