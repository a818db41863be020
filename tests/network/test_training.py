"""Training across hosts. Each has an empty folder where the caller has `project`, so they share no run."""

import asyncio
import gc
import os
import socket
import time
from pathlib import Path

import pytest

import actorrt
from actorrt import train, tune
from actorrt.storage.served_folder import CHUNK_BYTES
from tests.docs.pages import ROOT
from tests.support import cli, is_gone, start_script, until
from tests.train.helpers import die, mark, wait_for

pytestmark = pytest.mark.network


def fits_a_line(config):
    import torch

    context, saved = actorrt.context(), actorrt.get_checkpoint()
    torch.manual_seed(0)
    net = torch.nn.Linear(1, 1, bias=False)
    if saved:
        net.load_state_dict(torch.load(saved / "net.pt"))
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer, hosts = torch.optim.SGD(net.parameters(), lr=0.25), [None] * context.world_size
    torch.distributed.all_gather_object(hosts, socket.gethostname())
    for step in range(saved.metrics["step"] + 1 if saved else 1, 21):
        if step == 4 and context.generation == 0 and context.rank == 0:
            mark(config["folder"], "midway")
            wait_for((config["folder"] / "cut").exists)
        optimizer.zero_grad()
        (model(torch.ones(1)) - 3).square().backward()
        optimizer.step()
        if folder := actorrt.new_checkpoint() if context.rank == 0 else None:
            torch.save(net.state_dict(), folder / "net.pt")
        seen = {"hosts": hosts, "master": os.environ["MASTER_ADDR"], "weight": net.weight.item()}
        actorrt.report(seen, checkpoint=folder, step=step, wait=True)


async def test_ddp_crosses_hosts_and_goes_on_when_the_masters_link_is_cut(hosts, project, tmp_path):
    await actorrt.init()
    place = {"label_selector": {"host": "!here"}, "strategy": "STRICT_SPREAD", "storage": project}
    run = asyncio.create_task(
        train.run(fits_a_line, {"folder": tmp_path}, num_workers=(1, 2), backend="torch", name="r", **place)
    )
    await until(lambda: run.done() or (tmp_path / "midway").exists(), timeout=90)
    first = train.load(project / "r").metrics
    master, other = hosts if first["master"] == hosts[0].ip else hosts[::-1]
    assert (first["master"], first["hosts"]) == (master.ip, [master.name, other.name])
    master.cut_off()
    (tmp_path / "cut").touch()
    result = await run

    assert [row["step"] for row in result.history] == list(range(1, 21))
    assert [row["hosts"] for row in result.history] == [first["hosts"]] * 3 + [[other.name]] * 17
    assert result.metrics["master"] == other.ip and result.metrics["weight"] == pytest.approx(3, abs=1e-4)
    assert [(it.ending, it.failure.rank) for it in result._ledger.attempts[:-1]] == [("lost", 0)]
    master.reconnect()
    await until(lambda: is_gone(int((tmp_path / "midway").read_text())), timeout=60)


def contents(rank, step):
    """Rank 0's fills its chunks exactly."""
    return bytes([rank, step]) * (CHUNK_BYTES + rank)


def saves_shards(config):
    context, saved = actorrt.context(), actorrt.get_checkpoint()
    rank, first = context.rank, saved.metrics["step"] + 1 if saved else 1
    if saved:
        for other in range(context.world_size):
            assert (saved / f"large-{other}").read_bytes() == contents(other, first - 1)
            assert (saved / f"link-{other}").read_bytes() == b""
            assert (saved / f"small/{other}").read_bytes() == b"" and (saved / f"empty/{other}").is_dir()
    with open(Path(context.trial_dir, f"notes-{rank}"), "a") as notes:
        notes.write(f"from {first}\n")
    for step in range(first, 4):
        print("step", step, flush=True)
        folder = actorrt.new_checkpoint()
        (folder / f"large-{rank}").write_bytes(contents(rank, step))
        (folder / f"empty/{rank}").mkdir(parents=True)
        (folder / "small").mkdir()
        (folder / f"small/{rank}").touch()
        (folder / f"link-{rank}").symlink_to(f"small/{rank}")
        actorrt.report({}, checkpoint=folder, step=step, wait=True)
        if step == 2 and context.generation == 0:
            die() if rank == context.world_size - 1 else time.sleep(600)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def workspaces(tmp_path):
    homes = [Path(os.environ["ACTORRT_HOME"]), *tmp_path.glob("home*")]
    return [path for home in homes for path in home.glob("staging/*")]


