"""Whatever a call carries arrives as it was sent, by whichever way it travels."""

import socket
from http import HTTPMethod, HTTPStatus

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from actorrt.actors import call_protocol
from actorrt.wire import frames, shared_memory
from actorrt.wire.connection import Connection

EDGES = [-(1 << 63) - 1, -(1 << 63), (1 << 64) - 1, 1 << 64, "\ud800", "\0", -0.0]
LOOKALIKES = [bytearray(b"a"), (1,), HTTPStatus.OK, HTTPMethod.GET, np.float64(1)]  # To msgpack.
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.sampled_from(EDGES)
texts = st.text(st.sampled_from("aé€😀\udc80"))
nested = st.recursive(
    scalars | texts | st.binary().map(bytearray),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | texts, inner),
    max_leaves=5,
)
sizes = st.sampled_from([1 << 15, shared_memory.SHARED_BYTES_MIN, shared_memory.SHARED_BYTES_MIN + 1])
large = st.builds(lambda make, size: make(size), st.sampled_from([bytes, "é".__mul__, np.arange]), sizes)
arguments = st.lists(scalars | texts | nested | large, max_size=3).map(tuple)


def exactly(value):
    """Unlike equality, this tells 1 from True, a tuple from a list, and 0.0 from -0.0."""
    return (value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)


@given(st.lists(arguments, min_size=1, max_size=3), st.booleans())
@example([(value,) for value in EDGES + LOOKALIKES], False)  # Alone, so that none is pickled for another.
def test_values_arrive_in_order_with_their_types(sent, shares_memory):
    received = []

    def on_messages(messages):
        received.extend(list(map(exactly, call_protocol.decode(message[0], message))) for message in messages)

    near, far = socket.socketpair()
    near.setblocking(False)
    far.settimeout(60)
    sender, receiver = (Connection(end, on_messages, lambda error: None) for end in (near, far))
    sender.is_local = shares_memory
    try:
        for values in sent:
            payload, buffers = call_protocol.encode(values)
            if buffers is None:
                sender.write(frames.pack([payload]))
            else:
                sender.write_buffers([payload], buffers)
        while len(received) < len(sent):
            assert receiver.read()
    finally:
        sender.close()
        receiver.close()
    assert received == [list(map(exactly, values)) for values in sent]


@given(scalars.filter(lambda value: call_protocol.encode((value,))[0] == (value,)), st.integers(1020, 1030))
def test_long_arrays_are_read_like_short_ones(value, length):
    assert repr(frames.unpack(frames.pack([[value] * length]))) == repr([[value] * length])
