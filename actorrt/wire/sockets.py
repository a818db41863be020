"""Addresses and bare sockets. An address is `@name` on one host, or `host:port`."""

import errno
import os
import socket

from actorrt._util import descriptors, linux

_BACKLOG = 4096


def new_local_address(role: str) -> str:
    return f"@actorrt-{role}-{os.urandom(8).hex()}"


def is_local(address: str) -> bool:
    return address.startswith("@")


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise ValueError(f"{address!r} is not an address. Write it as host:port, such as 127.0.0.1:7411.")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def same_address(first: str, second: str) -> bool:
    """Whether two addresses, however their hosts are spelt, name one listener."""

    def resolved(address: str) -> set[object]:
        try:
            return {entry[4][:2] for entry in socket.getaddrinfo(*split_address(address))}
        except socket.gaierror:
            return set()

    if is_local(first) or is_local(second):
        return first == second
    return first == second or bool(resolved(first) & resolved(second))


def _open(address: str) -> tuple[socket.socket, str | tuple[str, int]]:
    while True:
        try:
            return _open_once(address)
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
            # The usual soft limit of 1,024 is less than one socket for each actor.
            if descriptors.raise_limit() == descriptors.limit():
                raise descriptors.exhausted() from None


def _open_once(address: str) -> tuple[socket.socket, str | tuple[str, int]]:
    target: str | tuple[str, int]
    if is_local(address):
        family, target = socket.AF_UNIX, linux.local_socket_path(address[1:])
    else:
        host, port = split_address(address)
        # Text would make each worker import the IDNA codec, which takes nearly 1 MB.
        found = socket.getaddrinfo(host.encode() if host.isascii() else host, port, type=socket.SOCK_STREAM)
        family, *_, resolved = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        target = (str(resolved[0]), port)
    sock = socket.socket(family)
    descriptors.leaves_room(sock.fileno())  # Lifts the soft limit before a descriptor is lost in transit.
    sock.setblocking(False)
    return sock, target


def is_unix(sock: object) -> bool:
    """Not by `sock.family`, whose conversion to an enum makes a new process copy a dozen pages."""
    return isinstance(sock, socket.socket) and super(socket.socket, sock).family == socket.AF_UNIX


def tune_tcp(sock: socket.socket) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    linux.probe_when_idle(sock, idle_s=10, interval_s=5, probes=4)


def listen(address: str) -> socket.socket:
    sock, target = _open(address)
    try:
        if not is_local(address):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(target)
        sock.listen(_BACKLOG)
    except OSError:
        sock.close()
        raise
    return sock


def start_connecting(address: str) -> socket.socket:
    """A non-blocking socket whose connection is made or under way."""
    sock, target = _open(address)
    try:
        code = sock.connect_ex(target)
        if code not in (0, errno.EINPROGRESS):
            raise OSError(code, os.strerror(code))
        if not is_local(address):
            tune_tcp(sock)
    except OSError:
        sock.close()
        raise
    return sock
