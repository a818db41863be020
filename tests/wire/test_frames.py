import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorrt.errors import AuthenticationError
from actorrt.wire import frames
from actorrt.wire.auth.handshake import MAGIC, ClientHandshake, ServerHandshake


def parse(stream, chunk_bytes):
    parser, parsed, position = frames.FrameParser(), [], 0
    while position < len(stream):
        if parser.gap is None:
            chunk = stream[position : position + chunk_bytes]
            parsed += parser.feed(chunk)
        else:
            chunk = stream[position : position + min(chunk_bytes, len(parser.gap))]
            parser.gap[: len(chunk)] = chunk
            parsed += parser.filled(len(chunk))
        position += len(chunk)
    return [(kind, bytes(body)) for kind, body in parsed]


@given(st.lists(st.tuples(st.integers(1, 4), st.binary(max_size=50))), st.integers(1, 80))
def test_frames_survive_any_split(sent, chunk_bytes):
    stream = b"".join(frames.header(kind, len(body)) + body for kind, body in sent)
    assert parse(stream, chunk_bytes) == sent


@given(st.lists(st.sampled_from([3, 2000, 5000]), max_size=4), st.integers(1, 2000))
def test_frames_that_do_not_fit_are_skipped_at_any_split(sizes, chunk_bytes):
    def allocate(size):
        if size > 4000:
            raise MemoryError
        return memoryview(bytearray(size))

    messages = [[number, bytes(size)] for number, size in enumerate(sizes)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "allocate", allocate)
        parsed = parse(b"".join(frames.batch_frame(frames.pack(it), 1) for it in messages), chunk_bytes)
    for (kind, body), message in zip(parsed, messages, strict=True):
        if len(message[1]) > 4000:
            assert kind == frames.SKIPPED
            assert frames.leading_fields(frames.open_skipped(body)[2]) == message[:1]
        else:
            assert frames.unpack(body) == [message]


def test_a_batch_is_one_array_of_messages():
    [(kind, body)] = parse(frames.batch_frame(frames.pack([1, "\ud800"]) + frames.pack(None), 2), 3)
    assert (kind, frames.unpack(body)) == (frames.MESSAGES, [[1, "\ud800"], None])


@pytest.mark.parametrize(
    ("kind", "size"),
    [(frames.MESSAGES, frames.MESSAGE_BYTES_MAX + 1), (frames.BLOB, 1 << 50), (0, 0), (9, 1)],
)
def test_a_bad_header_is_refused_before_its_body(kind, size):
    with pytest.raises(frames.ProtocolError):
        frames.FrameParser().feed(frames.header(kind, size))


def client_proof(client, server):
    client.receive(server.opening[: len(MAGIC)])
    return client.receive(server.opening[len(MAGIC) :])


def test_both_ends_prove_the_token_without_sending_it():
    client, server = ClientHandshake(b"secret", "head"), ServerHandshake(b"secret", "head")
    proof = client_proof(client, server)
    answer = server.receive(proof)
    client.receive(answer)
    assert client.expected_bytes == server.expected_bytes == 0
    assert b"secret" not in server.opening + proof + answer


def test_a_wrong_token_fails_both_ends():
    client, server = ClientHandshake(b"wrong", "head"), ServerHandshake(b"secret", "head")
    with pytest.raises(AuthenticationError):
        server.receive(client_proof(client, server))
    with pytest.raises(AuthenticationError, match="ACTORRT_TOKEN"):
        client.receive(server.refusal)


def test_a_proof_cannot_be_replayed_or_reflected():
    client, server = ClientHandshake(b"secret", "head"), ServerHandshake(b"secret", "head")
    proof = client_proof(client, server)
    with pytest.raises(AuthenticationError):
        ServerHandshake(b"secret", "head").receive(proof)
    with pytest.raises(AuthenticationError):
        client.receive(proof[32:])


def test_another_service_or_version_is_noticed():
    with pytest.raises(frames.ProtocolError, match=r"not actorrt's a\.1"):
        client_proof(ClientHandshake(b"secret", "a.1"), ServerHandshake(b"secret", "a.2"))
    with pytest.raises(frames.ProtocolError, match="same actorrt"):
        ClientHandshake(b"secret", "head").receive(MAGIC[:-1] + b"\x63")
