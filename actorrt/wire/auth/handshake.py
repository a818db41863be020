"""Both ends prove that they hold the token before either parses a frame. No sockets here.

    server: MAGIC, digest of its service name, nonce
    client: nonce, HMAC("client", the server's greeting, the client's nonce)
    server: HMAC("server", the same), or zeros to refuse

The greeting names the service, such as one incarnation of one actor, so a proof is of no use at
any other listener, and a reused port is noticed.
"""

import hmac
import os
from typing import Protocol

from actorrt._util import descriptors
from actorrt.errors import AuthenticationError
from actorrt.wire.frames import ProtocolError

WIRE_VERSION = 1
MAGIC = b"actorrt" + bytes([WIRE_VERSION])
TLS_PREAMBLE = b"actorrt" + bytes([WIRE_VERSION | 0x80])
FULL = b"actorrt" + bytes([WIRE_VERSION | 0x40])  # In place of either: the server can open no more files.
_NONCE_BYTES = _PROOF_BYTES = _NAME_BYTES = 32


class Handshake(Protocol):
    opening: bytes
    expected_bytes: int  # Zero once the peer is proven.
    refusal: bytes

    def receive(self, data: bytes) -> bytes:
        """Take exactly `expected_bytes` and give the answer, or raise."""


def _proof(token: bytes, direction: bytes, transcript: bytes) -> bytes:
    return hmac.digest(token, direction + transcript, "sha256")


def _name_digest(service: str) -> bytes:
    return hmac.digest(b"service", service.encode(), "sha256")


class ServerHandshake:
    refusal = bytes(_PROOF_BYTES)

    def __init__(self, token: bytes, service: str) -> None:
        self._token = token
        self.opening = MAGIC + _name_digest(service) + os.urandom(_NONCE_BYTES)
        self.expected_bytes = _NONCE_BYTES + _PROOF_BYTES

    def receive(self, data: bytes) -> bytes:
        transcript = self.opening + data[:_NONCE_BYTES]
        if not hmac.compare_digest(data[_NONCE_BYTES:], _proof(self._token, b"client", transcript)):
            raise AuthenticationError("the peer does not hold the token")
        self.expected_bytes = 0
        return _proof(self._token, b"server", transcript)


class ClientHandshake:
    opening = refusal = b""

    def __init__(self, token: bytes, service: str) -> None:
        self._token = token
        self._service = service
        self._transcript = b""
        self.expected_bytes = len(MAGIC)

    def receive(self, data: bytes) -> bytes:
        if not self._transcript:
            self._check_magic(data)
            self._transcript, self.expected_bytes = data, _NAME_BYTES + _NONCE_BYTES
            return b""
        if self._transcript == MAGIC:
            if data[:_NAME_BYTES] != _name_digest(self._service):
                raise ProtocolError(f"what listens there is not actorrt's {self._service}")
            nonce = os.urandom(_NONCE_BYTES)
            self._transcript += data + nonce
            self.expected_bytes = _PROOF_BYTES
            return nonce + _proof(self._token, b"client", self._transcript)
        if not hmac.compare_digest(data, _proof(self._token, b"server", self._transcript)):
            raise AuthenticationError(
                "The cluster holds another token than this process. Set ACTORRT_TOKEN to the cluster's "
                "token, or ACTORRT_HOME to the folder that holds its `token` file."
            )
        self.expected_bytes = 0
        return b""

    @staticmethod
    def _check_magic(data: bytes) -> None:
        if data[:-1] != MAGIC[:-1]:
            raise ProtocolError("what listens there is not actorrt")
        if data == FULL:
            raise descriptors.peer_exhausted()
        if data == TLS_PREAMBLE:
            raise ProtocolError(
                "it uses TLS, and this process does not; set ACTORRT_TLS_CERT and ACTORRT_TLS_KEY"
            )
        if data != MAGIC:
            raise ProtocolError(
                f"the peer speaks version {data[-1]} of actorrt's protocol and this process version "
                f"{WIRE_VERSION}; install the same actorrt on both"
            )