async def test_shards_and_logs_come_from_nodes_that_share_no_disk(hosts, project, tmp_path):
    hosts[1].run("mount", "-o", "remount,ro", project.parent)
    await actorrt.init()
    keep = actorrt.CheckpointConfig(1)
    result = await train.run(
        saves_shards,
        num_workers=3,
        strategy="STRICT_SPREAD",
        storage=project,
        max_failures=1,
        checkpoints=keep,
    )
    assert [row["step"] for row in result.history] == [1, 2, 3] and result.restarts == 1
    shards = [
        name.format(rank) for name in ("empty/{}", "large-{}", "link-{}", "small/{}") for rank in range(3)
    ]
    assert files_in(result.checkpoint) == sorted(["empty", "small", *shards])
    folder = result.path / "groups/0"
    for rank in range(3):
        assert (result.checkpoint / f"large-{rank}").read_bytes() == contents(rank, 3)
        assert (folder / f"notes-{rank}").read_text().endswith("from 3\n")
        assert (folder / f"rank-{rank}.log").read_text() == "step 1\nstep 2\nstep 3\n"
    rest = [name for name in sorted(os.listdir(folder)) if not name.startswith(("notes", "rank"))]
    assert rest == ["checkpoint_000003-1", "checkpoint_000003-1.json"]
    assert workspaces(tmp_path) == []


async def test_a_trial_is_retried_on_a_node_that_shares_no_disk(hosts, project, tmp_path):
    def saves_many_files(config):
        gc.disable()
        counts = []
        for _ in range(5):
            folder = actorrt.new_checkpoint()
            for number in range(40):
                (folder / str(number)).touch()
            actorrt.report({}, checkpoint=folder, wait=True)
            counts.append(len(os.listdir("/proc/self/fd")))
        return {"opened": counts[-1] - counts[0]}

    await actorrt.init()
    place = {"label_selector": {"host": "host2"}, "storage": project}
    [trial] = await tune.run(saves_shards, {}, max_failures=1, **place)
    assert [row["step"] for row in trial.history] == [1, 2, 3]
    assert (trial.checkpoint / "large-0").read_bytes() == contents(0, 3)
    assert (trial.path / "rank-0.log").read_text() == "step 1\nstep 2\nstep 3\n"
    assert (trial.path / "notes-0").read_text().endswith("from 3\n")
    [trial] = await tune.run(saves_many_files, {}, **place)
    assert len(os.listdir(trial.checkpoint)) == 40 and trial.last_result["opened"] <= 16
    assert workspaces(tmp_path) == []


def leaves_notes(config):
    with open(Path(actorrt.context().trial_dir, "notes"), "a") as notes:
        notes.write("began\n")
    print("began", flush=True)
    if actorrt.context().generation == 0:
        mark(Path(config["marks"]), "began")
        die() if config["ending"] == "rank killed" else time.sleep(600)


@pytest.mark.parametrize("is_url", [False, True])
@pytest.mark.parametrize("ending", ["rank killed", "run cancelled", "caller killed"])
async def test_a_killed_attempts_files_arrive_from_a_node_that_the_run_never_uses_again(
    hosts, project, tmp_path, ending, is_url
):
    await actorrt.init()
    run, config = (tmp_path if is_url else project) / "r", {"marks": str(tmp_path), "ending": ending}
    place = {"name": "r", "storage": f"local://{tmp_path}" if is_url else str(project)}
    there = {**place, "label_selector": {"host": "host2"}}
    if ending == "caller killed":
        source = f"""
            import actorrt.tune
            from {__name__} import leaves_notes
            actorrt.block(actorrt.tune.run(leaves_notes, {config}, **{there}))
        """
        with start_script(tmp_path, source, env={"PYTHONPATH": str(ROOT)}) as caller:
            await until((tmp_path / "began").exists)
            caller.kill()
        await until(lambda: is_gone(int((tmp_path / "began").read_text())))
        await tune.run(leaves_notes, config, label_selector={"host": "host3"}, **place)
    else:
        sweep = asyncio.create_task(tune.run(leaves_notes, config, **there))
        await until((tmp_path / "began").exists)
        if ending == "run cancelled":
            sweep.cancel()
        await asyncio.wait([sweep])
    expected = "began\n" * (2 if ending == "caller killed" else 1)
    assert [(run / "trials/00000" / name).read_text() for name in ("notes", "rank-0.log")] == [expected] * 2
    assert workspaces(tmp_path) == []


async def test_a_controller_that_moves_away_from_its_folder_does_not_begin_anew(hosts, project, tmp_path):
    def fit(config):
        mark(tmp_path, "began")
        time.sleep(600)

    await actorrt.init()
    run = asyncio.create_task(
        train.run(fit, num_workers=1, label_selector={"host": "host2"}, storage=project)
    )
    await until((tmp_path / "began").exists)
    [here] = [node for node in await actorrt.nodes() if node.labels["host"] == "here"]
    await asyncio.to_thread(cli, "drain", here.id, "--grace", 0)
    with pytest.raises(train.TrainError, match="is not on the node that was to take over"):
        async with asyncio.timeout(30):
            await run
