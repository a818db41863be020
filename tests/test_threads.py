import threading

from actorrt._util import threads
from actorrt._util.frames import current_frames
from tests.support import run_script, wait_until


def test_an_unlisted_thread_runs_by_the_time_that_its_start_returns():
    done = threading.Event()
    started = threads.start_unlisted(done.wait, 30)
    is_running, listed = started in current_frames(), [thread.ident for thread in threading.enumerate()]
    done.set()
    assert is_running and started not in listed
    wait_until(lambda: started not in current_frames())


def test_no_thread_starts_while_python_exits(tmp_path):
    source = """
        from actorrt._util import threads

        class Last:
            def __del__(self, start=threads.start_unlisted):
                start(print)

        last = Last()
    """
    assert "No thread can start while Python exits" in run_script(tmp_path, source).stderr
