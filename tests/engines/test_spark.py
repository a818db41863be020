"""Real pyspark. A context takes long to start, so each class shares one, and all share one JVM."""

import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import actorrt
from actorrt import train
from actorrt.engines import spark
from tests.support import descendants, is_gone, leaving_no_process, start_script, until, wait_until

pytestmark = [pytest.mark.engines, pytest.mark.timeout(300)]

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs" / "guides" / "spark.md"
# These JVMs live briefly, so they spend most of their time on loading and compiling Spark's classes.
QUICK_START = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": folder,
        "spark.local.dir": folder,
        "spark.sql.warehouse.dir": folder,
        "spark.driver.extraJavaOptions": QUICK_START,
        "spark.executor.extraJavaOptions": QUICK_START,
    }
    (folder / "spark-defaults.conf").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
    with pytest.MonkeyPatch.context() as patch, leaving_no_process():
        import pyspark

        # Executors keep their logs beneath SPARK_HOME, which would be the installed package.
        (home := folder / "home").mkdir()
        for entry in Path(pyspark.__file__).parent.iterdir():
            (home / entry.name).symlink_to(entry)
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("SPARK_CONF_DIR", str(folder))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("ACTORRT_HOME", str(folder / "actorrt"))
        # Started bare, since the settings of a context that starts the JVM would hold for all later ones.
        pyspark.SparkContext._ensure_initialized()
        yield folder
        gateway = pyspark.SparkContext._gateway
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()


@pytest.fixture(autouse=True)
def isolated(folder):
    yield
    wait_until(lambda: not ours())
    assert not {"ACTORRT_ADDRESS", "ACTORRT_TOKEN"} & set(os.environ)


def ours():
    found = []
    for pid in descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [pid] * psutil.Process(pid).name().startswith("actorrt")
    return found


@contextlib.contextmanager
def context(master, settings=None):
    from pyspark.sql import SparkSession

    with SparkSession.builder.master(master).config(map=settings or {}).getOrCreate() as session:
        yield session.sparkContext


def is_idle(sc):
    return not sc.statusTracker().getActiveJobsIds()


class Witness:
    def place(self):
        ctx = actorrt.context()
        return ctx.node_labels.get("actorrt.io/spark-executor"), os.environ["CUDA_VISIBLE_DEVICES"]

    def ancestors(self):
        return [(process.name(), process.pid) for process in psutil.Process().parents()]


def describe(args, ctx):
    config = json.loads(os.environ["TF_CONFIG"])
    assert config["cluster"] == ctx.cluster_spec
    assert config["task"] == {"type": ctx.job_name, "index": ctx.task_index}
    return {
        "executor": int(ctx.node_labels["actorrt.io/spark-executor"]),
        "jvm": next(process.pid for process in psutil.Process().parents() if process.name() == "java"),
        "gpus": os.environ["CUDA_VISIBLE_DEVICES"],
        "spec": ctx.cluster_spec,
    }


async def gpus_of(sc, roles, args=None, **options):
    values = await spark.run_roles(sc, describe, args, roles, **options)
    return [task["gpus"] for tasks in values.values() for task in tasks]


