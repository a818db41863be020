"""`breakpoint()` in workers, from a real terminal, a pipe and a real kernel."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
import termios
import textwrap

import pexpect
import pytest

import actorrt
from actorrt.actors.debugger import clock
from actorrt.testing import Cluster
from tests.kernels import running_kernel
from tests.support import descendants, run_script, start_script, until, wait_until

MODEL = """
import os, pdb, time
import actorrt
from actorrt import train, tune

class Model:
    def forward(self, x):
        y = x * 2
        breakpoint()
        print("y is", y)
        return y

    async def later(self):
        pdb.set_trace()
        return "late"

    def nested(self, **options):
        inner = actorrt.block(actorrt.options(**options).spawn(Model))
        return actorrt.block(inner.forward(5))

    def forks(self):
        if pid := os.fork():
            return os.waitpid(pid, 0)[1]
        breakpoint()
        os._exit(0)

def attempt(call):
    try:
        outcome = f"gave {actorrt.block(call)}"
    except Exception as error:
        outcome = f"raised {type(error).__name__}"
    print(outcome + "\\n", end="", flush=True)  # In one write, as another thread prints too.
"""


class Terminal(pexpect.spawn):
    def prompt(self):
        """Wait for the next prompt. Gives its worker's label and pid."""
        self.expect(r"\(([\w ]+) pid=(\d+)\) \(Pdb\) ")
        return self.match[1], int(self.match[2])

    def enter(self, line):
        """What it prints, until the same worker prompts again."""
        self.sendline(line)
        self.expect_exact(f"{line}\r\n")
        self.prompt()
        return self.before


@pytest.fixture
def terminal(tmp_path):
    started = []

    def start(source):
        (path := tmp_path / "script.py").write_text(MODEL + textwrap.dedent(source))
        env = {**os.environ, "TERM": "xterm"}
        started.append(
            Terminal(sys.executable, [str(path)], cwd=tmp_path, env=env, encoding="utf-8", timeout=30)
        )
        started[-1].delaybeforesend = None
        return started[-1]

    yield start
    for process in started:
        process.close(force=True)


def test_actors_are_debugged_from_the_callers_terminal(terminal):
    screen = terminal("""
        actorrt.block(actorrt.init(num_cpus=2))
        model, other = (actorrt.block(actorrt.spawn(Model)) for _ in "12")
        for call in (model.forward,) * 4:
            attempt(call(21))
        for call in (model.later, model.nested, model.forks):
            attempt(call())
        group = actorrt.block(actorrt.spawn_group(2, Model))
        print(f"both gave {sum(actorrt.block(group.forward(1)))}")
        attempt(model.forward(2))
        print(f"read {input()}")
        attempt(other.forward(3))
    """)
    label, pid = screen.prompt()
    assert label == "Model"
    assert screen.enter("p y + 1") == "43\r\n"
    assert "y = x * 2" in screen.enter("list")
    assert re.findall(r"\)(\w+)\(\)", screen.enter("where")) == ["forward"]
    screen.enter("y = 7")
    assert re.search(r"(?s)y is 7.*-> return y", screen.enter("until 11"))
    screen.send("half a line")
    screen.sendintr()
    screen.prompt()
    assert "KeyboardInterrupt" in screen.before and screen.enter("p y") == "7\r\n"
    screen.sendline("continue")
    screen.expect("gave 7")

    for leave in (lambda: screen.sendline("quit"), screen.sendeof):
        screen.prompt()
        leave()
        screen.expect("raised BdbQuit")

    screen.prompt()  # Stepping out of the method ends the debugging.
    assert "--Return--" in screen.enter("return")
    screen.sendline("step")
    screen.expect("gave 42")
    assert "Pdb" not in screen.before

    for is_own, result in ((True, "late"), (False, 10), (False, 0)):
        assert (screen.prompt()[1] == pid) == is_own
        screen.sendline("c")
        screen.expect(f"gave {result}")

    screen.expect(r"Model rank \d pid=(\d+) waits for its turn")
    waiting = int(screen.match[1])
    assert screen.prompt()[1] != waiting
    assert screen.enter("p x") == "1\r\n"
    screen.sendline("c")
    assert screen.prompt()[1] == waiting and "waits" not in screen.before
    screen.sendline("c")
    screen.expect("both gave 4")

    screen.prompt()
    os.kill(pid, signal.SIGKILL)
    screen.expect(f"has lost Model pid={pid}")
    screen.sendline("for the program")
    screen.expect("read for the program")

    screen.prompt()
    screen.sendintr()
    screen.prompt()
    screen.sendintr()
    screen.expect("Traceback")
    screen.expect(pexpect.EOF)
    assert termios.tcgetattr(screen.child_fd)[6][termios.VINTR] == b"\x03"


