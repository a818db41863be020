import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from actorrt import train
from actorrt.launch.main import main
from tests.launch.agents import LAUNCH, OBEDIENT, Agents, launch, write_script
from tests.support import is_gone, wait_until


def test_a_script_runs_as_main_with_its_own_streams_and_a_full_shutdown(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "beside.py").write_text("value = 7")
    source = """
        import atexit, os, sys, threading, time
        import beside

        rank = os.environ["RANK"]
        unclosed = open(f"unclosed-{rank}", "w")
        unclosed.write(f"{__name__} {sys.argv} {beside.value} {'torch' in sys.modules}")
        atexit.register(os.write, 2, f"atexit {rank}\\n".encode())
        threading.Thread(target=lambda: time.sleep(0.1) or os.write(1, b"thread\\n")).start()
        sys.stdout.write("no newline " + (sys.stdin.read() if rank == "0" else ""))
    """
    script = write_script(tmp_path, source, "sub/train.py")
    command = [sys.executable, "-m", "actorrt.launch"]
    ran = launch(tmp_path, "--nproc_per_node=2", script, "--nnodes", "a b", input="typed", command=command)
    assert (ran.returncode, sorted(ran.stderr.splitlines())) == (0, ["atexit 0", "atexit 1"])
    assert (ran.stdout.count("no newline "), ran.stdout.count("thread\n"), "typed" in ran.stdout) == (
        2,
        2,
        True,
    )
    assert (tmp_path / "unclosed-1").read_text() == "__main__ ['sub/train.py', '--nnodes', 'a b'] 7 False"


def test_modules_programs_and_variables_for_flags(tmp_path):
    write_script(tmp_path, "import os, sys; print(os.environ['LOCAL_WORLD_SIZE'], sys.argv[1:])", "tool.py")
    ran = launch(
        tmp_path, "--start-method", "fork", "tool", "x", env={"PET_MODULE": "1", "PET_NPROC_PER_NODE": "1"}
    )
    assert (ran.returncode, ran.stdout) == (0, "1 ['x']\n") and "--start-method is ignored" in ran.stderr
    show = 'echo "$RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES $1"'
    flags = ["--no-python", "--virtual-local-rank", "--nproc-per-node", 2]
    ran = launch(
        tmp_path, *flags, "sh", "-c", show, "sh", "$(x);${local_rank}", env={"CUDA_VISIBLE_DEVICES": "4,6"}
    )
    assert (ran.returncode, sorted(ran.stdout.splitlines())) == (0, ["0 0 4 $(x);0", "1 0 6 $(x);1"])


@pytest.mark.parametrize(
    ("ending", "cause", "code"),
    [
        ("{}['batch']", "raised KeyError: 'batch'", 1),
        ("sys.exit(3)", "exited with code 3", 3),
        ("os._exit(4)", "exited with code 4", 4),
        (
            "last = type('Last', (), {'__del__': lambda self, leave=os._exit: leave(5)})()",
            "exited with code 5",
            5,
        ),
        ("os.kill(os.getpid(), 9)", "SIGKILL", -9),
    ],
)
def test_a_failure_ends_with_one_summary_of_the_first_cause(tmp_path, ending, cause, code):
    source = f"""
        import os, sys, time
        if os.environ["RANK"] == "0":
            time.sleep(600)
        {ending}
    """
    flags = ["--nproc-per-node", 2, "--max-restarts", 1]
    ran = launch(
        tmp_path, *flags, write_script(tmp_path, source), env={"TORCHELASTIC_ERROR_FILE": "error.json"}
    )
    _, _, summary = ran.stderr.partition("The launch failed. That was failure 2, with --max-restarts 1.\n")
    first = summary.splitlines()[0]
    assert ran.returncode == 1 and len(summary.splitlines()) < 10
    assert first.startswith("First cause: Rank 1 ") and socket.gethostname() in first and cause in first
    assert ("{}['batch']" in summary) == (code == 1)
    assert json.loads((tmp_path / "error.json").read_text())["message"]["errorCode"] == code


def test_a_script_reports_and_restores_across_restarts_and_launches(tmp_path):
    source = """
        import os, sys, time
        import actorrt

        saved = actorrt.get_checkpoint()
        for step in range(saved.metrics["n"] + 1 if saved else 1, int(sys.argv[1]) + 1):
            restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
            actorrt.report({"n": step, "restarts": restarts}, checkpoint=actorrt.new_checkpoint(), wait=True)
            if step == 2:
                os._exit(1) if os.environ["RANK"] == "1" else time.sleep(600)
    """
    flags = ["--nproc-per-node", 2, "--max-restarts", 1, "--run-name", "r", "--storage", "runs"]
    for last in (3, 4):
        assert launch(tmp_path, *flags, write_script(tmp_path, source), last).returncode == 0
    assert [(it["n"], it["restarts"]) for it in train.load(tmp_path / "runs/r").history] == [
        (1, 0),
        (2, 0),
        (3, 1),
        (4, 0),
    ]


def test_each_generation_finds_an_empty_store(tmp_path):
    source = """
        import os
        import torch.distributed as dist

        store, rank, size = next(dist.rendezvous("env://"))
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        os.write(1, b"%d" % store.add(f"visits of {rank}", 1))
        dist.barrier()
        if rank and os.environ["TORCHELASTIC_RESTART_COUNT"] != "2":
            os._exit(1)
        dist.barrier()
    """
    ran = launch(tmp_path, "--nproc-per-node", 2, "--max-restarts", 2, write_script(tmp_path, source))
    assert (ran.returncode, ran.stdout) == (0, "1" * 6)


