import errno
import os
import stat
import subprocess
import sys

import pytest

from actorrt.storage.journal import JournalBusy, JournalError, read_journal
from actorrt.storage.journal.local_journal import LocalJournal
from tests.storage.journal.compacting import compact

SCHEMA = {"kind": "test", "version": 1}


def write(folder, *batches, **schema):
    """Append as one writer; return the segment and its size before and after each batch."""
    journal, _ = LocalJournal.open(folder, **{**SCHEMA, **schema})
    sizes = [journal.size_bytes]
    for batch in batches:
        journal.append(batch)
        sizes.append(journal.size_bytes)
    journal.sync()
    journal.close()
    return max(folder.glob("*.seg")), sizes


def test_records_come_back_in_order_across_writers(tmp_path):
    first = [["a", 1], {"blob": os.urandom(1 << 20), 3: None, "name": "caf\udce9"}]
    write(tmp_path, first, [])
    write(tmp_path)
    write(tmp_path, [2.5], ["z"])
    journal, records = LocalJournal.open(tmp_path, **SCHEMA)
    journal.close()
    assert records == [*first, 2.5, "z"] == read_journal(tmp_path, **SCHEMA)


def test_what_a_new_writer_reads_would_survive_a_power_cut(tmp_path, monkeypatch):
    folder, synced, fsync = tmp_path / "journal", set(), os.fsync
    journal, _ = LocalJournal.open(folder, **SCHEMA)
    journal.append(["never synced"])
    journal.close()
    [segment] = folder.glob("*.seg")
    monkeypatch.setattr(os, "fsync", lambda fd: synced.add(os.fstat(fd).st_ino) or fsync(fd))
    journal, records = LocalJournal.open(folder, **SCHEMA)
    journal.close()
    assert records == ["never synced"]
    assert {path.stat().st_ino for path in (segment, folder, tmp_path)} <= synced


def test_a_cut_at_any_byte_keeps_whole_batches_and_writing_goes_on(tmp_path):
    segment, sizes = write(tmp_path / "whole", ["a", "b"], ["c", "d"])
    for length in range(sizes[-1] + 1):
        folder = tmp_path / str(length)
        folder.mkdir()
        (folder / segment.name).write_bytes(segment.read_bytes()[:length])
        journal, records = LocalJournal.open(folder, **SCHEMA)
        journal.append(["next"])
        journal.close()
        assert records == ["a", "b", "c", "d"][: 2 * sum(length >= size for size in sizes[1:])]
        assert read_journal(folder, **SCHEMA) == [*records, "next"]


@pytest.mark.parametrize("tail", [b"\0" * 4096, b"\xc1JRN garbage" * 9], ids=["zeros", "garbage"])
def test_a_tail_of_rubbish_is_dropped(tmp_path, tail):
    segment, _ = write(tmp_path, ["a"])
    segment.write_bytes(segment.read_bytes() + tail)
    assert read_journal(tmp_path, **SCHEMA) == ["a"]


def test_a_new_segment_whose_header_turns_to_zeros_at_any_byte_is_dropped(tmp_path):
    write(tmp_path, ["a"])
    segment, _ = write(tmp_path)
    whole = segment.read_bytes()
    for length in range(len(whole)):
        segment.write_bytes(whole[:length].ljust(len(whole), b"\0"))
        assert read_journal(tmp_path, **SCHEMA) == ["a"]


def test_a_torn_record_that_holds_a_journal_is_still_a_torn_tail(tmp_path):
    inner, _ = write(tmp_path / "inner", ["x"], ["y"])
    segment, _ = write(tmp_path / "outer", ["a"], [inner.read_bytes() + b"pad"])
    segment.write_bytes(segment.read_bytes()[:-2])
    assert read_journal(segment.parent, **SCHEMA) == ["a"]


