"""The pulse reads the main thread's frame many times a second, which must never harm that thread."""

from tests.support import run_script

# Each collection lets the other thread move on to a frame of another size, as a tensor's finalizer may.
PROGRAM = """
    import gc, os, sys, threading
    from actorrt.gang.rank.pulse import Pulse

    goes_on, has_stopped = threading.Lock(), threading.Lock()
    goes_on.acquire(), has_stopped.acquire()

    def inner(a=tuple, b=tuple, c=tuple, d=tuple):
        has_stopped.release(), goes_on.acquire()

    def outer():
        inner()

    def wide():
        a = b = c = d = e = f = g = h = i = j = k = l = m = n = o = p = q = r = s = t = tuple
        has_stopped.release(), goes_on.acquire()

    def train():
        while True:
            outer(), wide()

    def move_on(phase="start", _=None):
        if phase == "start" and threading.get_ident() != thread.ident:
            goes_on.release(), has_stopped.acquire()

    (thread := threading.Thread(target=train, daemon=True)).start()
    has_stopped.acquire()
    pulse, kept = object.__new__(Pulse), []
    pulse._main, pulse._is_compared = thread.ident, False
    sys.excepthook = lambda *error: (print(error, flush=True), os._exit(1))
    gc.callbacks.append(move_on)
    for turn in range(100):
        pulse._places = set()
        gc.set_threshold(1_000_000)
        kept.append([[] for _ in range(200)])
        if turn % 3:
            move_on()
        gc.set_threshold(1)  # The next object that is made starts a collection.
        pulse._sample()
        if pulse._places.pop()[0] not in (id(inner.__code__), id(wide.__code__)) or not gc.isenabled():
            os._exit(1)
    os._exit(0)
"""


def test_a_collection_during_a_sample_corrupts_nothing(tmp_path):
    run_script(tmp_path, PROGRAM)
