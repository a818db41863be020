"""Runs in a real S3 server, SeaweedFS, on the loopback of a namespace that has no other interface."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import actorrt
from actorrt import train, tune
from actorrt.storage import remote_files
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.storage.checkpoint.remote_checkpoints import upload_shard
from actorrt.storage.journal import Journal, JournalBusy, read_journal
from tests.docs.pages import ROOT, run_page
from tests.support import cli, command, descendants, is_gone, run_script, start_script, until, wait_until
from tests.train.helpers import die, restores_own_files

pytestmark = pytest.mark.network

WEED = Path(__file__).parents[2] / ".venv-s3" / "bin" / "weed"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
KIND = {"kind": "test", "version": 1}


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run `make test-network`."
    assert WEED.exists(), "SeaweedFS is missing. `make test-network` installs it."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    folder = tmp_path_factory.mktemp("s3")
    with pytest.MonkeyPatch.context() as patch, open(folder / "log", "wb") as log:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "FSSPEC_")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        options = ["-ip=127.0.0.1", "-s3", "-volume.max=100", "-master.volumeSizeLimitMB=64"]
        server = subprocess.Popen([WEED, "server", f"-dir={folder}", *options], cwd=folder, stderr=log)
        try:
            wait_until(lambda: _listens(8333))
            wait_until(lambda: _make_bucket("runs"))
            yield "s3://runs"
        finally:
            sockets = [c.laddr for c in psutil.Process(server.pid).net_connections("unix") if c.laddr]
            server.kill()  # Asked politely, it takes half a minute.
            server.wait()
            for path in sockets:
                Path(path).unlink(missing_ok=True)


def _make_bucket(name):
    """Whether the server now lists it.

    The server listens before it is ready. A request may then fail though it has made the bucket, and s3fs
    repeats it.
    """
    import s3fs

    files = s3fs.S3FileSystem()
    files.makedirs(name, exist_ok=True)
    return name in files.ls("", refresh=True)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def storage(bucket):
    return f"{bucket}/{uuid.uuid4().hex}"


def pretend_holder_is_elsewhere(journal_url, *, expires_in_s):
    epochs = [name for name in remote_files.names_in(journal_url) if name.startswith("epoch-")]
    url = f"{journal_url}/{max(epochs)}"
    holder = {
        **json.loads(remote_files.read(url)),
        "scope": "elsewhere",
        "expires": time.time() + expires_in_s,
    }
    remote_files.write(url, json.dumps(holder).encode())


def shard(tmp_path, folder, files, generation=0):
    staged = Path(checkpoint_store.stage(str(tmp_path), generation))
    for name, text in files.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).mkdir() if text is None else (staged / name).write_text(text)
    upload_shard(str(staged), folder)
    return staged.name


def test_a_journal_keeps_what_was_synced_and_has_one_holder(storage):
    url = f"{storage}/journal"

    def try_to_open(_):
        try:
            return Journal.open(url, **KIND)[0]
        except JournalBusy:
            return None

    with ThreadPoolExecutor(6) as pool:
        [journal] = filter(None, pool.map(try_to_open, range(6)))
    journal.append([1, 2])
    journal.append([3])
    assert journal.records_at_risk == 3 and read_journal(url, **KIND) == []
    journal.sync()
    journal.append([4])
    assert journal.records_at_risk == 1 and read_journal(url, **KIND) == [1, 2, 3]
    journal.close()
    journal, records = Journal.open(url, **KIND)
    journal.close()
    assert records == [1, 2, 3]


def test_a_holder_whose_lease_ran_out_can_neither_record_nor_commit(storage, tmp_path):
    url, folder = f"{storage}/journal", f"{storage}/trials/00000"
    old, _ = Journal.open(url, **KIND)
    pretend_holder_is_elsewhere(url, expires_in_s=60)
    with pytest.raises(JournalBusy):
        Journal.open(url, **KIND)
    pretend_holder_is_elsewhere(url, expires_in_s=-1)
    new, _ = Journal.open(url, **KIND)
    new.append(["new"])
    new.sync()
    new.close()

    with pytest.MonkeyPatch.context() as patch:  # It looked for a later epoch just before there was one.
        patch.setattr(old._lease, "is_lost", lambda: False)
        old.append(["old"])
        with pytest.raises(OSError, match="taken the run over"):
            old.sync()
    with pytest.raises(OSError, match="taken the run over"):
        checkpoint_store.commit(folder, "checkpoint_000001-0", [shard(tmp_path, folder, {"a": "1"})])
    old.close()
    assert read_journal(url, **KIND) == ["new"]
    assert not [name for name in remote_files.names_in(folder) if name.startswith("checkpoint")]


def test_shards_merge_and_are_fetched_by_the_file(storage, tmp_path):
    first = {"model[0]*.pt": "zero", "same": "x", "differs": "a", "empty": None, "é d/one": "1"}
    second = {"same": "x", "differs": "b", "é d/two": "2", "nothing": ""}
    shards = [shard(tmp_path, storage, files) for files in (first, second)]
    checkpoint_store.commit(storage, "checkpoint_000001-0", shards)
    manifest = json.loads(remote_files.read(f"{storage}/checkpoint_000001-0.json"))
    assert manifest["rank_specific"]["files"] == ["differs"]

    saved = actorrt.Checkpoint(f"{storage}/checkpoint_000001-0")
    assert saved.uri == str(saved) == f"{storage}/checkpoint_000001-0"
    file = saved / "model[0]*.pt"
    assert file.read_text() == "zero" and os.listdir(file.parent) == [file.name]
    assert sorted(os.listdir(saved / "é d")) == ["one", "two"] and not (saved / "absent").exists()
    assert sorted(os.listdir(saved)) == [
        ".ranks",
        "differs",
        "empty",
        "model[0]*.pt",
        "nothing",
        "same",
        "é d",
    ]
    assert (saved.local() / "differs").read_text() == "a"

    shard(tmp_path, storage, {"abandoned": ""})
    later = shard(tmp_path, storage, {"in use": ""}, generation=1)
    remote_files.write(f"{storage}/checkpoint_000002-0/half", b"")
    checkpoint_store.delete_leftovers(storage, 0, {"checkpoint_000001-0"})
    tops = {path.partition("/")[0].removesuffix(".json") for path in remote_files.files_under(storage)}
    assert tops == {"checkpoint_000001-0", later}
    checkpoint_store.delete(storage, ["checkpoint_000001-0", later])
    assert remote_files.files_under(storage) == []
    with pytest.raises(FileNotFoundError, match="no such checkpoint"):
        saved.local()


async def test_ranks_get_their_own_files_back_from_a_background_writer(cluster, storage):
    result = await train.run(restores_own_files, num_workers=2, max_failures=1, storage=storage)
    assert result.restarts == 1 and (result.checkpoint / "state").read_text() == "0 again"


async def test_states_are_stored_beside_files_and_come_back_to_their_ranks(cluster, storage):
    def fit(config):
        rank, saved = actorrt.context().rank, actorrt.get_checkpoint()
        if saved is None:
            (folder := actorrt.new_checkpoint()).joinpath("notes").write_text("hello")
            actorrt.report({}, checkpoint=None if rank else folder, state={"rank": rank}, wait=True)
            raise RuntimeError("once")
        assert saved.load() == {"rank": rank} and (saved / "notes").read_text() == "hello"
        for step in range(5):
            actorrt.report({}, state={"step": step, "data": bytes(5 << 20)})

    result = await train.run(fit, num_workers=2, max_failures=1, storage=storage)
    assert result.restarts == 1 and result.checkpoint.load()["step"] == 4
    assert remote_files.files_under(str(result.checkpoint)) == ["state.pkl"]
    assert not [name for name in remote_files.files_under(f"{result.path}/groups/0") if ".staged" in name]


def test_a_damaged_manifest_downloads_nothing(storage):
    remote_files.write(
        f"{storage}/c.json", json.dumps({"format_version": 1, "files": {"../out": 1}}).encode()
    )
    with pytest.raises(OSError, match="damaged"):
        actorrt.Checkpoint(f"{storage}/c").local()


def fails_once(config):
    saved, notes = actorrt.get_checkpoint(), Path(actorrt.context().trial_dir, "notes")
    with open(notes, "a") as file:
        file.write("resumed\n" if saved else "began\n")
    for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 0, 4):
        if epoch == 2 and not saved:
            raise ValueError("once")
        print("epoch", epoch)
        folder = actorrt.new_checkpoint()
        (folder / "epoch").write_text(str(epoch))
        actorrt.report({"loss": config["x"] + abs(epoch - 1)}, checkpoint=folder)


async def test_a_sweep_lives_in_a_bucket_and_can_be_copied_out_of_it(storage, tmp_path):
    options = {"metric": "loss", "mode": "min", "name": "run", "max_failures": 1}
    options |= {"checkpoints": actorrt.CheckpointConfig(1)}
    results = await tune.run(fails_once, {"x": tune.grid_search([0, 1])}, storage=storage, **options)
    assert results.path == f"{storage}/run" and results.best.path == f"{storage}/run/trials/00000"
    best = tune.load(results.path).best
    assert [result["loss"] for result in best.history] == [1, 0, 1, 2]
    assert [(saved / "epoch").read_text() for saved in (best.best_checkpoint, best.checkpoint)] == ["1", "3"]
    assert json.loads(remote_files.read(f"{best.path}/params.json")) == {"x": 0}
    assert remote_files.read(f"{best.path}/notes") == b"began\nresumed\n"
    assert remote_files.read(f"{best.path}/rank-0.log") == b"epoch 0\nepoch 1\nepoch 2\nepoch 3\n"
    assert cli("logs", results.path, "--trial", 0, "--tail", 2).stdout == "epoch 2\nepoch 3\n"
    files = remote_files.files_under(best.path)
    assert [path for path in files if "/" in path] == [
        "checkpoint_000002-0/epoch",
        "checkpoint_000004-1/epoch",
    ]
    assert {"result.json", "progress.csv"} <= set(files)
    assert os.listdir(Path(os.environ["ACTORRT_HOME"], "staging")) == [] and not os.path.exists("s3:")
    lease = json.loads(remote_files.read(f"{results.path}/journal/epoch-00000001.json"))
    assert lease["expires"] == 0  # So another machine can take the run up at once.

    for path in remote_files.files_under(storage):
        remote_files.download(f"{storage}/{path}", str(tmp_path / path))
    copied = await tune.run(fails_once, {"x": tune.grid_search([0, 1])}, storage=tmp_path, **options)
    assert copied.best.history == best.history and (copied.best.checkpoint / "epoch").read_text() == "3"


def outruns_its_upload(config):
    import threading

    upload, may_upload = remote_files.upload, threading.Event()
    remote_files.upload = lambda *args: may_upload.wait() and upload(*args)
    for epoch in range(3):
        (folder := actorrt.new_checkpoint()).joinpath("epoch").write_text(str(epoch))
        actorrt.report({"epoch": epoch}, checkpoint=folder)
    may_upload.set()


def is_killed_once(config):
    notes = Path(actorrt.context().trial_dir, "notes")
    is_first = not notes.exists()
    with open(notes, "a") as file:
        file.write("began\n")
    if is_first:
        os.kill(os.getpid(), signal.SIGKILL)


async def test_the_files_of_a_killed_attempt_are_kept(storage):
    [trial] = await tune.run(is_killed_once, {}, storage=storage, max_failures=1)
    assert trial.error is None and remote_files.read(f"{trial.path}/notes") == b"began\n" * 2


async def test_a_restart_keeps_the_old_run_in_the_bucket(storage):
    for x, resume in ((1, "auto"), (2, "restart")):
        await tune.run(fails_once, {"x": x}, storage=storage, name="run", max_failures=1, resume=resume)
    runs = [tune.load(f"{storage}/{name}") for name in sorted(remote_files.names_in(storage))]
    assert [(trial.config["x"], (trial.checkpoint / "epoch").read_text()) for [trial] in runs] == [
        (2, "3"),
        (1, "3"),
    ]


async def test_training_goes_on_while_a_checkpoint_is_uploaded(storage):
    [trial] = await tune.run(outruns_its_upload, {}, storage=storage, trial_timeout=60)
    assert [result["epoch"] for result in trial.history] == [0, 1, 2]
    assert (trial.checkpoint / "epoch").read_text() == "2"


class Counter(tune.Trainable):
    count = 0

    def step(self):
        self.count += 1
        return {"count": self.count, "pid": os.getpid()}

    def save_checkpoint(self, folder):
        return self.count

    def load_checkpoint(self, checkpoint):
        self.count = checkpoint


class PausesOnce(tune.FIFOScheduler):
    def on_trial_result(self, controller, trial, result):
        return tune.Decision.PAUSE if result["count"] == 2 else tune.Decision.CONTINUE


async def test_a_trainable_is_paused_into_the_bucket(storage):
    [trial] = await tune.run(Counter, {}, scheduler=PausesOnce(), stop={"count": 4}, storage=storage)
    assert [result["count"] for result in trial.history] == [1, 2, 3, 4]
    assert len({result["pid"] for result in trial.history}) == 2


SWEEP = """
    import os, sys, time
    import actorrt
    from actorrt import tune

    def fit(config):
        saved = actorrt.get_checkpoint()
        for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 0, 4):
            while epoch == 2 and config["n"] and not os.path.exists("gate"):
                time.sleep(0.01)
            folder = actorrt.new_checkpoint()
            (folder / "epoch").write_text(str(epoch))
            actorrt.report({"epoch": epoch, "resumed": saved is not None}, checkpoint=folder, wait=True)

    space = {"n": tune.grid_search([0, 1])}
    actorrt.block(tune.run(fit, space, name="run", storage=sys.argv[1], max_concurrent=1))
