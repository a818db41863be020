"""The far end of the echo and fork floors: a forked process that answers on uvloop."""

import os
import socket
import traceback

import uvloop

from benchmarks.floors.framing import frame, split


def fork_server(*, answer_once: bool = False, over_tcp: bool = False) -> tuple[int, socket.socket]:
    """The id of a new server, and a socket to it. It exits when that is closed, at the latest."""
    near, far = _tcp_pair() if over_tcp else socket.socketpair()
    if pid := os.fork():
        far.close()
        return pid, near
    try:
        near.close()
        _serve(far, answer_once)
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # The child must never return into its parent's code.


def _tcp_pair() -> tuple[socket.socket, socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pair = socket.create_connection(listener.getsockname()), listener.accept()[0]
    for end in pair:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return pair


def _serve(connection: socket.socket, answer_once: bool) -> None:
    """Answers `[id, value]` with the same, and `[id, None]` with its process id."""
    rest, pid = b"", os.getpid()

    def answer() -> None:
        nonlocal rest
        if not (data := connection.recv(65536)):
            os._exit(0)
        requests, rest = split(rest + data)
        replies = [frame((call_id, pid if value is None else value)) for call_id, value in requests]
        connection.sendall(b"".join(replies))
        if answer_once:
            os._exit(0)

    # A bare reader, because a transport makes a new child copy many more pages.
    loop = uvloop.new_event_loop()
    loop.add_reader(connection.fileno(), answer)
    loop.run_forever()