class TestWithOneSlotEachAndAssignedGpus:
    @pytest.fixture(scope="class")
    @classmethod
    def sc(cls, folder):
        script = folder / "gpus.sh"
        script.write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["5", "7"]}'\n""")
        script.chmod(0o700)
        settings = {f"spark.{who}.resource.gpu.amount": 2 for who in ("worker", "executor", "task")}
        settings["spark.worker.resource.gpu.discoveryScript"] = str(script)
        with context("local-cluster[2,1,1024]", settings) as sc:
            yield sc

    async def test_actors_and_training_run_on_the_executors(self, sc, folder):
        def fit(config):
            actorrt.report({"size": actorrt.context().world_size})

        async with spark.cluster(sc, 2), actorrt.init():
            nodes = [(node.resources.get("CPU"), node.resources.get("GPU")) for node in await actorrt.nodes()]
            assert nodes == [(None, None), (1, 2), (1, 2)]
            actors = [await actorrt.options(num_gpus=gpus).spawn(Witness) for gpus in (0, 0, 0, 2, 2)]
            places = [await actor.place() for actor in actors]
            assert {number for number, _ in places[:3]} == {number for number, _ in places[3:]} == {"0", "1"}
            assert [sorted(gpus.split(",")) for _, gpus in places[3:]] == [["5", "7"]] * 2
            assert (await train.run(fit, num_workers=2)).metrics["size"] == 2
            with pytest.raises(ValueError, match="already has a session"):
                await spark.run_roles(sc, describe, None, {"worker": 1})

            token = os.environ["ACTORRT_TOKEN"]
            for pid in descendants():
                with contextlib.suppress(psutil.NoSuchProcess):
                    assert token not in " ".join(psutil.Process(pid).cmdline())
        assert not ours()
        await until(lambda: is_idle(sc))
        logs = [*folder.glob("home/work/*/*/stderr"), *folder.glob("eventlog*/events*")]
        assert len(logs) >= 3 and not any(token.encode() in log.read_bytes() for log in logs)
        assert token not in sc.getConf().toDebugString()

    async def test_assigned_gpus_are_taken_and_no_others(self, sc):
        assert [sorted(it.split(",")) for it in await gpus_of(sc, {"worker": 2})] == [["5", "7"]] * 2
        assert (await gpus_of(sc, {"worker": 1}, {"num_gpus": 1}))[0] in ("5", "7")
        with pytest.raises(actorrt.Unschedulable, match=r"worker 0 needs 3 GPU.*assigned it only \['[57]'"):
            await gpus_of(sc, {"worker": 2}, {"num_gpus": 1}, num_gpus=3)

    def test_the_manual(self, sc, capsys):
        exec("".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)), {"__name__": "__main__"})
        assert capsys.readouterr().out.splitlines()[-3:] == ["{'lr': 0.1}", "20", "[0, 1, 4, 9, 16]"]

    async def test_rows_are_computed_once_and_a_task_may_stop_early(self, sc):
        def read(args, ctx):
            if ctx.job_name == "chief":
                return len(ctx.feed), next(iter(ctx.feed))
            return len(ctx.feed), [[row for batch in ctx.feed for row in batch] for _ in range(3)]

        computed = sc.accumulator(0)
        rows = sc.parallelize(range(50_001), 7).map(lambda row: computed.add(1) or row)
        values = await spark.run_roles(sc, read, None, {"chief": 1, "worker": 1}, data=rows, batch_size=10)
        [(batches, first)], [(as_many, epochs)] = values["chief"], values["worker"]
        assert computed.value == 50_001 and batches == as_many == 2501 and len(first) == 10
        assert epochs[0] == epochs[1] == epochs[2] and abs(len(set(epochs[0]) - set(first)) - 25_000) <= 1

    async def test_results_are_in_order_and_whole_after_a_restart(self, sc):
        def negate(args, ctx):
            for number, batch in enumerate(ctx.feed):
                if (ctx.generation, ctx.task_index, number) == (0, 1, 3):
                    os.kill(os.getpid(), signal.SIGKILL)
                ctx.feed.put([(-row, bytes([row % 256]) * 1000) for row in batch])

        rows = sc.parallelize(range(20_000), 5).filter(lambda row: not 4000 <= row < 8001)
        results = await spark.run_roles(
            sc, negate, None, {"worker": 2}, data=rows, collect=True, max_failures=1
        )
        assert [number for number, _ in results] == [-row for row in [*range(4000), *range(8001, 20_000)]]

    @pytest.mark.parametrize(
        ("fn", "message"),
        [
            (lambda args, ctx: ctx.feed.put([1]), r"1 result.s. for a batch of 5 row"),
            (lambda args, ctx: None, "results for only 0 of its 5 rows"),
            (lambda args, ctx: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
        ],
        ids=["too few", "none", "killed"],
    )
    async def test_a_task_that_does_not_answer_every_row_fails_the_run(self, sc, fn, message):
        with pytest.raises(train.TrainError, match=message):
            await spark.run_roles(sc, fn, None, {"worker": 2}, data=sc.range(10, numSlices=1), collect=True)

    async def test_bad_input(self, sc):
        with pytest.raises(actorrt.Unschedulable, match=r"needs 3 executors, but the master .* gives only 2"):
            await spark.run_roles(sc, describe, None, {"chief": [0], "worker": [2]})
        with pytest.raises(TypeError, match="must be a SparkContext"):
            await spark.cluster("local", 1).__aenter__()
        with pytest.raises(TypeError, match="DataFrame or an RDD, not list"):
            await spark.run_roles(sc, describe, None, {"worker": 1}, data=[1])
        with pytest.raises(ValueError, match="Give that too"):
            await spark.run_roles(sc, describe, None, {"worker": 1}, collect=True)
        broken = sc.range(1, numSlices=1).map(lambda row: 1 / row)
        with pytest.raises(actorrt.ActorrtError, match=r"(?s)could not read the data.*ZeroDivisionError"):
            await spark.run_roles(sc, describe, None, {"worker": 1}, data=broken)


class TestWithThreeExecutorsOfTwoSlots:
    @pytest.fixture(scope="class")
    @classmethod
    def sc(cls, folder):
        with context("local-cluster[3,2,1024]") as sc:
            yield sc

    async def test_each_task_has_the_executor_of_its_number_and_services_end(self, sc):
        def task(args, ctx):
            assert bool(list(ctx.feed)) == (ctx.job_name != "ps")
            return time.sleep(600) if ctx.job_name == "ps" else describe(args, ctx)

        roles = {"ps": [1], "worker": [0], "chief": [2]}
        values = await spark.run_roles(sc, task, None, roles, data=sc.range(10, numSlices=1))
        [ps], [worker], [chief] = values.values()
        assert (ps, worker["executor"], chief["executor"]) == (None, 0, 2)
        assert worker["jvm"] != chief["jvm"] and worker["gpus"] == chief["gpus"] == ""
        assert worker["spec"] == chief["spec"] and list(chief["spec"]) == ["chief", "worker", "ps"]

    async def test_tasks_take_the_hosts_free_gpus_by_position(self, sc, fake_nvml, tmp_path, monkeypatch):
        (busy := tmp_path / "busy").write_text("1")
        for name, value in {**fake_nvml, "FAKE_GPUS": "4", "FAKE_BUSY_FILE": str(busy)}.items():
            monkeypatch.setitem(sc.environment, name, value)
        assert await gpus_of(sc, {"chief": [2], "worker": [0, 1]}) == ["0", "2", "3"]
        with pytest.raises(actorrt.Unschedulable, match=r"worker 1 needs 2.*\['1'\] are busy"):
            await gpus_of(sc, {"worker": 2}, num_gpus=2)
        monkeypatch.setitem(sc.environment, "SPARK_EXECUTOR_POD_IP", "127.0.0.1")
        assert await gpus_of(sc, {"worker": 1}) == [""]

    async def test_executors_that_others_hold_are_an_error_after_the_timeout(self, sc, tmp_path):
        def hold(index):
            (tmp_path / str(index)).touch()
            while not (tmp_path / "go").exists():
                time.sleep(0.05)

        holding = asyncio.ensure_future(asyncio.to_thread(sc.parallelize(range(4), 4).foreach, hold))
        try:
            await until(lambda: len(list(tmp_path.iterdir())) == 4, timeout=60)
            with pytest.raises(
                actorrt.Unschedulable, match=r"After 2 s, .* 3 executors with a free task slot"
            ):
                await spark.cluster(sc, 3, timeout=2).__aenter__()
        finally:
            (tmp_path / "go").touch()
            await holding
        await until(lambda: is_idle(sc))

    async def test_executors_that_never_come_are_an_error_after_the_timeout(self, sc, monkeypatch):
        monkeypatch.setattr(sc, "master", "spark://of-unknown-size")
        with pytest.raises(actorrt.Unschedulable, match="Spark has only 3 of the 4 executors"):
            await spark.cluster(sc, 4, timeout=0.1).__aenter__()

    async def test_roles_do_not_wait_for_a_node_that_has_left(self, sc):
        def task(args, ctx):
            if ctx.task_index == 1:
                os.kill(dict(Witness().ancestors())["actorrt-keeper"], signal.SIGINT)
            time.sleep(600)

        with pytest.raises(actorrt.ActorrtError, match="A node has left"):
            await spark.run_roles(sc, task, None, {"worker": 2})

    async def test_cancelling_the_caller_ends_the_stage(self, sc, tmp_path):
        def task(args, ctx):
            (tmp_path / "begun").touch()
            time.sleep(600)

        run = asyncio.create_task(spark.run_roles(sc, task, None, {"worker": 2}))
        await until((tmp_path / "begun").exists, timeout=60)
        run.cancel()
        await asyncio.wait([run])
        assert run.cancelled() and not ours()
        await until(lambda: is_idle(sc))

    @pytest.mark.parametrize(
        ("victim", "cause"),
        [(None, "cancelled"), ("actorrt-node", "daemon on 127.0.0.1 has died"), ("java", "ExecutorLost")],
    )
    async def test_the_end_of_the_stage_interrupts_the_block(self, sc, victim, cause):
        with pytest.raises(
            actorrt.ActorrtError, match=f"(?s)The Spark stage of the nodes has ended.*{cause}"
        ):
            async with spark.cluster(sc, 2):
                ancestors = await (await actorrt.spawn(Witness)).ancestors()
                if victim:
                    os.kill(next(pid for name, pid in ancestors if name == victim), signal.SIGKILL)
                else:
                    sc.cancelAllJobs()
                await asyncio.Event().wait()
        assert not asyncio.current_task().cancelling()


async def test_on_a_local_master_each_slot_stands_for_an_executor():
    with context("local[2]") as sc:
        values = await spark.run_roles(sc, describe, None, {"worker": 2})
    assert [task["executor"] for task in values["worker"]] == [0, 1]


def test_nothing_outlives_a_driver_that_is_killed(tmp_path):
    source = """
        import asyncio, pyspark, actorrt
        from actorrt.engines import spark

        async def main():
            async with spark.cluster(pyspark.SparkContext("local-cluster[1,1,1024]"), 1):
                await actorrt.options(num_cpus=1).spawn(type("Idle", (), {}))
                print("ready", flush=True)
                await asyncio.Event().wait()

        asyncio.run(main())
    """
    with start_script(tmp_path, source, stderr=None) as driver:
        try:
            assert driver.stdout.readline() == "ready\n"
            started = descendants(driver.pid)
        finally:
            driver.kill()
    wait_until(lambda: all(map(is_gone, started)))


def test_the_manuals_command(folder):
    [command] = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.S)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=ROOT, env=env, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    assert float(re.search(r"Validation accuracy: (\S+)", done.stdout)[1]) > 0.85
