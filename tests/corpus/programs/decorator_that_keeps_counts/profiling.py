import collections
import functools
import threading

COUNTS = collections.Counter()
_LOCK = threading.Lock()


def counted(function):
    @functools.wraps(function)
    def wrapper(*args):
        with _LOCK:
            COUNTS[function.__name__] += 1
        return function(*args)

    return wrapper
