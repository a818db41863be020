"""Real torch.distributed. Only the ranks import torch, and most tests' share one template."""

import asyncio
import os
import signal
import threading
import time

import pytest

import actorrt
from actorrt import train, tune
from tests.support import run_script, until
from tests.train.helpers import die, mark, wait_for

EPOCHS = 6


def digits_ddp(config, x, y):
    import torch

    context, folder = actorrt.context(), config.get("folder")
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer, first = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9), 0
    if saved := actorrt.get_checkpoint():
        state = torch.load(saved / "state.pt")
        net.load_state_dict(state["net"])
        optimizer.load_state_dict(state["optimizer"])
        first = saved.metrics["epoch"] + 1
    model, x, y = torch.nn.parallel.DistributedDataParallel(net), torch.tensor(x), torch.tensor(y)
    for epoch in range(first, EPOCHS):
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(epoch))[:1792]
        for index, batch in enumerate(order[context.rank :: context.world_size].split(64)):
            if folder and context.rank == 1 and (context.generation, epoch, index) in ((0, 1, 5), (1, 3, 2)):
                mark(folder, f"victim-{context.generation}")
                time.sleep(600)  # Rank 0 is now blocked in a collective.
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        checkpoint = actorrt.new_checkpoint() if context.rank == 0 else None
        if checkpoint:
            torch.save(
                {"net": net.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint / "state.pt"
            )
            (checkpoint / "weights").write_bytes(
                b"".join(p.detach().numpy().tobytes() for p in net.parameters())
            )
        accuracy = (net(x).argmax(1) == y).float().mean()
        actorrt.report({"epoch": epoch, "accuracy": accuracy}, checkpoint=checkpoint)


async def test_ddp_ends_with_the_same_bits_after_a_rank_and_a_node_are_killed(actorrt_cluster, tmp_path):
    from sklearn.datasets import load_digits

    nodes = [await actorrt_cluster.add_node(num_cpus=1) for _ in range(2)]
    await actorrt.init()
    x, y = load_digits(return_X_y=True)
    settings = {"num_workers": 2, "backend": "torch", "data": {"x": (x / 16).astype("float32"), "y": y}}
    unbroken = await train.run(digits_ddp, **settings)
    run = asyncio.create_task(train.run(digits_ddp, {"folder": tmp_path}, max_failures=1, **settings))
    await until((tmp_path / "victim-0").exists)
    os.kill(int((tmp_path / "victim-0").read_text()), signal.SIGKILL)
    await until((tmp_path / "victim-1").exists)
    await actorrt_cluster.remove_node(nodes[1])
    await actorrt_cluster.add_node(num_cpus=1)
    broken = await run

    assert (broken.checkpoint / "weights").read_bytes() == (unbroken.checkpoint / "weights").read_bytes()
    assert [row["epoch"] for row in broken.history] == list(range(EPOCHS)) and broken.metrics[
        "accuracy"
    ] > 0.9
    causes = [(it.ending, it.failure.rank, it.failure.node_id) for it in broken._ledger.attempts[:-1]]
    assert causes == [("failed", 1, nodes[1].id), ("lost", 1, nodes[1].id)]


async def test_process_groups_and_sharded_checkpoints(shared_cluster, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def reshard(config):
        import torch
        import torch.distributed.checkpoint as dcp
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.tensor import Shard, distribute_tensor

        mesh = init_device_mesh("cpu", (actorrt.context().world_size,))
        saved = actorrt.get_checkpoint()
        state = {"w": distribute_tensor(torch.zeros(12) if saved else torch.arange(12.0), mesh, [Shard(0)])}
        if saved:
            dcp.load(state, checkpoint_id=saved)
        dcp.save(state, checkpoint_id=(folder := actorrt.new_checkpoint()))
        seen = {
            "own": state["w"].to_local(),
            "all": state["w"].full_tensor(),
            "threads": torch.get_num_threads(),
        }
        actorrt.report({**seen, "backend": torch.distributed.get_backend()}, checkpoint=folder)

    first = await train.run(reshard, {"n": 1}, num_workers=2, backend="torch", name="r")
    assert sorted(os.listdir(first.checkpoint)) == [".metadata", "__0_0.distcp", "__1_0.distcp"]
    with pytest.warns(UserWarning, match="other inputs"):
        second = await train.run(reshard, {"n": 2}, num_workers=3, backend="torch", name="r")
    assert (second.metrics["own"], second.metrics["all"]) == ([0, 1, 2, 3], list(range(12)))
    assert (second.metrics["threads"], second.metrics["backend"]) == (1, "gloo")

    def own_group(config):
        import torch

        torch.distributed.init_process_group("gloo")
        store = torch.distributed.distributed_c10d._get_default_store()
        torch.distributed.all_reduce(total := torch.tensor(store.add(f"seen {actorrt.context().rank}", 1)))
        if actorrt.context().generation == 0:
            die() if actorrt.context().rank == 0 else torch.distributed.barrier()
        return {"total": total}

    result = await train.run(own_group, num_workers=3, max_failures=1)
    assert result.metrics["total"] == 3, "a key of the first generation's store was still there"
    assert result._ledger.attempts[0].failure.rank == 0


async def test_an_asynchronous_save_is_whole_though_it_is_reported_at_once(shared_cluster):
    def fit(config):
        import torch
        import torch.distributed.checkpoint as dcp

        rank, saved = actorrt.context().rank, actorrt.get_checkpoint()
        state = {f"weights{rank}": torch.full([1000], -1.0 if saved else rank)}
        if saved:
            dcp.load(state, checkpoint_id=saved)
            assert state[f"weights{rank}"].tolist() == [rank] * 1000
            return {"is_whole": True}
        state = {name: tensor.float() for name, tensor in state.items()}
        dcp.async_save(state, checkpoint_id=(folder := actorrt.new_checkpoint()))
        actorrt.report({}, checkpoint=folder, wait=True)
        raise RuntimeError("once")

    result = await train.run(fit, num_workers=2, backend="torch", max_failures=1)
    assert result.metrics["is_whole"]


def local_sgd(config):
    """Each step adds the group's number, so the average shows who took part."""
    import torch

    context, folder = actorrt.context(), config["folder"]
    group, is_first = context.replica_group, context.generation == 0
    state = {"w": torch.full((3,), 0.0 if is_first else float("nan")), "count": torch.tensor(0)}
    state["own"] = torch.tensor([context.rank], dtype=torch.bfloat16)
    step, gains = 0, []
    while step < config["steps"]:
        before = state["w"][0].item()
        state["w"] += 6 * group
        state["count"] += 1
        if group == 2 and is_first and step == 3 and context.rank == 0:
            die()
        if group == 2 and not is_first:  # It rejoins at a known step.
            wait_for((folder / "alone").exists)
        elif step == 5:
            mark(folder, "alone")
        if group < 2 and step >= 6 and not (folder / "rejoined").exists():
            time.sleep(0.02)
        step = train.average(state, step + 1)
        if group == 2 and not is_first:
            mark(folder, "rejoined")
        gains.append(round(state["w"][0].item() - before) if before == before else None)
        actorrt.report({"n": step}, step=step)
    values = [tensor.tolist() for tensor in state.values()]
    (folder / f"end-{group}-{context.rank}").write_text(repr((step, values, gains)))


@pytest.mark.parametrize("num_workers", [1, 2])
async def test_replica_groups_go_on_without_one_and_then_heal_it(shared_cluster, tmp_path, num_workers):
    result = await train.run(
        local_sgd,
        {"folder": tmp_path, "steps": 400},
        num_workers=num_workers,
        num_cpus=0.5,
        replica_groups=3,
        min_replica_groups=2,
        max_failures=1,
    )
    assert [(row["n"], row["training_iteration"]) for row in result.history] == [
        (n, n) for n in range(1, 401)
    ]
    assert [(it.group, it.ending) for it in result._ledger.attempts] == [
        (0, "finished"),
        (1, "finished"),
        (2, "failed"),
        (2, "finished"),
    ]
    for rank in range(num_workers):
        ends = [eval((tmp_path / f"end-{group}-{rank}").read_text()) for group in range(3)]
        assert ends[0][:2] == ends[1][:2] == ends[2][:2] and ends[0][1][1:] == [400, [rank]]
        gains = ends[0][2]
        assert gains[:6] == [6, 6, 6, 3, 3, 3] and gains[-1] == 6 and ends[2][2][0] is None


def reports_behind_an_upload(config):
    """Group 0's first report is held up until it waits for that. Group 1 dies, returns and reports."""
    import torch

    from actorrt.gang.rank.member import Member

    group, folder = actorrt.context().replica_group, config["folder"]
    if group == 0:
        uploader = Member.current.reporter._uploader
        wait_for_all, is_awaited = uploader.wait_for_all, threading.Event()
        uploader.wait_for_all = lambda: (is_awaited.set(), wait_for_all())
        uploader.submit(None, is_awaited.wait)
    if actorrt.context().generation == 0:
        train.average([torch.zeros(1)], 0)
        if group == 1:
            wait_for((folder / "averaged").exists)
            die()
        actorrt.report({"n": 1})
        mark(folder, "averaged")
    train.average([torch.zeros(1)], 1)  # With min_replica_groups=2, this waits for the newcomer.
    actorrt.report({"n": 2}, wait=group == 1)
    mark(folder, f"reported-{group}")
    wait_for((folder / "reported-1").exists)


async def test_a_newcomers_report_does_not_overtake_one_that_waits_for_an_upload(shared_cluster, tmp_path):
    options = {"replica_groups": 2, "min_replica_groups": 2, "storage": f"local://{tmp_path}/runs"}
    result = await train.run(
        reports_behind_an_upload, {"folder": tmp_path}, num_workers=1, max_failures=1, **options
    )
    assert [row["n"] for row in result.history] == [1, 2]


async def test_average_refuses_different_tensors_and_does_nothing_alone(shared_cluster):
    def fit(config):
        import torch

        tensor = torch.ones(1 + actorrt.context().replica_group)
        return {"step": train.average([tensor], 5), "tensor": tensor}

    alone = await train.run(fit, num_workers=1)
    assert (alone.metrics["step"], alone.metrics["tensor"]) == (5, 1.0)
    with pytest.raises(
        train.TrainError, match=r"different tensors .group 0: 1 with 1 values.*group 1: 1 with 2"
    ):
        await train.run(fit, num_workers=1, replica_groups=2)


def climb(config):
    import torch

    saved = actorrt.get_checkpoint()
    height = sum(float(path.read_text()) for path in saved.local().iterdir()) / 2 if saved else 0.0
    for _ in range(saved.metrics["training_iteration"] if saved else 0, 8):
        torch.distributed.all_reduce(gain := torch.tensor(float(config["rate"])))
        height += gain.item()
        (folder := actorrt.new_checkpoint()).joinpath(f"rank-{actorrt.context().rank}").write_text(
            str(height)
        )
        actorrt.report({"height": height}, checkpoint=folder)


async def test_asha_and_pbt_sweep_gangs(shared_cluster):
    gangs = train.distributed(climb, num_workers=2, backend="torch")
    goal = {"metric": "height", "mode": "max", "progress": False}
    asha = tune.ASHA(max_t=8, reduction_factor=2)
    results = await tune.run(
        gangs, {"rate": tune.grid_search([8, 4, 2, 1])}, scheduler=asha, max_concurrent=1, **goal
    )
    assert [(len(trial.history), trial.last_result["height"]) for trial in results] == [
        (8, 128),
        (1, 8),
        (1, 4),
        (1, 2),
    ]
    assert sorted(os.listdir(results[1].checkpoint)) == ["rank-0", "rank-1"]

    pbt = tune.PopulationBasedTraining(interval=2, mutations={"rate": [1, 8]})
    # They take turns. Side by side, one may finish before the other has a result to compare.
    results = await tune.run(
        gangs, {"rate": tune.grid_search([8, 1])}, scheduler=pbt, seed=0, max_concurrent=1, **goal
    )
    assert not results.errors and [len(trial.history) for trial in results] == [8, 8]
    assert results[1].lineage and results[1].last_result["height"] > 16


LOADER = """
    import torch

    import actorrt
    from actorrt import train

    class Squares(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return index * index

    def collate(rows):
        return torch.tensor(rows).sum()

    def fit(config):
        sums = {}
        for method in ["fork", "forkserver", "spawn"]:
            loader = torch.utils.data.DataLoader(
                Squares(), batch_size=2, num_workers=1, collate_fn=collate, multiprocessing_context=method
            )
            sums[method] = sum(loader).item()
        return sums

    metrics = actorrt.block(train.run(fit, num_workers=1)).metrics
    print(metrics["fork"], metrics["forkserver"], metrics["spawn"])
"""


def test_a_loader_of_the_scripts_own_dataset_works_under_every_start_method(tmp_path):
    assert run_script(tmp_path, LOADER).stdout == "14 14 14\n"
