"""A head's journal of version 1, in two segments, with every kind of record that the version began with."""

import shutil
from pathlib import Path

import pytest

from actorrt.head.records import JOURNAL_KIND, JOURNAL_VERSION
from actorrt.storage.journal.local_journal import LocalJournal
from actorrt.wire import messages as m
from tests.head.harness import Head

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version-1" / "head-with-every-record"


@pytest.fixture
def head(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "journal")
    journal, history = LocalJournal.open(
        str(folder), kind=JOURNAL_KIND, version=JOURNAL_VERSION, private=True
    )
    journal.close()
    head = Head()
    head.journal = history
    head.restart()
    head.hello("job", returning=True)
    return head


def rows(listed, *fields):
    return [tuple(entry[field] for field in fields) for entry in listed]


def test_a_head_knows_all_that_a_journal_of_version_1_holds(head):
    assert len({record[0] for record in head.journal}) == 18
    known = head.answer(head.ask(m.Inspect(False))).value
    assert rows(known["nodes"], "id", "state", "available", "labels") == [
        ("first", "unreachable", {"CPU": 2}, {}),
        ("gpus", "unreachable", {"CPU": 3, "GPU": 1.5}, {"region": "us"}),
        ("drained", "draining", {"CPU": 1, "tape": 1}, {}),
        ("lost", "dead", {}, {}),
    ]
    assert known["nodes"][1]["devices_free"] == {"GPU": {"0": 0.5, "1": 1}}
    assert rows(known["actors"], "id", "name", "state", "node_id", "placement_group", "restarts") == [
        ("store", "store", "alive", "first", None, 1),
        ("learner", None, "alive", "gpus", "gang", 0),
        ("doomed", None, "stopping", "first", None, 0),
        ("waiter", None, "waiting", None, None, 0),
    ]
    assert rows(known["placement_groups"], "id", "node_ids") == [
        ("gang", ["gpus", "gpus"]),
        ("stranded", [None]),
        ("moved", [None]),
    ]
    assert known["can_grow"] and "its creator ended" in head.cause("helper")


def test_it_carries_on_from_there(head):
    head.specs = {node.id: node.spec for node in head.state.nodes.values()}
    head.rejoin("first", [("store", 1), ("doomed", 0)])
    head.rejoin("gpus", [("learner", 0)])
    head.rejoin("drained")
    head.exit("store")
    [start] = head.of_kind(m.StartWorker)
    assert (start.actor_id, start.incarnation, start.payload) == ("store", 2, b"payload")

    head.ask(m.Release("gang"))
    head.exit("learner")
    assert head.node_of("waiter") == "gpus"
