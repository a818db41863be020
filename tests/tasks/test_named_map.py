"""A map with a name is a run."""

import json
import os
import signal
import threading
from collections import Counter

import numpy as np
import pytest

import actorrt
from actorrt.tasks.map_run import result_files
from tests.support import command, descendants, listed_runs, run_script, start_script, wait_until


@pytest.fixture(scope="module")
def offer():
    return {"num_cpus": 2}


def test_the_same_call_computes_only_what_is_missing_failed_or_changed(
    shared_cluster, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(result_files, "FILE_RESULTS_MAX", 7)
    log, mended = tmp_path / "log", tmp_path / "mended"

    def work(number):
        with log.open("a") as file:
            file.write(f"{number}\n")
        if number % 10 == 3 and not mended.exists():
            raise KeyError(number)
        return [number]

    def call(items, **options):
        """The results, and the items that were computed."""
        log.write_text("")
        results = list(actorrt.map(work, items, name="m", **options))
        return results, sorted(map(int, log.read_text().split()))

    async def read():
        return [it async for it in actorrt.map(work, range(50), name="m", ordered=False, resume="must")]

    results, computed = call(range(30), return_exceptions=True)
    assert computed == list(range(30)) and type(results[13]) is KeyError
    shown = json.loads(command("show", "m", "--json").stdout)
    assert (shown["kind"], shown["state"], shown["items"]["failed"]) == ("map", "finished", 3)
    assert [sorted(it["where"]) for it in shown["errors"]] == [["item 13", "item 23", "item 3"]]
    assert "27 of 30 done, 3 failed" in command("runs").stdout
    assert "raise KeyError(number)" in command("show", "m").stdout
    assert "<html" in command("show", "m", "--html").stdout

    mended.touch()
    assert call(range(32)) == ([[it] for it in range(32)], [3, 13, 23, 30, 31])
    assert call(range(5)) == ([[it] for it in range(5)], []) and not caplog.text
    assert call([0, 2, 1, 3, 99]) == ([[0], [2], [1], [3], [99]], [1, 2, 99])
    assert "item 1 is not the one" in caplog.text
    assert call(range(32))[1] == []
    assert sorted(actorrt.block(read())) == [[it] for it in range(50)]
    assert listed_runs()["m"]["items"].items() >= {"done": 50, "reused": 32, "failed": 0}.items()

    folder = listed_runs()["m"]["path"]
    command("clean", "m", "--yes")
    assert not os.path.exists(folder)


def test_a_changed_function_is_refused_unless_that_is_asked_for(shared_cluster):
    def call(factor, count=2, **options):
        return list(actorrt.map(lambda x: x * factor, range(1, count + 1), name="m", **options))

    with pytest.raises(actorrt.ActorrtError, match="there is no map"):
        call(2, resume="must")
    with pytest.raises(TypeError):
        call(None)
    assert call(2) == [2, 4]  # With no results yet, there is nothing that a change could make wrong.
    with pytest.raises(actorrt.ActorrtError, match="the function has changed"):
        call(3)
    with pytest.raises(actorrt.ActorrtError, match="already holds a map"):
        call(2, resume="never")
    assert listed_runs()["m"]["state"] == "finished"
    assert call(3, 3, resume="changed") == [2, 4, 9]
    assert call(5, resume="restart") == [5, 10]
    assert len(listed_runs()) == 2
    with pytest.raises(ValueError, match="only if it has a `name`"):
        actorrt.map(abs, [1], storage="here")
    with pytest.raises(TypeError, match="sorted"):
        actorrt.map(len, {"a", "b"}, name="set")


def test_what_ends_with_the_cluster_is_not_kept(shared_cluster):
    def make(what):
        return {"in": actorrt.block(actorrt.put(1) if what == "value" else actorrt.spawn(Counter))}

    for error in actorrt.map(make, ["value", "actor"], name="m", return_exceptions=True):
        assert type(error) is TypeError and "ends with the cluster" in str(error)
    assert listed_runs()["m"]["reason"] == "Every item failed."
    with pytest.raises(TypeError, match="is a call"):
        list(actorrt.map(abs, [actorrt.submit(abs, 1)], name="calls"))


def test_an_item_that_kills_its_worker_is_retried_unless_the_user_has_chosen(shared_cluster, tmp_path):
    def die(name):
        (tmp_path / f"{name}-{os.getpid()}").touch()
        os._exit(1)

    for name, options, runs in (("default", {}, 4), ("once", {"max_retries": 0}, 1)):
        with pytest.raises(actorrt.ActorDied):
            list(actorrt.options(**options).map(die, [name], name=name))
        assert len(list(tmp_path.glob(f"{name}-*"))) == runs


def test_large_results_are_kept_and_damage_is_named(shared_cluster, tmp_path):
    def call():
        results = actorrt.map(
            lambda n: (np.full(n, n), os.urandom(8)), [1, 1 << 20, 2], name="m", storage=tmp_path
        )
        return [(array.sum(), array.flags.writeable, nonce) for array, nonce in results]

    first = call()
    assert call() == first and [it[:2] for it in first] == [(1, True), (1 << 40, True), (4, True)]
    largest = max(tmp_path.glob("m/results/*/*"), key=os.path.getsize)
    os.truncate(largest, 1000)
    with pytest.raises(actorrt.ActorrtError, match=f"{largest} has lost"):
        call()


def test_every_way_to_leave_the_loop_is_recorded(cluster):
    def state():
        return listed_runs()["m"]["state"]

    for _ in actorrt.map(abs, range(10**9), name="m"):
        assert state() == "running"
        break
    assert state() == "interrupted"
    assert len(list(zip(range(50), actorrt.map(abs, iter(range(50)), name="m"), strict=False))) == 50
    assert state() == "finished"

    kept = actorrt.map(abs, range(10**9), name="m")
    next(kept)
    later = actorrt.map(abs, range(10**9), name="m")
    with pytest.raises(actorrt.ActorrtError, match="A later call"):
        next(kept)
    next(later)
    assert "cancelled" in command("cancel", "m").stdout  # While the program is busy elsewhere.
    with pytest.raises(actorrt.ActorrtError, match="was cancelled"):
        next(later)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert "actorrt-map" not in [thread.name for thread in threading.enumerate()]

    late = actorrt.map(abs, range(-1, -(10**9), -1), name="late", return_exceptions=True)
    actorrt.block(actorrt.shutdown())
    with pytest.raises(actorrt.ActorrtError, match="shut down"):
        next(late)
    assert listed_runs()["late"]["state"] == "interrupted"


ITEMS = """
    import dataclasses, os, pathlib, sys, time
    import numpy as np
    import actorrt

    @dataclasses.dataclass
    class Job:
        tags: set

        def run(self):
            return FACTOR

    def main():
        began = time.time()
        def work(item):
            return Job({os.urandom(4), began > 0})

        buffer, words = np.zeros(3), {"a", "b", "c", "d", "e"}
        def items():
            yield from [words, dict.fromkeys(words), pathlib.Path("x"), Job(words), 1 << 80, (1, [2.0], None)]
            for buffer[0] in (1, 1 + is_changed):
                yield buffer
            yield [1] if is_changed else (1,)
            yield {"n": True if is_changed else 1}
            yield np.zeros(2, "i4" if is_changed else "f4")

        for result in actorrt.map(work, items(), name="m"):
            assert type(result) is Job
            print(result.tags - {True})

    is_changed, FACTOR = "changed" in sys.argv, 1
    np.random.seed(int(sys.argv[1]))
    main()
"""


def test_items_are_compared_by_their_content_in_any_process(tmp_path):
    def results(hash_seed, *words):
        return run_script(tmp_path, ITEMS, "0", *words, env={"PYTHONHASHSEED": hash_seed}).stdout.splitlines()

    is_same = [old == new for old, new in zip(results("1"), results("2", "changed"), strict=True)]
    assert is_same == [True] * 7 + [False] * 4
    assert "numpy's seeded generator has changed" in run_script(tmp_path, ITEMS, "1", check=False).stderr


def test_the_code_of_an_item_counts_too(shared_cluster):
    def call(factor):
        class Job:
            def run(self):
                return factor

        return list(actorrt.map(lambda job: job.run(), [Job()], name="m"))

    assert (call(1), call(2)) == ([1], [2])


KILLED = """
    import os, signal, sys, time, actorrt

    def work(number):
        with open("computed", "a") as file:
            file.write(f"{number}\\n")
        if number == 5 and not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        while number >= 200 and not os.path.exists(f"past-{number // 200 * 200}"):
            time.sleep(0.002)
        return number * number

    with actorrt.init(num_cpus=2):
        for result in actorrt.map(work, range(800), name="m"):
            print(result, flush=True)
"""


def test_after_a_kill_of_anything_no_committed_item_is_repeated(tmp_path):
    def read(caller, count):
        return [int(caller.stdout.readline()) for _ in range(count)]

    squares, computed = [it * it for it in range(800)], tmp_path / "computed"
    with start_script(tmp_path, KILLED) as caller:
        assert read(caller, 200) == squares[:200]
        os.kill(*descendants(caller.pid, name="actorrt-head"), signal.SIGKILL)
        (tmp_path / "past-200").touch()
        assert read(caller, 200) == squares[200:400]
        others = descendants(caller.pid)
        caller.kill()
    wait_until(lambda: not set(others) & set(descendants()))
    assert listed_runs()["m"]["state"] == "interrupted"

    computed.write_text("")
    (tmp_path / "past-400").touch()
    with start_script(tmp_path, KILLED) as caller:
        assert read(caller, 600) == squares[:600]
        caller.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in caller.communicate(timeout=30)[1]
    assert min(map(int, computed.read_text().split())) == 400
    assert listed_runs()["m"]["state"] == "interrupted"

    computed.write_text("")
    (tmp_path / "past-600").touch()
    assert list(map(int, run_script(tmp_path, KILLED).stdout.split())) == squares
    assert sorted(map(int, computed.read_text().split())) == list(range(600, 800))
