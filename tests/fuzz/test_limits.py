"""Input past a limit is refused by name, without the memory or the work that it asks for.

Most inputs here would take gigabytes or hours, so a missing check meets the memory limit or the timeout.
"""

import asyncio
import json
import socket
import struct
import tracemalloc

import pytest

import actorrt
from actorrt import train, tune
from actorrt.actors.client import spawning
from actorrt.errors import ActorrtError
from actorrt.node.logs.lines import Lines
from actorrt.resources.offer import make_offer
from actorrt.runs.configs import pack_config, unpack_config
from actorrt.storage import packages
from actorrt.storage.journal import JournalError, read_journal
from actorrt.storage.journal.segments import pack_segment, segment_path
from actorrt.wire import frames, listener
from tests.fuzz.readers import READERS
from tests.fuzz.targets import memory_limit
from tests.workers import Plain

KIND = {"kind": "test", "version": 1}


def refusal(error_type, attempt, *args, bytes_max=16 << 20):
    """The message, after a check of the most that was allocated on the way to it."""
    tracemalloc.start()
    try:
        with memory_limit(), pytest.raises(error_type) as caught:
            attempt(*args)
        assert tracemalloc.get_traced_memory()[1] < bytes_max
    finally:
        tracemalloc.stop()
    assert len(str(caught.value)) < 2000
    return str(caught.value)


def file_refusal(path):
    message = refusal((ValueError, tune.TuneError), READERS[path.stem], str(path))
    assert str(path) in message
    return message


def aliases(first):
    """Nine lines that stand for 9**9 of `first`."""
    lines = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 10))
    return "\n".join([f"a0: &a0 {first}", *lines])


PAST_A_YAML_LIMIT = {
    "brackets": ("[\n" * 30_000, "nested more than 32 deep"),
    "dashes": ("- " * 30_000, "nested more than 32 deep"),
    "aliases in depth": (
        "- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(2000)),
        "nested more than 32 deep",
    ),
    "aliases of values": (aliases("[]"), "50,000 keys and values"),
    "aliases of text": (aliases("x" * 5000), "1,048,576 characters"),
    "an alias of itself": ("a: &a [*a]", "inside its own anchor"),
}


@pytest.mark.parametrize("stem", READERS)
@pytest.mark.parametrize("case", PAST_A_YAML_LIMIT)
def test_yaml_that_is_too_deep_or_stands_for_too_much(tmp_path, stem, case):
    text, cause = PAST_A_YAML_LIMIT[case]
    (path := tmp_path / f"{stem}.yaml").write_text(text)
    assert cause in file_refusal(path)


@pytest.mark.parametrize("name", [*(f"{stem}.yaml" for stem in READERS), "application.json"])
def test_a_file_that_never_ends(tmp_path, name):
    (path := tmp_path / name).symlink_to("/dev/zero")
    assert f"larger than {'65,536' if name == 'labels.yaml' else '1,048,576'} bytes" in file_refusal(path)


ROLE = "{name: r, entrypoint: e, container: {image: .}, num_replicas: 100000000000}"
NODE_TYPE = "node_types: {a: {max_workers: 100000000000, %s}}"
SWEEP = "command: echo\nmetric: a\nmode: min\nspace: {}\n"
PAST_A_LIMIT_OF_ITS_OWN = {
    "application.json-depth": ("[" * 1_000_000, "nested too deeply"),
    "application.json-text": ("[\n" * 40 + json.dumps("x" * 1_000_000) + "]" * 40, "32 deep"),
    "application.yaml-replicas": (f"name: a\nroles: [{ROLE}]", "at most 100,000"),
    "cluster.yaml-nodes": (NODE_TYPE % "resources: {CPU: 1}, min_workers: 10000000000", "at most 100,000"),
    "cluster.yaml-devices": (NODE_TYPE % "resources: {GPU: 10000000000}", "up to 1024"),
    "labels.yaml-value": ("a: " + "b" * 5000, "at most 63"),
    "labels.yaml-key": ("? " + "b" * 5000, "at most 63"),
    "sweep.yaml-digits": (SWEEP + "seed: " + "9" * 5000, "at most 100 digits"),
    "sweep.yaml-asha": (SWEEP + "scheduler: {ASHA: {reduction_factor: 1.000000001}}", "1000 rungs"),
    "sweep.yaml-hyperband": (SWEEP + "scheduler: {HyperBand: {reduction_factor: 1.000000001}}", "1000 rungs"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT_OF_ITS_OWN)
def test_a_file_that_asks_for_too_much(tmp_path, case):
    text, cause = PAST_A_LIMIT_OF_ITS_OWN[case]
    (path := tmp_path / case.partition("-")[0]).write_text(text)
    assert cause in file_refusal(path)


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        (frames.MESSAGES, 1 << 30),
        (frames.CARRIER, 1 << 30),
        (frames.BLOB, 1 << 36),
        (frames.NOTICES, 1 << 24),
    ],
)
def test_a_frame_is_refused_on_its_header(kind, size):
    header = frames.header(kind, size + 1)
    assert "not allowed" in refusal(
        frames.ProtocolError, frames.FrameParser().feed, header, bytes_max=1 << 16
    )


