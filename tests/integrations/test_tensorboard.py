"""Event files, read back with TensorBoard's own readers."""

import math
import shutil
import threading

import psutil
import pytest

from actorrt import train, tune
from actorrt.integrations import TensorBoardCallback, tracker
from actorrt.runs.configs import pack_config
from actorrt.runs.records import RECORDS
from actorrt.tune.ledger import SweepLedger
from tests.integrations import tracked


def reader(folder):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()


def scalars(accumulator):
    from tensorboard.util.tensor_util import make_ndarray

    return {
        tag: [(event.step, make_ndarray(event.tensor_proto).item()) for event in accumulator.Tensors(tag)]
        for tag in accumulator.PluginTagToContent("scalars")
    }


def session(folder):
    """Its hyper-parameters, and how it ended."""
    from tensorboard.plugins.hparams import api_pb2, metadata

    found = reader(folder).PluginTagToContent("hparams")
    start = metadata.parse_session_start_info_plugin_data(found[metadata.SESSION_START_INFO_TAG])
    end = found.get(metadata.SESSION_END_INFO_TAG)
    status = end and api_pb2.Status.Name(metadata.parse_session_end_info_plugin_data(end).status)
    return {name: getattr(value, value.WhichOneof("kind")) for name, value in start.hparams.items()}, status


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*tfevents*")}


async def test_a_sweep_has_scalars_by_step_hyperparameters_and_endings(shared_cluster):
    arguments = {"name": "a", "callbacks": [TensorBoardCallback()]}
    folder = (await tune.run(tracked.varied, tracked.VARIED_SPACE, **arguments)).path / "tensorboard"
    found = scalars(reader(folder / "00000"))
    assert all(math.isnan(value) for _, value in found.pop("bad"))
    assert found == {
        "loss": [(100, 1), (200, 0.5)],
        "val/top/1": [(100, 1), (200, 2)],
        "ok": [(100, 1), (200, 1)],
        "far": [(100, math.inf), (200, math.inf)],
    }
    config = {"x": 1, "net/act": "relu", "net/sizes": "[1, 2]", "on": True, "cls": "dict"}
    assert session(folder / "00000") == (config, "STATUS_SUCCESS")
    assert session(folder / "00001") == ({**config, "x": 2}, "STATUS_FAILURE")

    before = files(folder)
    await tune.run(tracked.varied, tracked.VARIED_SPACE, **arguments)
    assert files(folder) == before


async def test_a_past_run_with_odd_names_is_written_afterwards(shared_cluster, tmp_path):
    result = await train.run(tracked.oddly_named, dict.fromkeys(tracked.ODD_NAMES, math.nan), num_workers=1)
    TensorBoardCallback(tmp_path).write(train.load(result.path))
    assert sorted(scalars(reader(tmp_path / result.id)).values()) == [[(1, n)] for n in range(7)]
    assert list(session(tmp_path / result.id)[0].values()) == ["nan"] * 7


@pytest.mark.parametrize("kind", ["sweep", "training"])
@pytest.mark.parametrize("cause", ["failure", "interrupt"])
async def test_a_rewind_leaves_each_step_once_even_for_a_reader_that_follows(
    shared_cluster, tmp_path, kind, cause
):
    folder = tmp_path / "a" / ("00000" if kind == "sweep" else "")
    run, more = (tune.run, {}) if kind == "sweep" else (train.run, {"num_workers": 1})
    following = []

    def start(*callbacks):
        callbacks = [TensorBoardCallback(tmp_path), *callbacks]
        config = {"fail": str(tmp_path / "fail")}
        return run(tracked.loses_work, config, name="a", max_failures=1, callbacks=callbacks, **more)

    def follow():
        if not following:
            following.append(reader(folder))
            assert scalars(following[0]) == {"loss": [(1, 1), (2, 2), (3, 3), (4, 4)]}

    if cause == "failure":
        await start(tracked.AtFour(follow), tracked.AtFour((tmp_path / "fail").touch))
    else:
        await tracked.interrupted_at_four(start)
        follow()
        assert session(folder)[1] is None
        await start()
    expected = {"loss": [(1, 1), (2, 12), (3, 13)]}
    assert scalars(reader(folder)) == scalars(following[0].Reload()) == expected
    assert sum(map(bool, files(folder).values())) == 1


async def test_a_trial_that_takes_over_another_has_its_curve_and_configuration(shared_cluster):
    results = await tracked.population(TensorBoardCallback())
    for trial in results:
        folder = results.path / "tensorboard" / trial.id
        values = [value for _, value in scalars(reader(folder))["score"]]
        assert values == pytest.approx([result["score"] for result in trial.history])
        assert session(folder)[0] == trial.config


async def test_a_write_that_fails_is_logged_and_made_up_for(shared_cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tracker, "RETRY_INTERVAL_S", 3600)
    (tmp_path / "a").mkdir()
    (obstacle := tmp_path / "a" / "00000").touch()

    class Mend:
        def on_step_end(self, trials):
            if caplog.records and obstacle.is_file():
                obstacle.unlink()

    await tune.run(lambda config: 7, {}, name="a", callbacks=[TensorBoardCallback(tmp_path), Mend()])
    assert "TensorBoardCallback could not write" in caplog.text
    assert scalars(reader(obstacle)) == {"value": [(1, 7)]}


async def test_a_new_run_of_the_same_name_leaves_the_old_events(shared_cluster, tmp_path):
    for _ in range(2):
        results = await tune.run(lambda config: 7, {}, name="a", callbacks=[TensorBoardCallback(tmp_path)])
        shutil.rmtree(results.path)
    assert len(files(tmp_path)) == 2


async def test_thousands_of_running_trials_hold_no_file_or_thread(tmp_path):
    ledger = SweepLedger(
        str(tmp_path), {"seed": 0, "metric": None, "mode": None, "parameters": [], "checkpoints": {}}
    )
    for number in range(2_000):
        ledger.apply(RECORDS.decode(["TrialAdded", number, pack_config({"x": number}), True, []]))
        ledger.apply(RECORDS.decode(["TrialStarted", number]))
        ledger.apply(
            RECORDS.decode(["Reported", number, {"loss": number, "training_iteration": 1, "timestamp": 1.0}])
        )
    callback = TensorBoardCallback()
    descriptors, threads = psutil.Process().num_fds(), threading.active_count()
    await callback.on_step_end(ledger.trials)
    assert psutil.Process().num_fds() <= descriptors and threading.active_count() <= threads + 2
    assert len(files(tmp_path)) == 2_000
    assert scalars(reader(tmp_path / "tensorboard" / "01999")) == {"loss": [(1, 1999)]}


def test_bad_arguments_name_the_fix():
    with pytest.raises(ValueError, match="a folder on this machine"):
        TensorBoardCallback("memory://logs")
    with pytest.raises(TypeError, match=r"what tune\.load or train\.load returns"):
        TensorBoardCallback().write("runs/a")