def test_damage_before_the_tail_names_file_and_offset(tmp_path):
    segment, sizes = write(tmp_path, ["a"], ["b"], ["c"])
    whole = segment.read_bytes()
    for position in range(sizes[2]):
        damaged = bytearray(whole)
        damaged[position] ^= 0x40
        segment.write_bytes(damaged)
        with pytest.raises(JournalError, match=segment.name) as caught:
            read_journal(tmp_path, **SCHEMA)
        if position >= sizes[1]:
            assert f"at byte {sizes[1]}" in str(caught.value)


def test_a_shortened_or_missing_earlier_segment_is_damage(tmp_path):
    segment, sizes = write(tmp_path, ["a"], ["b"])
    write(tmp_path, ["c"])
    os.truncate(segment, sizes[1])
    with pytest.raises(JournalError, match=f"damaged at byte {sizes[1]}"):
        read_journal(tmp_path, **SCHEMA)
    segment.unlink()
    with pytest.raises(JournalError, match=f"{segment.name} is missing"):
        read_journal(tmp_path, **SCHEMA)


def test_a_newer_schema_or_another_kind_is_refused(tmp_path):
    write(tmp_path, ["a"], version=2)
    with pytest.raises(JournalError, match=r"test format 2.*Upgrade"):
        LocalJournal.open(tmp_path, **SCHEMA)
    with pytest.raises(JournalError, match="of a test, not of a head"):
        LocalJournal.open(tmp_path, kind="head", version=2)
    assert read_journal(tmp_path, kind="test", version=3) == ["a"]


def test_a_second_writer_is_refused_until_the_first_lets_go(tmp_path):
    journal, _ = LocalJournal.open(tmp_path, **SCHEMA)
    with pytest.raises(JournalBusy):
        LocalJournal.open(tmp_path, **SCHEMA)
    journal.close()
    write(tmp_path, ["a"])
    assert read_journal(tmp_path, **SCHEMA) == ["a"]


def test_without_locks_a_superseded_writer_adds_nothing(tmp_path):
    old, _ = LocalJournal.open(tmp_path, **SCHEMA)
    old.append(["a"])
    (tmp_path / "lock").unlink()
    write(tmp_path, ["b"])
    old.append(["late"])
    old.close()
    assert read_journal(tmp_path, **SCHEMA) == ["a", "b"]


def test_compaction_replaces_everything_even_if_old_segments_stay(tmp_path):
    old, _ = write(tmp_path, ["a"])
    old_bytes = old.read_bytes()
    journal, _ = LocalJournal.open(tmp_path, **SCHEMA)
    compact(journal, iter(["x", "y"]))
    journal.append(["z"])
    journal.close()
    assert len(list(tmp_path.glob("*.seg"))) == 1
    old.write_bytes(old_bytes)
    assert read_journal(tmp_path, **SCHEMA) == ["x", "y", "z"]


def test_a_failed_compaction_changes_nothing(tmp_path):
    journal, _ = LocalJournal.open(tmp_path, **SCHEMA)
    journal.append(["a"])
    with pytest.raises(TypeError):
        compact(journal, ["x", object()])
    journal.append(["b"])
    journal.close()
    assert read_journal(tmp_path, **SCHEMA) == ["a", "b"]


def test_a_batch_that_met_a_full_disk_leaves_no_trace(tmp_path, monkeypatch):
    journal, _ = LocalJournal.open(tmp_path, **SCHEMA)
    pwrite = os.pwrite

    def half_then_full(fd, data, offset):
        pwrite(fd, data[: len(data) // 2], offset)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "pwrite", half_then_full)
        journal.append(["lost" * 100])
    journal.append(["kept"])
    journal.close()
    assert read_journal(tmp_path, **SCHEMA) == ["kept"]


def test_private_files_are_the_owners_alone(tmp_path):
    segment, _ = write(tmp_path / "j", ["a"], private=True)
    assert stat.S_IMODE(segment.stat().st_mode) == 0o600
    assert stat.S_IMODE(segment.parent.stat().st_mode) == 0o700


def test_importing_the_journal_loads_nothing_heavy():
    code = (
        "import sys; before = set(sys.modules); import actorrt.storage.journal;"
        "print(*{'fsspec', 'dataclasses', 'pathlib', 'asyncio'} & (set(sys.modules) - before))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