def test_a_frame_within_the_limit_for_which_there_is_no_memory_is_skipped():
    parser = frames.FrameParser()
    with memory_limit():
        assert parser.feed(frames.header(frames.BLOB, 1 << 36) + b"start") == []
    while not (parsed := parser.filled(len(parser.gap))):
        pass
    [(kind, body)] = parsed
    assert (kind, len(body) < 2000) == (frames.SKIPPED, True)
    assert frames.open_skipped(body)[:2] == (frames.BLOB, 1 << 36)
    assert parser.feed(frames.header(frames.BLOB, 1) + b"x") == [(frames.BLOB, b"x")]


def journal_of(folder, data):
    with open(segment_path(folder, 1), "wb") as file:
        file.write(data)
    return read_journal(folder, **KIND)


@pytest.mark.parametrize("length", [1024, 1 << 20])
def test_nested_arrays_that_each_claim_the_whole_input(tmp_path, length):
    data = (b"\xdd" + struct.pack(">I", length)) * 1000 + bytes(length)
    assert "malformed" in refusal(frames.ProtocolError, frames.unpack, data)
    segment = pack_segment({**KIND, "previous_bytes": None}, [data])
    assert "damaged at byte" in refusal(JournalError, journal_of, tmp_path, segment)


def test_a_journal_of_false_frames_that_each_reach_to_its_end(tmp_path):
    size = 1 << 23
    false_frames = (b"\xc1JRN" + struct.pack("<QI", size // 2, 0)) * (size // 16)
    segment = pack_segment({**KIND, "previous_bytes": None}, []) + false_frames
    assert "damaged at byte" in refusal(JournalError, journal_of, tmp_path, segment, bytes_max=3 * size)


@pytest.mark.parametrize("load", [tune.load, train.load])
def test_a_run_whose_description_never_ends(tmp_path, load):
    (tmp_path / "run.json").symlink_to("/dev/zero")
    assert "Not a regular file" in refusal(ActorrtError, load, tmp_path)


def test_tuples_within_tuples():
    value = ()
    for _ in range(31):
        value = (value,)
    packed = pack_config(value)
    assert unpack_config(packed) == value
    assert "32 deep" in refusal(ValueError, pack_config, (value,))
    for _ in range(1000):
        packed = b"\xc9" + struct.pack(">I", len(packed) + 1) + b"\x01\x91" + packed
    assert "32 deep" in refusal(ValueError, unpack_config, packed)


def test_a_node_with_too_many_devices():
    assert "up to 1024" in refusal(ValueError, make_offer, 1, 10**10, None, {})


async def test_too_many_ranks_or_trials():
    with memory_limit():
        with pytest.raises(ValueError, match="at most 100,000"):
            await train.run(lambda config: None, num_workers=10**10)
        with pytest.raises(ValueError, match="1e30 trials"):
            await tune.run(lambda config: None, {str(n): tune.grid_search([0, 1]) for n in range(2000)})


async def test_constructor_arguments_that_are_too_large(cluster, monkeypatch):
    monkeypatch.setattr(spawning, "PAYLOAD_BYTES_MAX", 1 << 20)
    with pytest.raises(ValueError, match=r"at most 1048576\. Share large values with put"):
        await actorrt.spawn(Plain, bytes(1 << 20))


def test_a_working_dir_that_is_too_large(tmp_path, monkeypatch):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(1 << 40)
    assert "limit of 100 MiB" in refusal(ValueError, packages.list_files, str(tmp_path), "/absent")
    for name in ("huge", "a", "b"):
        (tmp_path / name).write_bytes(b"")
    monkeypatch.setattr(packages, "PACKAGE_FILES_MAX", 2)
    assert "in 2 files" in refusal(ValueError, packages.list_files, str(tmp_path), "/absent")


def test_of_a_line_of_output_that_never_ends_only_the_end_is_kept():
    lines = Lines()
    for _ in range(8):
        assert lines.feed(b"x" * (1 << 20)) == []
    assert lines.feed(b"loss=1\n") == ["x" * (1 << 20) + "loss=1"]


@pytest.mark.parametrize(("limit", "value"), [("UNPROVEN_MAX", 1), ("HANDSHAKE_S_MAX", 0.01)])
async def test_silent_strangers_are_dropped_when_too_many_or_too_slow(monkeypatch, limit, value):
    monkeypatch.setattr(listener, "HANDSHAKE_S_MAX", 3600)
    monkeypatch.setattr(listener, limit, value)
    sock = socket.create_server(("127.0.0.1", 0))
    sock.setblocking(False)
    server = listener.Listener(sock, b"token", "head", pytest.fail)
    strangers = [await asyncio.open_connection(*sock.getsockname()) for _ in range(2)]
    await strangers[0][0].read()
    assert strangers[0][0].at_eof()
    server.close()
    for _, writer in strangers:
        writer.close()
