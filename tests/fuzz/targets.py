"""A target gives bytes to one parser. Only the parser's own error may come of it.

Targets only parse: none runs a command, or opens a path or an address, that its input names.
"""

import contextlib
import json
import resource
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

from actorrt import train, tune
from actorrt.engines.autoscaling.node_types import read_cluster_file
from actorrt.errors import ActorrtError, AuthenticationError
from actorrt.jobs import Application
from actorrt.jobs.application import read_application
from actorrt.resources.labels import parse_labels, read_labels_file
from actorrt.resources.selectors import matches, parse_selectors
from actorrt.runs.kinds import describe_run
from actorrt.runs.records import VERSION
from actorrt.storage.journal import JournalError, read_journal
from actorrt.storage.journal.segments import pack_batch, pack_segment, segment_path
from actorrt.storage.journal.tail import JournalTail
from actorrt.train.controller import TRAINING
from actorrt.tune.files.sweep_file import read_sweep_file
from actorrt.tune.kind import SWEEP
from actorrt.wire import frames, messages
from actorrt.wire.auth.handshake import ClientHandshake, ServerHandshake
from actorrt.wire.auth.handshake_driver import HandshakeDriver
from actorrt.wire.codec import UnknownMessage, encode
from tests.fuzz import mutations
from tests.fuzz.readers import SAMPLES

_NEXT_SEGMENT = b"<next segment>"
_KIND = {"kind": "test", "version": 1}


class Target(NamedTuple):
    parse: Callable[[bytes, Path], None]  # The second is a folder for the target alone.
    samples: list[bytes]
    mutate: Callable = mutations.of_bytes


@contextlib.contextmanager
def memory_limit(more_bytes=1 << 29):
    """So that a parser that has lost its bound fails, and does not take the machine with it."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + more_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@contextlib.contextmanager
def _may_refuse(error_type, naming):
    """Python's own ValueErrors do not name the place, which tells them from ours."""
    try:
        yield
    except error_type as error:
        if str(naming) not in str(error):
            raise


def _frames_in(data, chunk_bytes):
    parser, parsed = frames.FrameParser(), []
    try:
        for start in range(0, len(data), chunk_bytes):
            parsed += parser.feed(data[start : start + chunk_bytes])
    except frames.ProtocolError:
        return None
    return [(kind, bytes(body)) for kind, body in parsed]


def _stream(data, folder):
    parsed = _frames_in(data, len(data) or 1)
    assert parsed == _frames_in(data, 7)
    for _, body in parsed or []:
        _message(body, folder)


def _message(data, folder):
    with contextlib.suppress(frames.ProtocolError, UnknownMessage):
        messages.decode(frames.unpack(data))


class _Stranger:
    """A socket whose peer sends `data` a few bytes at a time, and hangs up."""

    def __init__(self, data):
        self._data = data

    def recv(self, count):
        chunk = self._data[: min(count, 5)]
        self._data = self._data[len(chunk) :]
        return chunk

    def send(self, data, flags):
        return len(data)


def _handshake(data, folder):
    for side in (ClientHandshake, ServerHandshake):
        driver = HandshakeDriver(_Stranger(data), side(b"token", "head"))
        assert not driver.advance()
        assert isinstance(driver.failure, frames.ProtocolError | AuthenticationError | ConnectionResetError)


def _journal(data, folder):
    for old in folder.iterdir():
        old.unlink()
    for number, segment in enumerate(data.split(_NEXT_SEGMENT, 2), 1):
        Path(segment_path(folder, number)).write_bytes(segment)
    with _may_refuse(JournalError, folder):
        records = read_journal(folder, **_KIND)
        assert repr(JournalTail(str(folder), **_KIND).read()) == repr((records, True))


def _journal_header(data, folder):
    """Here and in a run's records the checksums are right, which they never are after a blind change."""
    with contextlib.suppress(frames.ProtocolError):
        second = pack_segment(frames.unpack(data), [data])
        data = _FIRST_SEGMENT + _NEXT_SEGMENT + second
    _journal(data, folder)


