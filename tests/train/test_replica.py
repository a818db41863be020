"""`train.Replica`, with real ranks that die. Each run must end as the same function does alone."""

import asyncio
import os
import signal
import time

import pytest

import actorrt
from actorrt import train, tune
from tests.train.helpers import die, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:The training run .* with other inputs")

PARTS = 6


@pytest.fixture
def offer():
    return {"num_cpus": 8}


def build(config):
    import torch

    class Net(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.unused = torch.nn.Linear(3, 3)
            self.first, self.norm = torch.nn.Linear(8, width), torch.nn.BatchNorm1d(width)
            self.hidden, self.last = torch.nn.Linear(width, width), torch.nn.Linear(width, 1)
            self.rare = torch.nn.Linear(1, 1)
            self.register_buffer("mask", torch.tensor([0.1, float("-inf")]))

        def forward(self, x, is_rare):
            x = torch.nn.functional.dropout(self.norm(self.first(x)).relu(), 0.2)
            y = self.last(self.hidden(x).tanh())
            return self.rare(y) if is_rare and not config.get("fsdp") else y

    # Only the first rank has the values that count.
    is_first = config.get("fsdp") or actorrt.context().rank == actorrt.context().replica_group == 0
    torch.manual_seed(0 if is_first else 1)
    model = Net(config.get("width", 5)).double()
    if config.get("fsdp") and torch.distributed.is_initialized():
        from torch.distributed.fsdp import fully_shard

        fully_shard(model.hidden)
        fully_shard(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=config.get("lr", 0.01), eps=1e-4)
    return model, optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)


def fit(config):
    """`deaths` has a step and a phase for some groups and generations. `rejoins` has a step for each."""
    import random

    import numpy as np
    import torch

    context = actorrt.context()
    model, optimizer, schedule = build(config)
    death = config.get("deaths", {}).get((context.replica_group, context.generation))
    rejoins = config.get("rejoins", {})
    if rejoins and context.generation:
        wait_for((config["folder"] / f"at-{rejoins[context.replica_group]}").exists)
    replica = train.Replica(model, optimizer, state={"schedule": schedule}, **config.get("options", {}))
    first_step = replica.step

    def at(phase):
        if (replica.step, phase) == death and context.rank == context.world_size - 1:
            die()

    def clip():
        at("optimizer")
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5 + torch.rand(()).item())

    while replica.step < config.get("steps", 12):
        if replica.step in rejoins.values() and replica.step > first_step:
            (config["folder"] / f"at-{replica.step}").touch()
            wait_for(lambda: replica._stepper._client._peers.has_newcomer)
        for part in replica.parts(PARTS):
            x = torch.randn(4, 8, dtype=torch.float64) + np.random.rand() + random.random()
            y = model(x, is_rare=(replica.step, part) == (4, PARTS - 1))
            y.register_hook(lambda _: at("backward"))
            (y - x.sum(1, keepdim=True)).square().mean().backward()
        with torch.no_grad():  # That leaves FSDP2 with whole parameters, which the step outdates.
            model.eval()(torch.ones(1, 8, dtype=torch.float64), is_rare=False)
        model.train()
        at("commit")
        if replica.commit(before_step=clip):
            schedule.step()
            is_due = replica.step % 4 == 0
            actorrt.report({}, step=replica.step, state=replica.state_dict() if is_due else None, wait=is_due)
    values = [it.full_tensor() if hasattr(it, "full_tensor") else it for it in model.state_dict().values()]
    end = torch.cat([it.flatten()[:40].double() for it in values]).nan_to_num(neginf=-1).tolist()
    if folder := config.get("folder"):
        (folder / f"{context.replica_group}-{context.rank}").write_text(repr((first_step, end)))
    return {"end": end}


async def run(folder, config, num_workers=1, **options):
    """Returns the result, and each rank's first step and last values."""
    config = {**config, "folder": folder}
    result = await train.run(fit, config, num_workers=num_workers, backend="torch", **options)
    return result, {path.name: eval(path.read_text()) for path in folder.glob("?-?")}


async def alone(config):
    end = await actorrt.submit(fit, {key: config[key] for key in config.keys() - {"deaths", "rejoins"}})
    return pytest.approx(end["end"], abs=1e-11, rel=0)


