import asyncio
import os
import threading
import time

import numpy as np
import pytest
from joblib import Parallel, delayed, effective_n_jobs, parallel_config

import actorrt
import actorrt.integrations.joblib as backend
from tests.support import is_gone, wait_until


@pytest.fixture(scope="module")
def offer():
    return {"num_cpus": 3}


@pytest.fixture(autouse=True)
def our_backend(shared_cluster):
    with parallel_config(backend="actorrt"):
        yield


def pid_after(delay_s):
    time.sleep(delay_s)
    return os.getpid()


def test_n_jobs_counts_the_clusters_cpus_and_limits_the_workers():
    assert [effective_n_jobs(count) for count in (-1, -2, -9, 5, None)] == [3, 2, 1, 5, 1]
    pids = set(Parallel(2, pre_dispatch="all")(delayed(pid_after)(0.02) for _ in range(20)))
    assert len(pids) <= 2 and os.getpid() not in pids
    with pytest.raises(TypeError, match="num_cpu"):
        parallel_config(backend="actorrt", num_cpu=1)


def test_quick_calls_are_batched_and_generators_may_overlap():
    first, second = Parallel(-1, return_as="generator"), Parallel(2, return_as="generator")
    pairs = zip(
        first(delayed(abs)(-n) for n in range(5000)),
        second(delayed(str)(n) for n in range(5000)),
        strict=True,
    )
    assert list(pairs) == [(n, str(n)) for n in range(5000)]
    assert first.n_dispatched_batches < 2500


def test_every_batch_has_the_callers_thread_local_settings():
    with np.errstate(divide="raise"):
        found = Parallel(2, batch_size=1)(delayed(np.geterr)() for _ in range(30))
    assert {it["divide"] for it in found} == {"raise"}


def test_an_error_or_a_timeout_stops_the_rest(tmp_path):
    def work(number):
        if number == 0:
            (tmp_path / "new").write_text(str(os.getpid()))
            (tmp_path / "new").rename(tmp_path / "pid")
            time.sleep(3600)
        while not (tmp_path / "pid").exists():
            time.sleep(0.002)
        raise KeyError(number)

    with Parallel(2) as parallel:
        with pytest.raises(KeyError):
            parallel(delayed(work)(number) for number in range(100))
        wait_until(lambda: is_gone(int((tmp_path / "pid").read_text())))
        with pytest.raises(actorrt.ActorDied):
            parallel([delayed(os._exit)(1)])
        with pytest.raises(TypeError, match="Cannot pickle"):
            parallel(delayed(id)(threading.Lock() if number == 20 else 0) for number in range(30))
        assert parallel(delayed(abs)(-number) for number in range(9)) == list(range(9))
    with pytest.raises(Exception, match=r"^$") as raised:
        Parallel(2, timeout=0.05)([delayed(time.sleep)(3600)])
    assert raised.typename == "TimeoutError"


def test_it_nests_and_works_under_a_running_loop():
    def inner(prefer):
        pids = Parallel(2, prefer=prefer)(delayed(os.getpid)() for _ in range(4))
        return os.getpid() in pids

    async def outer():
        return Parallel(-1)(delayed(inner)(prefer) for prefer in [None, None, None, "threads"])

    assert asyncio.run(outer()) == [False, False, False, True]


def test_any_worker_of_the_program_knows_the_backend():
    def fan_out():
        return Parallel(2, backend="actorrt")(delayed(abs)(-number) for number in range(3))

    assert actorrt.block(actorrt.submit(fan_out)) == [0, 1, 2]


def test_a_large_argument_is_shared_once_for_each_call(monkeypatch):
    def spoil(table, row):
        total = table[row].sum()
        table[:] = -1
        return total

    put_now, shapes = backend.put_now, []
    monkeypatch.setattr(backend, "put_now", lambda value: shapes.append(value.shape) or put_now(value))
    table = np.ones((20, 1 << 14))
    with Parallel(2, batch_size=1) as parallel:
        for factor in (1, 2):
            table *= factor
            assert parallel(delayed(spoil)(table, row) for row in range(20)) == [factor << 14] * 20
    assert shapes == [table.shape] * 2


def test_scikit_learn_gives_the_same_results():
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import GridSearchCV

    x, y = make_classification(120, random_state=0)

    def search(n_jobs):
        forest = RandomForestClassifier(4, random_state=0, n_jobs=n_jobs)
        found = GridSearchCV(forest, {"max_depth": [1, 4]}, cv=2, n_jobs=n_jobs).fit(x, y)
        return found.cv_results_["mean_test_score"].tolist(), found.predict(x).tolist()

    assert search(-1) == search(1)
