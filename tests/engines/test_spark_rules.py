"""What the Spark support decides without Spark: GPUs, executor numbers, and who gets which row."""

import contextlib
import itertools
import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorrt import Unschedulable
from actorrt.engines import spark
from actorrt.engines.spark import shares
from actorrt.engines.spark.feed import Feed
from actorrt.engines.spark.gpu_assignment import POD_VARIABLE, ExecutorGpus, assign_gpus, find_gpus
from actorrt.engines.spark.roles import executors_of
from actorrt.resources import nvml

FOUR = ["0", "1", "2", "3"]
ASSIGNED = ExecutorGpus("h", ["5", "7"], True, FOUR)
IN_POD = ExecutorGpus("h", [], True, FOUR)
HAS_GPUS = ExecutorGpus("h", on_host=FOUR, busy=["0", "2"])
BARE = ExecutorGpus("h")


@pytest.mark.parametrize(
    ("found", "asked", "outcome"),
    [
        (ASSIGNED, None, ["5", "7"]),
        (ASSIGNED, 0, []),
        (ASSIGNED, 1, ["5"]),
        (ASSIGNED, 3, r"worker 0 needs 3 GPU.*assigned it only \['5', '7'\]"),
        (IN_POD, None, []),
        (IN_POD, 0, []),
        (IN_POD, 1, "assigned it none, and in Kubernetes"),
        (HAS_GPUS, None, ["1"]),
        (HAS_GPUS, 0, []),
        (HAS_GPUS, 2, ["1", "3"]),
        (HAS_GPUS, 3, r"has \['0', '1', '2', '3'\], of which \['0', '2'\] are busy"),
        (HAS_GPUS._replace(busy=FOUR), None, "are busy"),
        (BARE, None, []),
        (BARE, 0, []),
        (BARE, 1, "none was found on its host, h"),
    ],
)
def test_the_gpu_table(found, asked, outcome):
    if isinstance(outcome, list):
        assert assign_gpus({("worker", 0): found}, asked) == [outcome]
    else:
        with pytest.raises(Unschedulable, match=outcome):
            assign_gpus({("worker", 0): found}, asked)


@pytest.mark.parametrize(("found", "first"), [(ASSIGNED, "5"), (HAS_GPUS, "1")])
def test_ps_gets_gpus_only_if_a_count_is_asked(found, first):
    assert assign_gpus({("ps", 0): found}, None) == [[]]
    assert assign_gpus({("ps", 0): found}, 1) == [[first]]


def on_hosts(*hosts, gpus=FOUR):
    tasks = [("chief", 0), ("worker", 0), ("worker", 1), ("worker", 2)]
    return {task: ExecutorGpus(host, on_host=gpus) for task, host in zip(tasks, hosts, strict=False)}


def test_tasks_on_one_host_take_devices_by_their_position():
    assert assign_gpus(on_hosts("1.1.1.1", "1.1.1.1", "1.1.1.1", "2.2.2.2"), 1) == [
        ["0"],
        ["1"],
        ["2"],
        ["0"],
    ]
    assert assign_gpus(on_hosts("a", "b", "a"), 2) == [["0", "1"], ["0", "1"], ["2", "3"]]


def test_hosts_compare_exactly():
    assert assign_gpus(on_hosts("1.1.1.10", "1.1.1.1", "1.1.1.10", "1.1.1.1"), None) == [
        ["0"],
        ["0"],
        ["1"],
        ["1"],
    ]


def test_a_device_is_never_given_twice_when_they_run_out():
    tasks = on_hosts("a", "a", gpus=["0"])
    with pytest.raises(Unschedulable, match=r"worker 0 needs 1.*\['0'\] go to the tasks before it"):
        assign_gpus(tasks, None)
    assert assign_gpus(tasks, None, may_run_out=True) == [["0"], []]
    with pytest.raises(Unschedulable):
        assign_gpus(tasks, 1, may_run_out=True)


def test_detection_is_not_consulted_where_spark_or_kubernetes_decides(monkeypatch):
    monkeypatch.setattr(nvml, "list_gpus", pytest.fail)
    assert find_gpus("h", ["5"], {}) == ExecutorGpus("h", ["5"])
    assert find_gpus("h", (), {POD_VARIABLE: "10.0.0.1"}) == ExecutorGpus("h", in_kubernetes=True)


@pytest.mark.parametrize(
    ("roles", "numbers"),
    [
        ({"ps": 1, "worker": 2, "chief": 1}, [0, 1, 2, 3]),
        ({"ps": [0], "worker": [5, 1], "chief": [2]}, [2, 5, 1, 0]),
        ({"ps": [0], "worker": 2, "chief": [2]}, [2, 1, 3, 0]),
    ],
)
def test_executor_numbers(roles, numbers):
    tasks = [("chief", 0), ("worker", 0), ("worker", 1), ("ps", 0)]
    assert list(executors_of(roles).items()) == list(zip(numbers, tasks, strict=True))


@contextlib.contextmanager
def dealt_out(partitions, receivers, batch_size):
    dealt = [
        it
        for index, rows in enumerate(partitions)
        for it in shares.partition_rows(range(receivers), index, rows)
    ]
    random.Random(0).shuffle(dealt)
    with contextlib.ExitStack() as stack:
        held = [
            shares.Share(None, [it for to, it in dealt if to == receiver]) for receiver in range(receivers)
        ]
        for share in held:
            stack.callback(share.close)
        most = max(share.rows for share in held)
        yield held, [Feed(share.seal(most), batch_size, True) for share in held]


@given(st.lists(st.integers(0, 60), max_size=6), st.integers(1, 5), st.integers(1, 9))
def test_every_row_reaches_one_task_and_its_result_comes_back_in_order(sizes, receivers, batch_size):
    numbers = itertools.count()
    partitions = [list(itertools.islice(numbers, size)) for size in sizes]
    with dealt_out(partitions, receivers, batch_size) as (held, feeds):
        for share, feed in zip(held, feeds, strict=True):
            batches = list(feed)
            assert batches == list(feed) and all(1 <= len(batch) <= batch_size for batch in batches)
            assert len(batches) == len(feed) == min(share.rows, max(map(len, feeds)))
            for batch in batches:
                feed.put([-row for row in batch])
            feed._check_answered()
        files = [(share.pieces, b"".join(share.results())) for share in held]
    assert shares.in_row_order(files, receivers) == [-row for row in range(sum(sizes))]


def test_large_rows_are_dealt_a_few_at_a_time():
    rows = (bytes(1 << 19) for _ in range(100))
    assert max(len(pickled) for _, (_, pickled) in shares.partition_rows([0, 1], 0, rows)) <= 2 << 20


@pytest.mark.parametrize(
    ("puts", "message"),
    [
        ([[1]], r"1 result.s. for a batch of 2 row"),
        ([[1, 2], [3], []], "when all batches had theirs"),
        ([[1, 2]], "only 2 of its 3 rows"),
    ],
)
def test_a_wrong_count_of_results_is_an_error_even_if_it_is_caught(puts, message):
    with dealt_out([[1, 2, 3]], 1, 2) as (_, [feed]):
        for results in puts:
            with contextlib.suppress(ValueError):
                feed.put(results)
        with pytest.raises(ValueError, match=message):
            feed._check_answered()


async def test_a_missing_pyspark_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(ImportError, match="pip install pyspark"):
        await spark.run_roles(None, print, None, {"worker": 1})