def _run_targets(name, kind, load):
    source = Path(__file__).parents[1] / "fixtures" / "version-1" / _STORED_RUNS[name]
    description, records = (source / "run.json").read_bytes(), kind.read_rows(str(source))
    settings = json.loads(description)["settings"]

    def check(folder, description, batch):
        (folder / "journal").mkdir(exist_ok=True)
        header = {"kind": kind.schema, "version": VERSION, "previous_bytes": None}
        Path(segment_path(folder / "journal", 1)).write_bytes(pack_segment(header, [batch]))
        (folder / "run.json").write_bytes(description)
        with _may_refuse(ActorrtError, folder):
            repr(load(folder))
            kind.check_resumable(str(folder), describe_run(str(folder))[1], settings, "auto")

    stored = pack_batch(read_journal(source / "journal", kind=kind.schema, version=VERSION))
    batch = pack_batch(records + _RARE_RECORDS[name])
    return {
        f"{name}-records": Target(
            lambda data, folder: check(folder, description, data), [batch, stored], mutations.of_msgpack
        ),
        f"{name}-run-json": Target(
            lambda data, folder: check(folder, data, batch), [description], mutations.of_json
        ),
    }


def _label_text(data, folder):
    text = data.decode(errors="surrogateescape")
    with _may_refuse(ValueError, "Label string is not"):
        labels = parse_labels(text)
        assert parse_labels(json.dumps(labels)) == labels and matches(labels, labels)
    with _may_refuse(ValueError, "A selector is"):
        matches(parse_selectors({"key": text})[0], {"key": "a"})


def _read_application(path):
    app = read_application(path)
    assert Application.from_json(app.to_json()) == app


def _file_target(stem, suffix, read, error_type=ValueError):
    def parse(data, folder):
        (path := folder / f"{stem}{suffix}").write_bytes(data)
        with _may_refuse(error_type, path):
            read(str(path))

    samples = [path.read_bytes() for path in sorted(SAMPLES.glob(f"{stem}*{suffix}"))]
    return Target(parse, samples, mutations.of_json if suffix == ".json" else mutations.of_text)


def _sample_handshake():
    server = ServerHandshake(b"token", "head")
    return server.opening[:-32] + bytes(64)


_FIRST_SEGMENT = pack_segment({**_KIND, "previous_bytes": None}, [pack_batch([1, "a"]), pack_batch([{2: 3}])])
_SECOND_HEADER = {**_KIND, "previous_bytes": len(_FIRST_SEGMENT)}
_MESSAGE = frames.pack(encode(messages.Ask("id", encode(messages.Inspect(False)))))
_STORED_RUNS = {"tune": "sweep-unfinished", "train": "training-failed"}
_RARE_RECORDS = {
    "tune": [
        ["TrialExploited", 2, 0, 0, "checkpoint_000003-0", 3, {"loss": 1}, frames.pack([[["shape", 0], 5]])],
        ["TrialResized", 2, [{"CPU": 2.0}]],
        ["TrialCancelled", 1],
        ["TrialRevived", 1],
    ],
    "train": [
        ["Rewound", 1],
        ["AttemptsCarriedOver", 0, 1, 1],
        ["RunEnded", "failed", "why", 1.0, ["Error", "text", "", 0, "node"]],
    ],
}

TARGETS = {
    "frames": Target(
        _stream,
        [
            frames.header(kind, len(_MESSAGE)) + _MESSAGE + frames.batch_frame(_MESSAGE, 1)
            for kind in (1, 2, 4)
        ],
    ),
    "message": Target(_message, [_MESSAGE], mutations.of_msgpack),
    "handshake": Target(_handshake, [_sample_handshake()]),
    "journal": Target(
        _journal, [_FIRST_SEGMENT + _NEXT_SEGMENT + pack_segment(_SECOND_HEADER, [b"\x91\x05"])]
    ),
    "journal-header": Target(_journal_header, [frames.pack(_SECOND_HEADER)], mutations.of_msgpack),
    **_run_targets("tune", SWEEP, tune.load),
    **_run_targets("train", TRAINING, train.load),
    "label-text": Target(
        _label_text, [b"a=b, x.io/c=d", b'{"a": "b", "c": ""}', b"!in(a, b)"], mutations.of_text
    ),
    "labels-file": _file_target("labels", ".yaml", read_labels_file),
    "sweep-file": _file_target("sweep", ".yaml", read_sweep_file, tune.TuneError),
    "application-yaml": _file_target("application", ".yaml", _read_application),
    "application-json": _file_target("application", ".json", _read_application),
    "cluster-file": _file_target("cluster", ".yaml", read_cluster_file),
}
