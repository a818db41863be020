import asyncio
import errno
import socket

from actorrt.wire import listener, sockets


class Exhausted(socket.socket):
    def accept(self):
        self.refused.set()
        raise OSError(errno.ENFILE, "Too many open files in system")


async def test_a_listener_that_is_closed_while_it_backs_off_stays_closed(monkeypatch):
    monkeypatch.setattr(listener, "_ACCEPT_RETRY_S", 0.05)
    loop, errors = asyncio.get_running_loop(), []
    monkeypatch.setattr(loop, "call_exception_handler", errors.append)
    address = sockets.new_local_address("test")
    sock = Exhausted(fileno=sockets.listen(address).detach())
    sock.refused = asyncio.Event()
    server = listener.Listener(sock, b"token", "test", lambda connection: None)
    with sockets.start_connecting(address):
        await sock.refused.wait()
        server.close()
    await asyncio.sleep(listener._ACCEPT_RETRY_S)  # Timers fire in order, so the retry was due first.
    assert errors == []
