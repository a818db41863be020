"""The journal against a list, under any order of writers, compactions, power cuts and damage."""

import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from actorrt.storage.journal import JournalError, draft, read_journal
from actorrt.storage.journal.local_journal import LocalJournal
from actorrt.storage.journal.segments import segment_path
from actorrt.storage.journal.tail import JournalTail
from tests.storage.journal.compacting import compact

KIND = {"kind": "test", "version": 1}
LOOKALIKES = [b"\xc1JRN" + bytes(12), b"actorrt journal\n", bytes(2000), "\ud800"]
records = st.integers(0, 9) | st.binary(max_size=9) | st.sampled_from([*LOOKALIKES, {1: [None]}])
batches = st.lists(records, min_size=1, max_size=3)


class JournalAndList(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.journal, self.expected = LocalJournal.open(self.folder.name, **KIND)
        self.tail, self.followed = JournalTail(self.folder.name, **KIND), []

    def teardown(self):
        self.journal.close()
        self.folder.cleanup()

    @rule(batch=batches)
    def append(self, batch):
        self.journal.append(batch)
        self.expected += batch

    @rule(snapshot=batches, meanwhile=st.lists(batches, max_size=6))
    def compact(self, snapshot, meanwhile):
        with mock.patch.object(draft, "PIECE_BYTES", 40):
            self.expected = snapshot + compact(self.journal, snapshot, meanwhile)

    @rule(snapshot=batches, batch=batches)
    def give_up_a_compaction(self, snapshot, batch):
        with closing(self.journal.compact(snapshot)) as steps:
            next(steps)
            self.append(batch)

    @rule()
    def change_writer(self):
        self.journal.close()
        self.journal, found = LocalJournal.open(self.folder.name, **KIND)
        assert found == self.expected

    @rule(batch=batches, cut=st.integers(0, 60), rubbish=st.sampled_from([b"", b"\xff" * 99, b"\xc1JRN"]))
    def die_while_appending(self, batch, cut, rubbish):
        start = self.journal.size_bytes
        self.journal.append(batch)
        path = Path(segment_path(self.folder.name, self.journal.segment))
        whole = path.read_bytes()
        torn = whole[: start + cut % (len(whole) - start)] + rubbish
        path.write_bytes(torn)
        if torn.startswith(whole):  # The rubbish happens to be what was cut.
            self.expected += batch
        self.change_writer()

    @rule()
    def follow(self):
        news, is_whole = self.tail.read()
        self.followed = news if is_whole else self.followed + news
        assert self.followed == self.expected

    @invariant()
    def a_reader_sees_the_list(self):
        assert read_journal(self.folder.name, **KIND) == self.expected


TestJournalAndList = JournalAndList.TestCase
TestJournalAndList.settings = settings(max_examples=30, stateful_step_count=15)


@given(st.lists(st.lists(batches, min_size=1, max_size=3), min_size=1, max_size=2), st.data())
def test_a_changed_byte_is_named_or_costs_the_last_batch_at_most(writers, data):
    with tempfile.TemporaryDirectory() as folder:
        for written in writers:
            journal, _ = LocalJournal.open(folder, **KIND)
            for batch in written:
                journal.append(batch)
            journal.close()
        whole = [record for written in writers for batch in written for record in batch]
        path = Path(segment_path(folder, data.draw(st.integers(1, len(writers)))))
        content = bytearray(path.read_bytes())
        content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
        path.write_bytes(content)
        try:
            assert read_journal(folder, **KIND) in (whole, whole[: -len(writers[-1][-1])])
        except JournalError as error:
            assert str(path) in str(error)
