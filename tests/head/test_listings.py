"""Long answers and snapshots describe one moment, though the head goes on while they are read."""

import pytest

from actorrt.head import listings
from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.codec import encode
from actorrt.wire.frames import pack, unpack
from tests.head.harness import Head, need, stored


@pytest.fixture
def head():
    head = Head()
    for node_id in "xyz":
        head.add_node(node_id, CPU=3, GPU=1)
    head.ask(m.Reserve("group", need({"CPU": 1}, {"CPU": 1}, strategy="STRICT_SPREAD")))
    for number in range(12):
        head.spawn(f"a{number}", {"CPU": 1}, max_restarts=number % 2, kind="Probe", context={})
    for number in range(4):
        head.ready(f"a{number}")
    return head


def change_everything(head):
    head.exit("a2")
    head.exit("a3")
    head.ready("a4")
    head.ask(m.Kill("a5", 1))
    head.ask(m.Release("group"))
    head.tell("z", m.Leaving(True))
    head.spawn("late", kind="Probe", context={})
    head.advance(1)


def received(head, request_id):
    """What a real client makes of all that the head has sent for this request."""
    client, answers = Client("", b"", "", 0), []
    client._asked[request_id] = ([], (), lambda value, error: answers.append(error or value))
    client._receive([unpack(pack(encode(it))) for it in head.of_kind(m.Answer | m.AnswerPart)])
    return answers


def send_all(head):
    while head.core.listings:
        head.core.listings.send_part()
    head.sent += head.core.take_effects()[1]


@pytest.mark.parametrize("question", [m.Inspect(False), m.Inspect(True), m.ListActors()], ids=str)
def test_an_answer_in_parts_is_that_of_its_first_moment(head, question, monkeypatch):
    whole = received(head, head.ask(question))
    monkeypatch.setattr(listings, "PART_ROWS_MAX", 2)
    first, second = head.ask(question), head.ask(question)
    change_everything(head)
    assert received(head, first) == []
    send_all(head)
    assert received(head, first) == whole != received(head, second) != []


def test_a_client_that_reconnects_gets_no_more_of_its_old_answer(head, monkeypatch):
    monkeypatch.setattr(listings, "PART_ROWS_MAX", 2)
    head.ask(m.Inspect(False))
    head.hello("job", returning=True)
    assert not head.core.listings and not head.state._kept


def test_a_listing_that_fails_half_way_is_answered_with_the_error(head, monkeypatch):
    monkeypatch.setattr(listings, "PART_ROWS_MAX", 2)
    head.tell("z", m.Heartbeat(0, [], b"\xc1"))
    request_id = head.ask(m.Inspect(False))
    send_all(head)
    assert "cannot list the cluster" in str(*received(head, request_id))


@pytest.mark.parametrize("taken", [1, 16])
def test_a_snapshot_is_of_the_moment_of_its_first_record(head, taken):
    whole, snapshot = stored(head.state.snapshot()), head.state.snapshot()
    start = stored(next(snapshot) for _ in range(taken))
    change_everything(head)
    assert start + stored(snapshot) == whole
