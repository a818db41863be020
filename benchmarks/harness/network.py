"""The loopback-only network in which measurements run."""

import fcntl
import socket
import struct

_SIOCGIFFLAGS = 0x8913
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1
_IFREQ = struct.Struct("16sH22x")


def bring_up_loopback() -> None:
    _control(_SIOCSIFFLAGS, "lo", _control(_SIOCGIFFLAGS, "lo") | _IFF_UP)


def require_only_loopback() -> None:
    # Some kernels put tunnel devices in every namespace. They stay down, and so lead nowhere.
    up = [name for _, name in socket.if_nameindex() if _control(_SIOCGIFFLAGS, name) & _IFF_UP]
    if up != ["lo"]:
        raise SystemExit(
            f"A measurement needs a network with only loopback, but this one has {up}. "
            "Run it through `python -m benchmarks`."
        )


def _control(request: int, interface: str, flags: int = 0) -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        return _IFREQ.unpack(fcntl.ioctl(handle, request, _IFREQ.pack(interface.encode(), flags)))[1]