def test_a_variable_that_is_set_ahead_of_an_import_still_reaches_it(tmp_path):
    (tmp_path / "prepare.py").write_text("import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'")
    source = """
        print("ran")
        import prepare
        import numpy, threadpoolctl
        print([pool["num_threads"] for pool in threadpoolctl.threadpool_info()])
    """
    ran = launch(tmp_path, write_script(tmp_path, source), env={"OPENBLAS_NUM_THREADS": "2"})
    assert (ran.returncode, ran.stdout) == (0, "ran\n[1]\n")


def test_agents_with_one_rendezvous_id_give_their_ranks_one_hash_seed(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    script = write_script(tmp_path, "print(hash('text'))")
    words = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-id=job", script
    assert int(launch(tmp_path, *words).stdout) == int(launch(tmp_path, *words).stdout)


@pytest.mark.parametrize(
    ("number", "grace_s", "saves"), [("SIGTERM", 20, True), ("SIGUSR1", 20, True), ("SIGINT", 0.2, False)]
)
def test_a_signal_reaches_the_workers_and_leaves_them_their_grace(tmp_path, number, grace_s, saves):
    handler = f"""
    import os, pathlib, signal, sys, time

    def save(number, _):
        time.sleep(1.5 if os.environ["RANK"] == "0" else 0)
        pathlib.Path("saved-" + os.environ["RANK"]).write_text(signal.Signals(number).name)
        sys.exit(int(os.environ["RANK"]))

    signal.signal(signal.{number}, save)
    """
    flags = ["--nproc-per-node", 2, "--shutdown-timeout", grace_s, "--signals-to-handle", f"SIGHUP,{number}"]
    with Agents(tmp_path, *flags) as agents:
        agent = agents.start(write_script(tmp_path, handler + OBEDIENT))
        pids = [seen["pid"] for seen in agents.world(0)]
        agent.send_signal(signal.Signals[number])
        assert agent.wait(30) == 1 and all(map(is_gone, pids))
    assert (tmp_path / "saved-0").exists() == saves and (tmp_path / "saved-1").read_text() == number
    assert ("Killed local rank(s) 0 with SIGKILL" in agent.output()) != saves


def test_workers_do_not_outlive_a_killed_agent(tmp_path):
    with Agents(tmp_path) as agents:
        agent = agents.start(write_script(tmp_path, OBEDIENT))
        [seen] = agents.world(0)
        agent.kill()
        wait_until(lambda: is_gone(seen["pid"]))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--nnodes 3:2 x.py", "MIN <= MAX"),
        ("--nproc-per-node gpu x.py", "found no GPU"),
        ("--numa-binding node x.py", "--numa-binding is not supported"),
        ("--progress-timeout 0 -m x", "auto, or a number of seconds above 0"),
        ("--progress-timeout auto --no-python true", "cannot see the progress"),
        ("--rdzv-backend zookeeper x.py", "one of static, c10d"),
        ("--rdzv-backend c10d --rdzv-conf a x.py", "KEY=VALUE"),
        ("--rdzv-backend c10d --rdzv-conf is_host=ture x.py", "true or false"),
        ("--nnodes 2 --node-rank 2 x.py", "from 0 to 1"),
        ("--tee 0:7 x.py", "--tee must be"),
        ("--signals-to-handle SIGFOO x.py", "cannot handle 'SIGFOO'"),
        ("--no-python -m x.py", "contradict"),
        ("missing.py", "There is no script 'missing.py'"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.py").touch()
    assert main(words.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not os.listdir(os.environ["ACTORRT_HOME"])


def test_launched_ranks_get_their_own_files_back(tmp_path):
    source = f"""
        import sys
        sys.path.append({os.fspath(Path(__file__).parents[2])!r})
        from tests.train.helpers import restores_own_files
        restores_own_files()
    """
    ran = launch(tmp_path, "--nproc-per-node=2", "--max-restarts=1", write_script(tmp_path, source))
    assert ran.returncode == 0 and "RuntimeError: once" in ran.stderr, ran.stderr


def test_a_script_that_never_reports_has_its_straggler_named_and_its_hang_ended(tmp_path):
    source = """
        import os, threading, time
        import torch

        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        is_slow = os.environ["RANK"] == "1"
        while not (is_slow and "steadily" in open("told").read()):
            time.sleep(0.05 * is_slow)
            model(torch.ones(2)).sum().backward()
        threading.Event().wait()
    """
    words = ["--nproc-per-node", "2", "--progress-timeout", "3", write_script(tmp_path, source)]
    with open(tmp_path / "told", "w") as told:
        ran = subprocess.run([*LAUNCH, *map(str, words)], cwd=tmp_path, stderr=told, timeout=100)
    text = (tmp_path / "told").read_text()
    assert ran.returncode == 1 and len(re.findall(r"Rank (\d) on node \w+ is steadily slower", text)) == 1
    assert (
        "Rank 1 on node" in text and "First cause: rank 1 on node" in text and "No progress for 3 s" in text
    )
