import signal

from tests.support import run_script

LATE_END = """
    import signal

    import uvloop

    from actorrt.node.child_processes import ChildProcesses

    async def serve():
        ChildProcesses()

    uvloop.run(serve())
    signal.raise_signal(signal.SIGCHLD)
    print("ended well")
"""


def test_a_child_that_ends_as_the_loop_closes_does_not_crash_the_daemon(tmp_path):
    """Its exit code is what makes a node that was declared dead join again."""
    assert run_script(tmp_path, LATE_END).stdout == "ended well\n"


EARLY_SIGNAL = """
    import os
    import signal

    from actorrt.node.template.fork_server import Template

    class Forking(Template):
        def _work(self):
            self._fork_spares(1)
            [(pid, line)] = self._spares
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)

    os.register_at_fork(after_in_child=lambda: signal.raise_signal(signal.SIGTERM))
    Forking(control=None, prepare=None, read_settings=None).serve()
"""


def test_a_sigterm_just_after_the_fork_is_the_workers_and_not_the_templates(tmp_path):
    done = run_script(tmp_path, EARLY_SIGNAL)
    assert (done.stdout, done.stderr) == (f"{-signal.SIGTERM}\n", "")


THREADS_AS_CHILDREN = """
    import os, signal, subprocess, sys

    from actorrt._util import linux
    from actorrt.node.reaper import Reaper

    def as_on_gvisor(pid, thread, listed=linux._listed_children):
        return [int(task) for child in listed(pid, thread) for task in os.listdir(f"/proc/{child}/task")]

    linux._listed_children = as_on_gvisor
    reaper = Reaper()
    threaded = "import threading, time; threading.Thread(target=time.sleep, args=[99]).start(); print()"
    live = subprocess.Popen([sys.executable, "-uc", threaded], stdout=subprocess.PIPE)
    ending = subprocess.Popen(["sleep", "99"])
    reaper.living.update([live.pid, ending.pid])
    live.stdout.readline()
    ending.kill()
    os.waitid(os.P_PID, ending.pid, os.WEXITED | os.WNOWAIT)
    print(reaper.reap() == [(ending.pid, signal.SIGKILL)])
    print([pid for pid, _ in linux.descendants(os.getpid())] == [live.pid])
    live.terminate()
    print(live.wait())
"""


def test_a_live_childs_threads_are_not_taken_for_orphans(tmp_path):
    """Newer versions of gVisor list them among the children, and the one that Debian has lists nothing."""
    assert run_script(tmp_path, THREADS_AS_CHILDREN).stdout == f"True\nTrue\n{-signal.SIGTERM}\n"
