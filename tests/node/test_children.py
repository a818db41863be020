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
