"""A bad peer loses its own connection, and nothing else happens."""

import contextlib
import os
import pickle
import socket

import pytest

import actorrt
from actorrt._util.home_folder import home_dir
from actorrt.actors import call_protocol
from actorrt.actors.client import session
from actorrt.actors.client.handle import view_of
from actorrt.wire import frames
from actorrt.wire.auth.handshake import ClientHandshake
from actorrt.wire.schemas import HEAD_SERVICE, node_service, worker_id
from tests.support import run_script
from tests.workers import Plain

pytestmark = pytest.mark.usefixtures("shared_cluster")


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
async def actor():
    return await actorrt.spawn(Plain)


@pytest.fixture(params=["head", "node", "actor"])
def target(request, actor):
    current, status = session.current(), view_of(actor).status
    return {
        "head": (current.address, HEAD_SERVICE),
        "node": (current.node.address, node_service(current.node.id)),
        "actor": (status["local_address"], worker_id(status["id"], 0)),
    }[request.param]


def connect(address):
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(20)
    sock.connect("\0" + address[1:])
    return sock


def send_proof(sock, token, service, then=b""):
    handshake = ClientHandshake(token, service)
    handshake.receive(sock.recv(handshake.expected_bytes, socket.MSG_WAITALL))
    sock.sendall(handshake.receive(sock.recv(handshake.expected_bytes, socket.MSG_WAITALL)) + then)


def wait_for_hang_up(sock):
    with contextlib.suppress(ConnectionResetError):
        while sock.recv(4096):
            pass


def marking_call(path):
    return frames.batch_frame(
        frames.pack([call_protocol.CALL, 1, "echo", [], pickle.dumps((Marker(path),))]), 1
    )


async def check_all_is_well(actor):
    assert await actor.add() == 1
    assert await actorrt.get(await actorrt.put(1)) == 1
    assert [node.alive for node in await actorrt.nodes()] == [True]


async def test_a_wrong_token_is_cut_off_before_anything_is_unpickled(actor, target, tmp_path):
    with connect(target[0]) as sock:
        send_proof(sock, b"wrong", target[1], then=marking_call(tmp_path / "unpickled"))
        wait_for_hang_up(sock)
    await check_all_is_well(actor)
    assert not (tmp_path / "unpickled").exists()


async def test_the_same_call_with_the_right_token_is_unpickled(actor, tmp_path):
    status = view_of(actor).status
    with connect(status["local_address"]) as sock:
        send_proof(
            sock, session.current().token, worker_id(status["id"], 0), marking_call(tmp_path / "unpickled")
        )
        assert sock.recv(32)
        assert sock.recv(1)
    assert (tmp_path / "unpickled").exists()


async def test_garbage_is_cut_off_and_silence_blocks_nobody(actor, target):
    with connect(target[0]), connect(target[0]) as sock:
        sock.sendall(b"GET / HTTP/1.1\r\n" * 20)
        wait_for_hang_up(sock)
        await check_all_is_well(actor)


@pytest.mark.parametrize(
    "data",
    [
        frames.header(frames.MESSAGES, 1 << 40),
        b"\xff" * 64,
        frames.header(frames.MESSAGES, 3) + b"\xc1\xc1\xc1",
        frames.batch_frame(frames.pack(7), 1),
        frames.batch_frame(frames.pack([call_protocol.CALL]), 1),
        frames.batch_frame(frames.pack([call_protocol.CALL, [], {}, 0, 0]), 1),
    ],
    ids=["oversized", "garbage", "not msgpack", "not a message", "too short", "wrong types"],
)
async def test_a_bad_frame_from_a_proven_peer_closes_only_its_connection(actor, target, data):
    with connect(target[0]) as sock:
        send_proof(sock, session.current().token, target[1], then=data)
        wait_for_hang_up(sock)
    await check_all_is_well(actor)


async def test_init_with_a_wrong_token_says_what_to_set(tmp_path):
    source = f"import actorrt; actorrt.block(actorrt.init({session.current().address!r}))"
    stderr = run_script(tmp_path, source, env={"ACTORRT_TOKEN": "wrong"}, check=False).stderr
    assert "AuthenticationError" in stderr
    assert "ACTORRT_TOKEN" in stderr


def test_the_token_is_private_and_stays_out_of_arguments_environments_and_journals(tmp_path):
    assert os.stat(os.path.join(home_dir(), "token")).st_mode & 0o777 == 0o600
    source = """
        import os, pathlib, psutil, actorrt
        from actorrt import block

        class Peek:
            def variable(self): return os.environ.get("ACTORRT_TOKEN")

        token = os.environ["ACTORRT_TOKEN"]
        block(actorrt.init())
        assert block(block(actorrt.spawn(Peek)).variable()) is None
        assert not any(token in str(p.cmdline()) for p in psutil.Process().children(recursive=True))
        journal = b"".join(path.read_bytes() for path in pathlib.Path().glob("*/journal/*.seg"))
        assert b"Peek" in journal and token.encode() not in journal
    """
    run_script(tmp_path, source, env={"ACTORRT_TOKEN": "a-token-to-look-for", "TMPDIR": str(tmp_path)})