"""


def is_at_the_gate(run):
    trials = tune.load(run) if remote_files.exists(f"{run}/run.json") else []
    return len(trials) == 2 and trials[1].checkpoint and trials[1].checkpoint.metrics["epoch"] == 1


def test_a_live_sweep_is_refused_and_a_killed_one_resumes_at_once(storage, tmp_path):
    with start_script(tmp_path, SWEEP, storage) as first:
        try:
            wait_until(lambda: is_at_the_gate(f"{storage}/run"), timeout=60)
            assert "still running" in run_script(tmp_path, SWEEP, storage, check=False).stderr
        finally:
            processes = [psutil.Process(pid) for pid in (first.pid, *descendants(first.pid))]
            for number in (signal.SIGSTOP, signal.SIGKILL):  # So that none can tidy up after another.
                for process in processes:
                    if not is_gone(process.pid):
                        os.kill(process.pid, number)
    wait_until(lambda: all(is_gone(process.pid) for process in processes))
    finished = tune.load(f"{storage}/run")[0].history
    (tmp_path / "gate").touch()
    run_script(tmp_path, SWEEP, storage)
    results = tune.load(f"{storage}/run")
    assert [trial.status for trial in results] == ["TERMINATED"] * 2 and results[0].history == finished
    assert [(r["epoch"], r["resumed"]) for r in results[1].history] == [(n, n >= 2) for n in range(4)]


def test_a_sweep_in_a_bucket_is_cancelled_and_removed(storage, tmp_path):
    run, heeding = f"{storage}/run", SWEEP.replace('os.path.exists("gate")', "actorrt.context().preempting")
    with start_script(tmp_path, heeding, storage) as caller:
        try:
            wait_until(lambda: is_at_the_gate(run), timeout=60)
            assert "live, so left alone" in command("clean", run, "-y").stdout
            assert command("cancel", run).stdout.startswith("run: cancelled.")
            assert "was cancelled" in caller.communicate(timeout=30)[1]
        finally:
            caller.kill()
    assert command("wait", run).exit_code == 3
    assert "Removed the surplus" in command("clean", "--storage", storage, "--checkpoints", "-y").stdout
    assert [(trial.checkpoint / "epoch").read_text() for trial in tune.load(run)] == ["3", "2"]
    assert sum(path.endswith("/epoch") for path in remote_files.files_under(run)) == 2
    remote_files.write(f"{run}/notes.txt", b"")
    command("clean", "--storage", storage, "--state", "cancelled", "-y")
    assert remote_files.files_under(storage) == ["run/notes.txt"]


def counts(config):
    for count in range(20):
        actorrt.report({"count": count})
        time.sleep(0.05)


@pytest.mark.usefixtures("cluster")
async def test_a_restarted_controller_and_its_caller_agree(storage):
    class KillsTheController:
        killed = False

        def on_trial_result(self, trial, result):
            if not self.killed:
                self.killed = True
                holder = json.loads(remote_files.read(f"{storage}/run/journal/epoch-00000001.json"))
                assert holder["pid"] in descendants()
                os.kill(holder["pid"], signal.SIGKILL)

    results = await tune.run(counts, {}, name="run", storage=storage, callbacks=[KillsTheController()])
    assert remote_files.exists(f"{storage}/run/journal/epoch-00000002.json")
    assert [result["count"] for result in results[0].history] == list(range(20))
    assert results[0].history == tune.load(results.path)[0].history


def saves_for_ever(config):
    while True:
        actorrt.report(0, checkpoint=actorrt.new_checkpoint(), wait=True)


async def test_a_controller_stops_once_its_run_is_taken_over(storage):
    run = f"{storage}/run"
    sweep = asyncio.create_task(tune.run(saves_for_ever, {}, name="run", storage=storage))
    await until(lambda: remote_files.exists(f"{run}/trials/00000/checkpoint_000001-0.json"))
    remote_files.write(f"{run}/journal/epoch-00000002.json", b"{}")
    with pytest.raises(tune.TuneError, match="taken the run over"):
        await sweep
    assert tune.load(run).errors == []


async def test_refused_credentials_are_explained(storage, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(tune.TuneError, match="Check its bucket, endpoint and credentials"):
        await tune.run(counts, {}, storage=storage)


def saves_a_sharded_tensor(config):
    import torch
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    context, saved = actorrt.context(), actorrt.get_checkpoint()
    mesh = init_device_mesh("cpu", (context.world_size,))
    state = {"w": distribute_tensor(torch.zeros(6) if saved else torch.arange(6.0), mesh, [Shard(0)])}
    if saved:
        dcp.load(state, checkpoint_id=saved)
    for step in range(saved.metrics["step"] + 1 if saved else 1, config["steps"] + 1):
        print("step", step, flush=True)
        state["w"] += 1
        dcp.save(state, checkpoint_id=(folder := actorrt.new_checkpoint()))
        metrics = {"loss": abs(step - 2), "w": state["w"].full_tensor()}
        actorrt.report(metrics, checkpoint=folder, step=step, wait=True)
        if step == 3 and context.generation == 0:
            torch.distributed.barrier()
            die() if context.rank == 1 else time.sleep(600)


@pytest.mark.usefixtures("cluster")
async def test_training_survives_a_killed_rank_and_resumes_at_another_size(storage):
    keep = actorrt.CheckpointConfig(1, "loss", "min")
    options = {"backend": "torch", "name": "run", "storage": storage, "checkpoints": keep}
    first = await train.run(saves_a_sharded_tensor, {"steps": 4}, num_workers=2, max_failures=1, **options)
    assert first.restarts == 1
    assert sorted(os.listdir(first.checkpoint)) == [".metadata", "__0_0.distcp", "__1_0.distcp"]
    with pytest.warns(UserWarning, match="other inputs"):
        await train.run(saves_a_sharded_tensor, {"steps": 5}, num_workers=3, **options)
    result, folder = train.load(f"{storage}/run"), f"{storage}/run/groups/0"
    assert [row["w"] for row in result.history] == [list(range(n, n + 6)) for n in range(1, 6)]
    tops = {path.partition("/")[0] for path in remote_files.files_under(folder) if "/" in path}
    assert tops == {"checkpoint_000002-0", "checkpoint_000005-2"}
    assert re.findall(r"step (\d)", remote_files.read(f"{folder}/rank-1.log").decode()) == list("12345")
    assert os.listdir(Path(os.environ["ACTORRT_HOME"], "staging")) == []


@pytest.mark.usefixtures("cluster")
async def test_a_rank_does_not_put_back_its_old_copy_of_anothers_file(storage):
    notes = f"{storage}/run/groups/0/notes"

    def fit(config):
        context = actorrt.context()
        actorrt.report({}, wait=True)  # Both have fetched what the last attempt left.
        if context.rank == 0:
            Path(context.trial_dir, "notes").write_text(config["text"])
        else:
            wait_until(
                lambda: remote_files.exists(notes) and remote_files.read(notes).decode() == config["text"]
            )
        if config["text"] == "old" and context.rank == 1:
            raise ValueError("once")

    with pytest.raises(train.TrainError, match="once"):
        await train.run(fit, {"text": "old"}, num_workers=2, name="run", storage=storage)
    with pytest.warns(UserWarning, match="other inputs"):
        await train.run(fit, {"text": "new"}, num_workers=2, name="run", storage=storage)
    assert remote_files.read(notes) == b"new"


def test_the_manuals_sweep(bucket, tmp_path):
    import s3fs

    s3fs.S3FileSystem().mkdir("bucket")
    assert run_page(ROOT / "docs" / "guides" / "storage.md", tmp_path, "s3").endswith("trained with 0.1\n")


MAPPED = """
    import os, sys, time, actorrt

    def work(number):
        while number >= 3000 and not os.path.exists("go"):
            time.sleep(0.01)
        return os.urandom(6 << 20 if number == 7 else 4)

    for result in actorrt.map(work, range(3010), name="m", storage=sys.argv[1]):
        print(result[:4].hex(), len(result), flush=True)
"""


def test_a_map_resumes_after_a_kill_and_can_be_cancelled(storage, tmp_path):
    with start_script(tmp_path, MAPPED, storage) as caller:
        given = [caller.stdout.readline() for _ in range(3000)]
        others = descendants(caller.pid)
        caller.kill()
    wait_until(lambda: all(map(is_gone, others)))
    with start_script(tmp_path, MAPPED, storage) as caller:
        assert [caller.stdout.readline() for _ in range(3000)] == given
        assert "cancelled" in command("cancel", f"{storage}/m").stdout
        assert "was cancelled" in caller.communicate(timeout=30)[1]
    (tmp_path / "go").touch()
    assert run_script(tmp_path, MAPPED, storage).stdout.splitlines(keepends=True)[:-10] == given
    assert "3,010 of 3,010 done, 3,000 reused" in command("runs", "--storage", storage).stdout
    command("clean", "m", "--storage", storage, "--yes")
    assert remote_files.files_under(storage) == []
