"""A reported folder is taken only once whatever writes it in the background has finished."""

import multiprocessing
import queue
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from actorrt import ActorrtError
from actorrt._util import linux
from actorrt.gang.control.folder_claims import FolderClaims
from actorrt.gang.rank import writers
from actorrt.gang.rank.staging import Staging
from actorrt.gang.rank.temporary_folders import note_from_now


@pytest.fixture
def staging(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "mkdtemp", tempfile.mkdtemp)  # So that it is put back.
    return Staging(str(tmp_path / "gang"), 0, lambda *_: True, time.time_ns(), note_from_now())


def take(staging, folder):
    return Path(staging._folder, staging.take(str(folder)))


def save_slowly(path):
    time.sleep(0.1)
    Path(path).write_text("weights")


def serve(jobs):
    while path := jobs.get():
        save_slowly(path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("is_staged", [True, False])
@pytest.mark.parametrize("how", ["thread", "closure", "pool", "queue", "command", "process"])
def test_a_writer_that_has_not_begun_is_awaited(staging, tmp_path, how, is_staged):
    jobs, pool = queue.Queue(), ThreadPoolExecutor(1)
    (server := threading.Thread(target=serve, args=[jobs], daemon=True)).start()
    pool.submit(time.sleep, 0.05 * (how == "pool"))
    folder = Path(staging.stage() if is_staged else tempfile.mkdtemp(dir=tmp_path))
    (folder / "config").touch()
    file, writer = folder / "model", None
    if how == "pool":
        pool.submit(save_slowly, path=file)
    elif how == "queue":
        jobs.put(str(file))
    elif how == "command":
        writer = subprocess.Popen(["sh", "-c", 'sleep 0.1; printf weights > "$0"', file])
    elif how == "process":
        writer = multiprocessing.get_context("fork").Process(target=save_slowly, args=[file])
        writer.start()
    else:
        target, args = (save_slowly, [file]) if how == "thread" else (lambda: save_slowly(file), [])
        (writer := threading.Thread(target=target, args=args)).start()
    try:
        started_s = time.monotonic()
        assert (take(staging, folder) / "model").read_text() == "weights"
        assert time.monotonic() - started_s < writers.QUIET_S, "an idle thread held it up"
    finally:
        jobs.put(None)
        server.join()
        pool.shutdown()
        if writer:
            writer.wait() if how == "command" else writer.join()


def test_a_command_is_known_as_soon_as_it_is_started():
    """The kernel shows no arguments for about one new process in a hundred."""
    for _ in range(300):
        with subprocess.Popen(["cat", "-"], stdin=subprocess.PIPE) as process:
            assert linux.command_of(process.pid)[:2] == ["cat", "-"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("how", ["thread", "pool"])
def test_a_writer_that_fails_fails_the_report(staging, how):
    file = Path(staging.stage(), "absent", "model")
    with ThreadPoolExecutor() as pool, pytest.raises(ActorrtError, match="is not whole") as caught:
        pool.submit(save_slowly, file) if how == "pool" else threading.Timer(0, save_slowly, [file]).start()
        take(staging, file.parents[1])
    assert isinstance(caught.value.__cause__, FileNotFoundError)


def test_a_writer_may_report_from_its_own_thread(staging):
    def save(folder):
        Path(folder, "model").touch()
        return take(staging, folder)

    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(save, staging.stage()).result() / "model").exists()


def test_a_file_that_stays_open_is_refused(staging, monkeypatch):
    monkeypatch.setattr(writers, "QUIET_S", 0.05)
    with open(Path(folder := staging.stage(), "model"), "w") as file:
        file.write("still in the buffer")
        with pytest.raises(ActorrtError, match="model is open for writing"):
            take(staging, folder)
    with open(file.name):
        assert (take(staging, folder) / "model").read_text() == "still in the buffer"


def test_a_thread_that_only_remembers_the_path_delays_one_report(staging, monkeypatch):
    jobs, done = queue.SimpleQueue(), queue.SimpleQueue()

    def remember():
        while path := jobs.get():
            done.put(path)

    (thread := threading.Thread(target=remember)).start()
    try:
        for quiet_s in (0.05, 600):
            monkeypatch.setattr(writers, "QUIET_S", quiet_s)
            jobs.put(staging.stage())
            assert take(staging, done.get()).is_dir()
    finally:
        jobs.put(None)
        thread.join()


def test_a_write_after_the_report_is_an_error_and_changes_no_checkpoint(staging):
    shard = take(staging, folder := staging.stage())
    Path(folder, "model").touch()
    with pytest.raises(ActorrtError, match="lacks model"):
        take(staging, staging.stage())
    staging.close()
    assert list(shard.parent.iterdir()) == [shard] and list(shard.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "is_own"),
    [("/ckpt", False), ("/lr0.1", False), ("/lr0.1-s1", True), ("/lr0.1-s10", False), ("/out/00000", True)],
)
def test_a_folder_is_a_trials_own_if_its_name_tells_it_from_all_others(name, is_own):
    claims = FolderClaims()
    for key, (lr, seed) in enumerate([(0.1, "s1"), (0.1, "s2"), (0.5, "s1")]):
        claims.on_start(key, {"lr": lr, "seed": seed}, {"trial_id": f"0000{key}"}, is_alone=not key)
    assert claims.claim(0, name, name, False) is is_own
    assert not claims.claim(1, name, name, False)
