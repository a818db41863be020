"""How an agent finds its head, or learns that it is to serve it."""

import asyncio
import contextlib
import errno
import ipaddress
import socket
import time
from typing import NamedTuple

import psutil

from actorrt.cluster.discovery import resolve_address
from actorrt.launch.errors import HeadLost, LaunchError
from actorrt.launch.etcd import LEASE_S, Election
from actorrt.launch.settings import Notify, Rendezvous
from actorrt.wire import sockets

_RETRY_S = 0.1
_DIAL_S_MAX = 3.0
_NOTICE_S = 5.0
_TAKEN_S_MAX = 3.0  # Another agent listens the moment that it has bound the port.


class Head(NamedTuple):
    address: str
    own_host: str  # Where others reach this agent.
    listener: socket.socket | None  # If this agent is to serve it.


class HeadFinder:
    def __init__(self, rendezvous: Rendezvous, notify: Notify) -> None:
        self._settings = rendezvous
        self._notify = notify
        self._election = Election(rendezvous) if rendezvous.backend == "etcd" else None
        self._taken_since_s: float | None = None

    async def find(self, timeout_s: float) -> Head:
        began_s, has_told = time.monotonic(), False
        more = ", and the protocol and certificates in --rdzv-conf" if self._election else ""
        advice = f"Check that endpoint{more}."
        while True:
            try:
                return await asyncio.to_thread(self._try)
            except OSError as error:
                cause = f"{self._endpoint}: {error.strerror or error}"
            if (waited_s := time.monotonic() - began_s) > timeout_s:
                raise LaunchError(f"After {timeout_s:g} s there is no rendezvous at {cause}. {advice}")
            if waited_s > _NOTICE_S and not has_told:
                has_told = True
                self._notify(f"Waiting up to {timeout_s:g} s for the rendezvous at {cause}. {advice}")
            await asyncio.sleep(_RETRY_S)

    async def watch(self, head: Head) -> None:
        """Raise once etcd names another head. While etcd is down, the launch goes on."""
        if (election := self._election) is None:
            await asyncio.Event().wait()
            return
        absent_s = 0.0
        while True:
            await asyncio.sleep(pause_s := LEASE_S / 5)
            with contextlib.suppress(OSError):
                ask = (election.campaign, head.address) if head.listener else (election.leader,)
                leader = await asyncio.to_thread(*ask)
                absent_s = 0 if leader else absent_s + pause_s
                # After an outage of etcd, the serving agent gets a moment to claim its key again.
                if leader not in (None, head.address) or absent_s > 1.5 * pause_s:
                    raise HeadLost("The agent that served this launch has lost its lease in etcd.")

    async def resign(self) -> None:
        if self._election:
            with contextlib.suppress(OSError):  # Then the lease runs out.
                await asyncio.to_thread(self._election.resign)

    @property
    def _endpoint(self) -> str:
        settings = self._settings
        return (
            settings.host
            if settings.backend == "actorrt"
            else sockets.join_address(settings.host, settings.port)
        )

    def _try(self) -> Head:
        settings = self._settings
        if settings.backend == "actorrt":
            return self._reach(resolve_address(settings.host))
        if self._election:
            return self._elect(self._election)
        if settings.serves is not False and (head := self._serve()):
            return head
        try:
            return self._reach(self._endpoint)
        except ConnectionRefusedError:
            if self._taken_since_s and time.monotonic() - self._taken_since_s > _TAKEN_S_MAX:
                raise self._taken() from None
            raise

    def _reach(self, address: str) -> Head:
        if sockets.is_local(address):
            return Head(address, self._settings.local_addr or "127.0.0.1", None)
        with socket.create_connection(sockets.split_address(address), _DIAL_S_MAX) as probe:
            own_host = self._settings.local_addr or probe.getsockname()[0]
            peer = probe.getpeername()[0]
        if sockets.split_address(address)[0] == self._settings.host and self._is_own_alias(peer):
            own_host = self._settings.local_addr or _outward_address()
        return Head(address, own_host, None)

    def _elect(self, election: Election) -> Head:
        own_host = self._reach(self._endpoint).own_host
        listener = listen_on(own_host)
        try:
            own = sockets.join_address(own_host, listener.getsockname()[1])
            if (winner := election.campaign(own)) == own:
                return Head(own, own_host, listener)
        except BaseException:
            listener.close()
            raise
        listener.close()
        try:
            return self._reach(winner)._replace(own_host=own_host)
        except OSError as error:
            raise OSError(f"it names the head {winner}, which does not answer ({error})") from None

    def _serve(self) -> Head | None:
        settings = self._settings
        found = [
            str(entry[4][0]) for entry in socket.getaddrinfo(settings.host, None, type=socket.SOCK_STREAM)
        ]
        host = min(found, key=lambda address: ":" in address)
        is_alias = self._is_own_alias(host)
        try:
            listener = sockets.listen(sockets.join_address("0.0.0.0" if is_alias else host, settings.port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE and settings.serves:
                raise self._taken() from None
            if error.errno == errno.EADDRINUSE:
                self._taken_since_s = self._taken_since_s or time.monotonic()
                return None
            if error.errno != errno.EADDRNOTAVAIL:
                raise LaunchError(f"Cannot listen on {self._endpoint}: {error.strerror}.") from None
            if not settings.serves:
                return None
            # It was told to serve an address that only leads here, as a service's does.
            is_alias, listener = True, sockets.listen(sockets.join_address("0.0.0.0", settings.port))
        self._taken_since_s = None
        own_host = settings.local_addr or (_outward_address() if is_alias else host)
        return Head(
            sockets.join_address(own_host if is_alias else host, listener.getsockname()[1]),
            own_host,
            listener,
        )

    def _is_own_alias(self, resolved: str) -> bool:
        """Whether a name is this host's own, to which Debian gives a loopback address."""
        name = self._settings.host
        return name not in ("localhost", resolved) and ipaddress.ip_address(resolved).is_loopback

    def _taken(self) -> LaunchError:
        flag = "--master-port" if self._settings.backend == "static" else "--rdzv-endpoint"
        return LaunchError(
            f"Port {self._settings.port} on {self._settings.host} is taken. Give another in {flag}."
        )


def listen_on(host: str) -> socket.socket:
    try:
        return sockets.listen(sockets.join_address(host, 0))
    except OSError as error:
        raise LaunchError(
            f"Cannot listen on {host}: {error.strerror}. --local-addr must be an address of this host."
        ) from None


def _outward_address() -> str:
    states = psutil.net_if_stats()
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries if name in states and states[name].isup else ():
            if entry.family == socket.AF_INET and not ipaddress.ip_address(entry.address).is_loopback:
                return entry.address
    return "127.0.0.1"
