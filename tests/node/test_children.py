import signal

from tests.support import run_script

LATE_END = """
    import signal

    import uvloop

    from actorrt.node.children import Children

    async def serve():
        Children("")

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

    from actorrt.node.template import Template

    class Forking(Template):
        def _work(self):
            pid, line = self._fork()
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)

    os.register_at_fork(after_in_child=lambda: signal.raise_signal(signal.SIGTERM))
    Forking(control=None, prepare=None).serve()
"""


def test_a_sigterm_just_after_the_fork_is_the_workers_and_not_the_templates(tmp_path):
    done = run_script(tmp_path, EARLY_SIGNAL)
    assert (done.stdout, done.stderr) == (f"{-signal.SIGTERM}\n", "")