@pytest.mark.parametrize(
    ("config", "num_workers"),
    [({"width": 5}, 1), ({"width": 400}, 2), ({"width": 401, "fsdp": True}, 2)],
    ids=["one all-reduce", "buckets", "fsdp"],
)
async def test_groups_die_in_every_phase_and_take_the_state_from_a_peer(
    shared_cluster, tmp_path, config, num_workers
):
    deaths = {(1, 0): (1, "backward"), (0, 0): (5, "commit"), (2, 0): (8, "optimizer")}
    config = {**config, "steps": 13, "deaths": deaths, "rejoins": {1: 2, 0: 6, 2: 10}}
    (result, ends), expected = await asyncio.gather(
        run(tmp_path, config, num_workers, replica_groups=3, max_failures=3), alone(config)
    )
    assert len(ends) == 3 * num_workers and all(end == expected for _, end in ends.values())
    assert [ends[f"{group}-0"][0] for group in range(3)] == [7, 3, 11]
    assert [row["step"] for row in result.history[:-1]] == list(range(1, 14))


@pytest.mark.parametrize("config", [{}, {"width": 7, "fsdp": True}], ids=["whole", "fsdp"])
async def test_all_die_and_go_on_from_the_checkpoint_and_then_at_another_size(
    shared_cluster, tmp_path, config
):
    deaths = {(0, 0): (6, "commit"), (1, 0): (6, "commit")}
    _, ends = await run(
        tmp_path, {**config, "steps": 8, "deaths": deaths}, 2, replica_groups=2, max_failures=2, name="a"
    )
    assert {first for first, _ in ends.values()} == {4}
    result, ends = await run(tmp_path, config, 3, name="a")
    assert ends["0-2"] == (8, await alone(config)) and result.checkpoint.load()["step"] == 12


def saves_when_warned(config):
    import torch

    context, model = actorrt.context(), torch.nn.Linear(1, 1)
    replica = train.Replica(model, torch.optim.SGD(model.parameters(), lr=0.1))
    while replica.step < 4:
        for _ in replica.parts(4):
            model(torch.ones(1)).backward()
        if replica.commit():
            if (replica.step, context.replica_group, context.rank, context.generation) == (1, 0, 0, 0):
                os.kill(os.getpid(), signal.SIGTERM)  # This rank hears of it at once, and the other later.
            if (is_warned := context.preempting) or replica.step == 4:
                actorrt.report({}, step=replica.step, state=replica.state_dict())
            if is_warned:
                return


async def test_a_warned_group_saves_at_one_step_and_the_others_last_report_still_counts(shared_cluster):
    result = await train.run(saves_when_warned, num_workers=2, replica_groups=2, backend="torch")
    assert [row["step"] for row in result.history] == [2, 4] and result.checkpoint.load()["step"] == 4


def misses_a_result(config):
    """Group 1's last all-reduce of step 3 fails, after group 0 has committed that step."""
    import torch

    from actorrt.train.exchange.peers import Interrupted, Peers

    def fail_late(peers, last):
        result = finish(peers, last)
        if replica.step == 3 and actorrt.context().replica_group == 1 and not commits.count(False):
            wait_for((config["folder"] / "4").exists)
            result.fill_(float("nan"))
            raise Interrupted
        return result

    torch.manual_seed(0)
    model, commits, finish = torch.nn.Linear(8, 1).double(), [], Peers._finish
    replica = train.Replica(model, torch.optim.SGD(model.parameters(), lr=0.1))
    if config:
        Peers._finish = fail_late
    while replica.step < 6:
        for _ in replica.parts(2):
            model(torch.randn(8, dtype=torch.float64)).square().sum().backward()
        commits.append(replica.commit())
        if config:
            (config["folder"] / str(replica.step)).touch()
    if config and actorrt.context().replica_group == 1:
        (config["folder"] / "end").write_text(repr((commits[:4], model.weight[0].tolist())))
    return {"end": model.weight[0].tolist()}


async def test_a_rank_that_misses_a_result_gets_it_from_the_controller_and_commits(shared_cluster, tmp_path):
    await train.run(misses_a_result, {"folder": tmp_path}, num_workers=1, replica_groups=2)
    expected = (await actorrt.submit(misses_a_result, {}))["end"]
    assert eval((tmp_path / "end").read_text()) == ([True] * 4, pytest.approx(expected, abs=1e-12))


def accumulates():
    """The same steps by hand and with a Replica: in full precision, and then in half with a scaler."""
    import torch

    ends = []
    for is_scaled in (False, True):
        for by_hand in (True, False):
            torch.manual_seed(0)
            model, scaler = torch.nn.Linear(3, 1), torch.amp.GradScaler("cpu", 2.0**20, enabled=is_scaled)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            replica = train.Replica(model, optimizer, state={"scaler": scaler})
            for step in range(12):
                optimizer.zero_grad()
                for part in range(2) if by_hand else replica.parts(2):
                    with torch.autocast("cpu", torch.float16, enabled=is_scaled):
                        loss = model(torch.tensor([step / 9, part, 1.0])).float().square().sum()
                    scaler.scale(loss).backward()
                if by_hand:
                    for parameter in model.parameters():
                        parameter.grad /= 2
                    scaler.step(optimizer), scaler.update()
                else:
                    assert replica.commit()
            ends.append((model.weight.tolist(), scaler.get_scale()))
    return ends


