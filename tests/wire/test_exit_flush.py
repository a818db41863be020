import select
import socket

from actorrt.wire.connection import Connection
from actorrt.wire.exit_flush import finish_writing
from actorrt.wire.frames import pack


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours, theirs = socket.create_connection(listener.getsockname()), listener.accept()[0]
    ours.setblocking(False)
    return Connection(ours, print, lambda error: None), theirs


def test_a_peer_that_has_hung_up_is_not_waited_for(caplog):
    connection, theirs = tcp_pair()
    theirs.close()
    select.select([connection], [], [])
    connection.write(pack("goodbye"))
    finish_writing(0.2)
    connection.close()
    assert caplog.text == ""


def test_what_a_live_peer_never_takes_is_a_warning(caplog):
    connection, theirs = tcp_pair()
    with theirs:
        connection.write(pack(bytes(64 << 20)))
        finish_writing(0.05)
        connection.close()
    assert "never sent" in caplog.text
