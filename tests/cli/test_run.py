import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support import cli, descendants, is_gone, run_script, wait_until


def script(folder, source):
    (folder / "script.py").write_text(textwrap.dedent(source))
    return "script.py"


def test_a_script_runs_against_its_nodes_and_gives_its_exit_status(tmp_path, fake_nvml):
    source = """
        import subprocess, sys
        import actorrt
        from actorrt import train

        def fit(config):
            print(actorrt.context().gpu_ids)

        actorrt.block(actorrt.init())
        print(sys.argv[1:], [node.labels["a"] for node in actorrt.block(actorrt.nodes())])
        actorrt.block(train.run(fit, num_workers=2, num_gpus=1, strategy="STRICT_SPREAD", progress=False))
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        sys.exit(3)
    """
    words = ["run", "--nodes", 2, "--labels", "a=b", script(tmp_path, source), "--nodes", "$(x) y"]
    ran = cli(*words, cwd=tmp_path, check=False, env={**fake_nvml, "FAKE_GPUS": "2"})
    first, *ranks = ran.stdout.splitlines()
    assert (ran.returncode, ran.stderr, first) == (3, "", "['--nodes', '$(x) y'] ['b', 'b']")
    assert len({line.partition(") ")[2] for line in ranks}) == 2, (
        "the nodes of one host gave out the same GPU"
    )


def test_the_gpus_of_a_host_are_shared_out_evenly(fake_nvml, tmp_path):
    source = """
        import actorrt

        actorrt.block(actorrt.init())
        print(sorted(node.resources.get("GPU", 0) for node in actorrt.block(actorrt.nodes())))
    """
    env = {**fake_nvml, "FAKE_GPUS": "4"}
    assert (
        cli("run", "--nodes", 3, script(tmp_path, source), cwd=tmp_path, env=env).stdout
        == "[1.0, 1.0, 2.0]\n"
    )


def test_an_elastic_run_waits_for_the_nodes_that_are_still_to_come(tmp_path):
    source = """
        import actorrt

        async def main():
            await actorrt.init()
            async with actorrt.placement_group([{"CPU": 1}] * 3, "STRICT_SPREAD"):
                print("placed")
            async with actorrt.placement_group([{"CPU": 1}] * 4, "STRICT_SPREAD"):
                pass

        try:
            actorrt.block(main())
        except actorrt.Unschedulable:
            print("refused")
    """
    assert cli("run", "--nodes", "1:3", script(tmp_path, source), cwd=tmp_path).stdout == "placed\nrefused\n"


LOSES_A_NODE = """
    import os, signal, sys
    import actorrt
    from actorrt.engines.base import ClusterRun, NodeGroup
    from actorrt.engines.local_engine import LocalEngine
    from actorrt.engines.run_client import run_to_end

    class Unlucky(LocalEngine):
        async def start_nodes(self, name, group, head_address):
            await super().start_nodes(name, group, head_address)
            os.kill(self._keepers[name][0].pid, signal.SIGKILL)

    async def reserve():
        async with actorrt.init(), actorrt.placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD"):
            pass

    if sys.argv[1] == "inside":
        actorrt.block(reserve())
    groups, least = [NodeGroup(count=2)], int(sys.argv[1])
    run = ClusterRun(name="r", arguments=[__file__, "inside"], groups=groups, least=least)
    sys.exit(run_to_end(Unlucky("r", {}, b"0" * 64), run))
"""


@pytest.mark.parametrize(("least", "error"), [("1", "Unschedulable"), ("2", "and not all will")])
def test_nothing_waits_for_a_node_that_has_died_before_joining(tmp_path, least, error):
    assert error in run_script(tmp_path, LOSES_A_NODE, least, check=False).stderr


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_a_signal_leaves_nothing_running(tmp_path, number, code):
    name = script(tmp_path, "import time; open('up', 'w'); time.sleep(600)")
    with subprocess.Popen(
        [sys.executable, "-m", "actorrt", "run", name], cwd=tmp_path, start_new_session=True
    ) as run:
        wait_until((tmp_path / "up").exists)
        family = descendants(run.pid)
        run.send_signal(number)
        assert run.wait(30) == code
    wait_until(lambda: all(map(is_gone, family)))


def test_a_dry_run_and_mistakes(tmp_path):
    name = script(tmp_path, "open('ran', 'w')")
    assert "script.py 'a b'" in cli("run", "--dry-run", "--nodes", 2, name, "a b", cwd=tmp_path).stdout
    for words, message in [
        (["--nodes", "3:2"], "MIN <= MAX"),
        (["--nodes", "1:1000000", "--dry-run"], "at most 100,000"),
        (["--time", "5"], "takes no options"),
        (["--engine", "x"], "Choose from"),
    ]:
        assert message in cli("run", *words, name, cwd=tmp_path, check=False).stderr
    assert not (tmp_path / "ran").exists()
