import asyncio
import os
import socket

import numpy as np
import pytest
import trustme

import actorrt
from actorrt.testing import Cluster
from actorrt.wire import sockets
from actorrt.wire.auth import tls
from tests.support import cli
from tests.workers import Plain


def issue(folder):
    folder.mkdir()
    authority = trustme.CA()
    certificate = authority.issue_cert("actorrt")
    blobs = (certificate.cert_chain_pems[0], certificate.private_key_pem, authority.cert_pem)
    for name, blob in zip(tls.VARIABLES, blobs, strict=True):
        blob.write_to_path(folder / name)
    return {name: str(folder / name) for name in tls.VARIABLES}


@pytest.fixture
async def secured(tmp_path, monkeypatch):
    for name, path in issue(tmp_path / "ours").items():
        monkeypatch.setenv(name, path)
    async with Cluster() as cluster:
        for name in "ab":
            await cluster.add_node(num_cpus=1, labels={"name": name})
        yield cluster


async def test_calls_values_and_the_head_all_work_under_tls(secured):
    await actorrt.init()
    near, far = [await actorrt.options(label_selector={"name": name}).spawn(Plain) for name in "ab"]
    array = np.arange(4_000_000)
    echoed, *counts = await asyncio.gather(far.echo(array), *[far.add() for _ in range(1000)])
    np.testing.assert_array_equal(echoed, array)
    assert counts == list(range(1, 1001))
    ref = await actorrt.put(array)
    assert await far.run(lambda: actorrt.block(actorrt.get(ref)).sum()) == array.sum()
    assert await far.run(lambda: actorrt.block(near.add())) == 1
    await secured.restart_head()
    assert len(await actorrt.nodes()) == 2


async def test_nothing_readable_crosses_the_wire(secured):
    seen = bytearray()

    async def pump(reader, writer):
        while data := await reader.read(65536):
            seen.extend(data)
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        head_reader, head_writer = await asyncio.open_connection(*sockets.split_address(secured.address))
        await asyncio.gather(pump(reader, head_writer), pump(head_reader, writer))

    server = await asyncio.start_server(relay, "127.0.0.1")
    async with server, actorrt.init(f"127.0.0.1:{server.sockets[0].getsockname()[1]}"):
        await actorrt.options(name="a-name-to-look-for").spawn(Plain)
    assert len(seen) > 1000
    assert b"a-name-to-look-for" not in seen


async def test_ends_that_disagree_say_so_and_harm_nobody(secured, tmp_path):
    plain = dict.fromkeys(tls.VARIABLES, "")
    assert "it uses TLS" in cli("status", env=plain, check=False).stderr
    assert "TLS failed" in cli("status", env=issue(tmp_path / "theirs"), check=False).stderr
    stranger = {**issue(tmp_path / "stranger"), "ACTORRT_TLS_CA": os.environ["ACTORRT_TLS_CA"]}
    assert "TLS failed" in cli("status", env=stranger, check=False).stderr
    with socket.create_connection(sockets.split_address(secured.address)) as sock:
        sock.sendall(b"garbage" * 100)
        while sock.recv(4096):
            pass
    assert "2 node(s)" in cli("status").stdout


async def test_a_client_that_expects_tls_never_falls_back(actorrt_cluster, tmp_path):
    assert "does not use TLS" in cli("status", env=issue(tmp_path / "ours"), check=False).stderr


def test_unusable_files_are_named(tmp_path):
    env = {"ACTORRT_TLS_CERT": str(tmp_path / "absent")}
    assert "needs both" in cli("start", "--head", env=env, check=False).stderr
    assert (
        str(tmp_path / "absent")
        in cli("start", "--head", env={**env, "ACTORRT_TLS_KEY": "k"}, check=False).stderr
    )