def mistakes():
    import torch

    def error(action):
        with pytest.raises((TypeError, ValueError, train.TrainError)) as caught:
            action()
        return str(caught.value)

    model = torch.nn.Linear(1, 1)
    model.register_buffer("counts", torch.zeros(2, dtype=torch.int64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    replica = train.Replica(model, optimizer)

    def step(first=lambda: None, in_part=lambda: None, after=lambda: None):
        for _ in replica.parts(2):
            first()
            model(torch.ones(1)).backward()
            in_part()
        after()
        replica.commit()

    return [
        error(replica.commit),
        error(lambda: step(after=lambda: torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1))),
        error(lambda: step(in_part=lambda: torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1))),
        error(lambda: step(first=optimizer.zero_grad)),
        error(lambda: train.Replica(torch.nn.Embedding(2, 2, max_norm=1), optimizer)),
        error(lambda: step(in_part=lambda: model.counts.add_(1))),
        error(lambda: replica.parts(0)),
        error(lambda: train.Replica(torch.nn.SyncBatchNorm(1), optimizer)),
        error(lambda: train.Replica(model, optimizer, state={"epoch": 3})),
        error(lambda: train.Replica(model, optimizer, sync_every=2, outer_optimizer="sgd")),
    ]


async def test_alone_it_is_gradient_accumulation_and_mistakes_are_named(shared_cluster):
    plain, same, scaled, scaled_same = await actorrt.submit(accumulates)
    assert plain == same and scaled == scaled_same and scaled[1] < 2**20 and scaled[0] != plain[0]
    words = [
        "must follow",
        "before_step",
        "inside the loop",
        "zero_grad",
        "max_norm",
        "buffer counts",
        "at least 1",
        "plain batch norm",
        "'epoch'",
        "SGD(",
    ]
    for word, message in zip(words, await actorrt.submit(mistakes), strict=True):
        assert word in message


def loses_its_watch():
    """The only rank of a quorum, whose watch on the controller breaks during a step."""
    import threading

    import torch

    from actorrt.elastic.quorum_protocol import Quorum
    from actorrt.train.exchange.quorum_peers import QuorumPeers
    from actorrt.train.replica.step_mean import StepMean

    breaks, asked = threading.Event(), []

    class Controller:
        def ask(self, kind, *_):
            asked.append(kind)
            if kind == "watch" and breaks.wait():
                raise ConnectionResetError

    model = torch.nn.Linear(1, 1)
    replica = train.Replica(model, torch.optim.SGD(model.parameters(), lr=0.1))
    peers = QuorumPeers(
        torch.device("cpu"), Quorum(1, [1], 0, [0], True, False, 0, 0, "", 0), 0, Controller()
    )
    replica._stepper._mean = StepMean(peers, replica._stepper._buffers, is_sharded=False)
    for _ in replica.parts(2):
        model(torch.ones(1)).backward()
        breaks.set()
        wait_for(lambda: "status" in asked)
    return replica.commit(), replica.step


async def test_a_rank_that_can_no_longer_watch_its_quorum_ends_it_and_commits_no_half_step(shared_cluster):
    assert await actorrt.submit(loses_its_watch) == (False, 0)


def drifts(config):
    import torch

    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if config["mistake"] == "scheduler":
        torch.optim.lr_scheduler.StepLR(optimizer, 1)
    second = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
    replica, group = train.Replica(model, optimizer), actorrt.context().replica_group
    while True:
        for _ in replica.parts(2 + group * (config["mistake"] == "number of parts")):
            model(torch.ones(1)).backward()
        replica.commit(before_step=second.step if config["mistake"] == "second optimizer" else None)
        optimizer.param_groups[0]["lr"] *= 0.9 + group * (config["mistake"] == "learning rate")
        model.bias.requires_grad_(not (group and config["mistake"] == "which parameters"))


async def test_replicas_that_would_drift_apart_end_the_run(shared_cluster):
    async def refused(mistake):
        with pytest.raises(train.TrainError, match=mistake) as caught:
            await train.run(drifts, {"mistake": mistake}, num_workers=1, replica_groups=2, max_failures=-1)
        assert "would fail in the same way" in str(caught.value)

    mistakes = ["scheduler", "second optimizer", "number of parts", "learning rate", "which parameters"]
    await asyncio.gather(*map(refused, mistakes))