def test_a_run_waits_at_a_prompt_without_drawing_or_timing_out(terminal):
    screen = terminal("""
        def fit(config):
            while not os.path.exists("drawn"):
                actorrt.report({"loss": 1})
                time.sleep(0.05)
            breakpoint()
            actorrt.report({"loss": 0})

        def ranked(config):
            breakpoint()
            actorrt.report({"loss": 0})

        def task():
            breakpoint()
            return "in time"

        actorrt.block(actorrt.init(num_cpus=2))
        results = actorrt.block(tune.run(fit, {}))
        print("trial", results[0].last_result["loss"], results[0].error)
        timed = actorrt.options(num_cpus=0, timeout=2).submit(task)
        result = actorrt.block(train.run(ranked, num_workers=2, progress_timeout=2))
        print("ranks", result.metrics["loss"], actorrt.block(timed))
    """)
    screen.expect_exact("\x1b[?25l")  # The live table hides the cursor.
    open(os.path.join(screen.cwd, "drawn"), "w").close()
    assert screen.prompt()[0] == "trial 00000" and "\x1b[?25h" in screen.before
    assert screen.expect([r"(?s).", pexpect.TIMEOUT], timeout=1.5) == 1
    screen.sendline("c")
    screen.expect("trial 0 None")

    for _ in "12":
        screen.expect("waits for its turn")
    labels = {screen.prompt()[0]}
    assert screen.expect([r"(?s).", pexpect.TIMEOUT], timeout=3) == 1
    for _ in "12":
        screen.sendline("c")
        labels.add(screen.prompt()[0])
    assert labels == {"rank 0", "rank 1", "task"}
    screen.sendline("c")
    screen.expect("ranks 0 in time")


async def test_a_deadline_does_not_pass_while_a_worker_is_in_the_debugger():
    passed, loop = asyncio.Event(), asyncio.get_running_loop()
    clock.Deadline(loop, 0.01, passed.set)
    clock.set_paused(True)
    try:
        await asyncio.sleep(0.02)
        assert not passed.is_set()
    finally:
        clock.set_paused(False)
    await passed.wait()


def test_piped_commands_work_and_then_breakpoints_are_skipped(tmp_path):
    source = f"""{MODEL}
print("read", input())
actorrt.block(actorrt.init(num_cpus=1))
attempt(actorrt.block(actorrt.options(env={{"PYTHONBREAKPOINT": "0"}}).spawn(Model)).forward(1))
model = actorrt.block(actorrt.spawn(Model))
for x in (2, 3, 4):
    attempt(model.forward(x))
"""
    (tmp_path / "commands").write_text("first\ny = 100\nc\np y * 11")
    with open(tmp_path / "commands") as commands:
        done = run_script(tmp_path, source, stdin=commands)
    assert re.findall(r"gave (\d+)", done.stdout) == ["2", "100", "6", "8"]
    assert "p y * 11\n66\n" in done.stdout
    [line] = done.stderr.splitlines()
    assert "script.py:" in line and "has no commands left" in line


async def test_another_nodes_worker_outlives_a_head_and_is_freed_by_its_callers_death(tmp_path):
    source = f"""{MODEL}
actorrt.block(actorrt.init())
model = actorrt.block(actorrt.options(name="kept", detached=True, resources={{"far": 1}}).spawn(Model))
attempt(model.forward(2))
"""
    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=1)
        await cluster.add_node(num_cpus=1, resources={"far": 1})
        with open(shown := tmp_path / "shown", "w") as file:
            caller = start_script(tmp_path, source, stdin=subprocess.PIPE, stdout=file, stderr=file)
        with caller, contextlib.ExitStack() as stack:
            stack.callback(caller.kill)
            print("p y * 11", file=caller.stdin, flush=True)
            await until(lambda: shown.read_text().count("(Pdb)") == 2)
            await cluster.kill_head()
            await cluster.restart_head()
            await until(lambda: shown.read_text().count("(Pdb)") == 3)
            print("p y * 111", file=caller.stdin, flush=True)
            await until(lambda: "\n444\n" in shown.read_text())
        await actorrt.init()
        assert await (await actorrt.get_actor("kept")).forward(5) == 10


def test_a_notebook_is_asked_for_commands_and_lists_its_cells(tmp_path):
    def run(cell, *answers, **options):
        """What the cell printed, and how it ended. An answer is a line, or something to do instead."""
        answers, printed = list(answers), []

        def on_prompt(message):
            printed.append(prompt := message["content"]["prompt"])
            answer = answers.pop(0)
            client.input(answer) if isinstance(answer, str) else answer(prompt)

        def on_output(message):
            printed.append(message["content"].get("text", ""))

        reply = client.execute_interactive(
            cell, timeout=30, stdin_hook=on_prompt, output_hook=on_output, stop_on_error=False, **options
        )
        assert not answers
        return "".join(printed), reply["content"].get("ename")

    def kill(prompt):
        os.kill(int(re.search(r"pid=(\d+)", prompt)[1]), signal.SIGKILL)

    with running_kernel(tmp_path) as (manager, client):
        run(MODEL)
        run("await actorrt.init(num_cpus=1)\nmodel = await actorrt.spawn(Model)")
        shown, _ = run("print(f'gave {await model.forward(4)}')", "list", "y = 9", "c")
        assert "y = x * 2" in shown and "(Model pid=" in shown and "gave 9" in shown
        assert "gave late" in run("print(f'gave {await model.later()}')", "c")[0]
        assert run("await model.forward(4)", "q")[1] == "BdbQuit"
        assert run("await model.forward(4)", lambda _: manager.interrupt_kernel())[1] == "CancelledError"
        assert "gave 2" in run("print(f'gave {await model.forward(1)}')", "c")[0]
        assert run("await model.forward(4)", kill)[1] == "ActorDied"
        assert "read mine" in run("print('read ' + input())", "mine")[0]
        cell = "print(f'gave {await (await actorrt.spawn(Model)).forward(3)}')"
        assert "gave 6" in run(cell, allow_stdin=False)[0]
    wait_until(lambda: not descendants())
