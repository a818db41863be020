import fcntl
import threading

import pytest

from actorrt.storage.journal import Journal, local_journal
from actorrt.storage.journal.segments import segment_path
from actorrt.storage.journal.tail import JournalTail

KIND = {"kind": "test", "version": 1}


@pytest.mark.parametrize("scheme", ["", "local://"])
def test_a_tail_sees_each_record_once_across_writers(tmp_path, scheme):
    tail, seen = JournalTail(folder := f"{scheme}{tmp_path}", **KIND), []
    for first in (0, 10):
        journal, _ = Journal.open(folder, **KIND)
        for number in range(first, first + 3):
            journal.append([number])
            journal.sync()
            records, is_whole = tail.read()
            seen = records if is_whole else seen + records
            assert number == first or (records, is_whole) == ([number], False)
        assert tail.has_writer() and tail.read() == ([], False)
        journal.close()
        assert not tail.has_writer()
    assert seen == [0, 1, 2, 10, 11, 12]


def test_a_half_written_batch_is_read_once_it_is_whole(tmp_path):
    journal, _ = Journal.open(tmp_path, **KIND)
    tail = JournalTail(str(tmp_path), **KIND)
    tail.read()
    journal.append(["late"])
    journal.close()
    segment = tmp_path / segment_path("", 1)
    whole = segment.read_bytes()
    segment.write_bytes(whole[:-2])
    assert tail.read() == ([], False)
    segment.write_bytes(whole)
    assert tail.read() == (["late"], False)


def test_a_glance_at_the_lock_does_not_shut_a_writer_out(tmp_path, monkeypatch):
    waited = threading.Event()
    with open(tmp_path / "lock", "w") as glance:
        fcntl.flock(glance, fcntl.LOCK_SH)
        monkeypatch.setattr(local_journal.time, "sleep", lambda _: (waited.set(), glance.close()))
        Journal.open(tmp_path, **KIND)[0].close()
    assert waited.is_set()