def unusual(config):
    """Two backward passes in a part, a layer that thaws, a step that is begun twice, and a slow rank."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(400, 400) for _ in range(3))).double()
    model[0].requires_grad_(False)
    # This is outside the model and has its own optimizer. Only the first rank's value counts.
    scale = torch.nn.Parameter(torch.tensor(1.0 + actorrt.context().rank, dtype=torch.float64))
    second = torch.optim.SGD([scale], lr=0.1)
    replica = train.Replica(model, torch.optim.SGD(model.parameters(), lr=0.1), state={"second": second})
    shares, steps = [], config.get("steps")
    while replica.step != steps:
        model[0].requires_grad_(replica.step >= 3)
        for _ in range(2 if replica.step == 6 else 1):
            shares.append(0)
            for _ in replica.parts(4):
                for _ in range(2 if replica.step >= 4 else 1):
                    (scale * model(torch.randn(400, dtype=torch.float64))).square().mean().backward()
                shares[-1] += 1
                time.sleep(0.05 * (actorrt.context().rank == 1))
        assert replica.commit(before_step=second.step)
        steps = steps or (replica.step if shares[-1] != 2 else None)
    end = [parameter.sum().item() for parameter in (scale, *model.parameters())]
    return {"shares": [shares[0], shares[-1]], "steps": steps, "end": end}


async def test_a_slow_rank_gets_fewer_parts_and_unusual_steps_are_right(shared_cluster):
    metrics = (await train.run(unusual, num_workers=2, backend="torch")).metrics
    expected = await actorrt.submit(unusual, {"steps": metrics["steps"]})
    assert metrics["shares"] == [2, 3] and metrics["end"] == pytest.approx(expected["end"], abs=1e-11)


def diloco_by_hand(shares, steps):
    import torch

    start = torch.nn.Parameter(torch.zeros(1, dtype=torch.float64))
    outer = torch.optim.SGD([start], lr=0.7, momentum=0.9, nesterov=True)
    for first in range(0, steps, 2):
        mean, groups = 0.0, shares[first]
        for parts in groups:
            weight = start.item()
            for step in (first, first + 1):
                weight -= 0.1 * sum(weight - step - part for part in parts) / len(parts)
            mean += weight * len(parts) / sum(map(len, groups))
        start.grad = start.detach() - mean
        outer.step()
    return start.item()


def diloco(config):
    import torch

    context, model = actorrt.context(), torch.nn.Linear(1, 1, bias=False).double()
    torch.nn.init.zeros_(model.weight)
    if context.generation:
        wait_for((config["folder"] / "alone").exists)
    replica = train.Replica(model, torch.optim.SGD(model.parameters(), lr=0.1), sync_every=2)
    while replica.step < 8:
        if (context.replica_group, context.generation, replica.step) == (1, 0, 3):
            die()
        for part in replica.parts(5):
            ((model.weight - replica.step - part).square() / 2).backward()
        if replica.step == 4:
            (config["folder"] / "alone").touch()
            wait_for(lambda: replica._stepper._client._peers.has_newcomer)
        assert replica.commit()
    (config["folder"] / f"{context.replica_group}-{context.rank}").write_text(repr(model.weight.item()))


async def test_diloco_takes_outer_steps_with_the_groups_that_live(shared_cluster, tmp_path):
    both = [range(3), range(3, 5)]
    expected = actorrt.submit(diloco_by_hand, {0: both, 2: both[:1], 4: [range(5)], 6: both}, 8)
    options = {"num_workers": 2, "replica_groups": 2, "backend": "torch", "max_failures": 2}
    await train.run(diloco, {"folder": tmp_path}, **options)
    assert [float(path.read_text()) for path in tmp_path.glob("?-?")] == pytest.approx([await expected] * 4)


def rate_after_a_resume(config):
    model, optimizer, schedule = build(config)
    replica = train.Replica(model, optimizer, state={"schedule": schedule})
    for _ in replica.parts(1):
        pass
    replica.commit()
    schedule.step()
    actorrt.report({"lr": schedule.get_last_lr()[0]}, state={"replica": replica.state_dict(), "more": 1})


async def test_it_works_in_trials_and_takes_a_changed_learning_rate(shared_cluster):
    trial = train.distributed(fit, num_workers=2, backend="torch")
    results, expected = await asyncio.gather(tune.run(trial, {"steps": 5}), alone({"steps": 5}))
    assert results[0].last_result["end"] == expected
    for rate in (0.1, 0.2):
        result = await train.run(rate_after_a_resume, {"lr": rate}, num_workers=1, name="rate")
    assert [row["lr"] for row in result.history] == pytest.approx([0.099384, 0.195106], abs=1e-6)
