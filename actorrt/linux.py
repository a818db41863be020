"""Every call that only Linux has. A port to another system changes this module."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import socket
import sys

_libc = ctypes.CDLL(None, use_errno=True)
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_prctl_with_text = _libc["prctl"]
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.fflush.argtypes = [ctypes.c_void_p]

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_TCP_ESTABLISHED = 1
_SIOCOUTQ = 0x5411
_MAP_FIXED = 0x10
_MAP_FAILED = ctypes.c_void_p(-1).value


def become_subreaper() -> None:
    """Have orphaned descendants handed to this process, so that none can escape it."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_on_parent_death(signal_number: int, parent_pid: int) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal_number, 0, 0, 0)
    if os.getppid() != parent_pid:
        os.kill(os.getpid(), signal_number)


def set_process_name(name: str) -> None:
    """Set the name that `ps` and `top` show, which holds 15 bytes."""
    _prctl_with_text(_PR_SET_NAME, name.encode(errors="replace")[:15])


def yield_on_waking() -> None:
    """When this thread is woken, it waits its turn instead of taking the core of whoever woke it."""
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def flush_c_streams() -> None:
    _libc.fflush(None)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def child_pids() -> set[int]:
    """The children of this process's main thread, which is where orphans land."""
    pid = os.getpid()
    try:
        return set(map(int, _read(f"/proc/{pid}/task/{pid}/children").split()))
    except FileNotFoundError:  # A kernel built without that file.
        import psutil

        return {child.pid for child in psutil.Process().children()}


def start_ticks(pid: int) -> int | None:
    """When a process started, counted from boot, so that setting the clock does not change it."""
    try:
        return int(_read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[19])
    except OSError:
        return None


def is_stopped(pid: int) -> bool:
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[0] in (b"T", b"t")


def handles_signal(pid: int, number: int) -> bool:
    caught = _read(f"/proc/{pid}/status").partition(b"\nSigCgt:")[2].split()[0]
    return bool(int(caught, 16) >> (number - 1) & 1)


def descendants(pid: int) -> list[tuple[int, str]]:
    """The pid and name of each live process beneath one, nearest first."""
    found, parents = [], [pid]
    for parent in parents:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                for child in map(int, _read(f"/proc/{parent}/task/{thread}/children").split()):
                    name, _, rest = _read(f"/proc/{child}/stat").partition(b"(")[2].rpartition(b") ")
                    if not rest.startswith(b"Z"):
                        found.append((child, name.decode(errors="replace")))
                        parents.append(child)
    return found


def descriptor_path(pid: int, fd: int) -> str:
    """Opens a file that a process of this user has open, even one with no name."""
    return f"/proc/{pid}/fd/{fd}"


def automatic_ports() -> range:
    """The ports that the kernel hands out by itself."""
    first, last = map(int, _read("/proc/sys/net/ipv4/ip_local_port_range").split())
    return range(first, last + 1)


def other_thread_names() -> list[str]:
    """The names of all threads but the main one, those that Python does not know included."""
    names = []
    for thread in os.listdir("/proc/self/task"):
        if int(thread) != os.getpid():
            with contextlib.suppress(OSError):
                names.append(_read(f"/proc/self/task/{thread}/comm").decode(errors="replace").strip())
    return names


def loaded_library(name: str) -> ctypes.CDLL | None:
    """The shared library of that name, only if this process has already loaded it."""
    try:
        return ctypes.CDLL(name, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return None


def open_process(pid: int) -> int | None:
    """A descriptor that turns readable when the process ends; None where the kernel has none."""
    try:
        return os.pidfd_open(pid)
    except (OSError, AttributeError):
        return None


def local_socket_path(name: str) -> str:
    """An abstract name: it has no file, so it cannot be left behind."""
    return f"\0{name}"


def local_socket_scope() -> str:
    """Equal in two processes exactly when they can reach each other's local sockets."""
    boot = _read("/proc/sys/kernel/random/boot_id").decode().strip()
    return f"{boot}/{os.stat('/proc/self/ns/net').st_ino}"


def pid_scope() -> str:
    """Equal in two processes exactly when a process id means the same to both."""
    boot = _read("/proc/sys/kernel/random/boot_id").decode().strip()
    return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"


def probe_when_idle(sock: socket.socket, idle_s: int, interval_s: int, probes: int) -> None:
    """Have the kernel notice a vanished TCP peer; a peer that is merely busy still answers."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, idle_s)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval_s)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, probes)


def _tcp_info(fd: int) -> bytes:
    with socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as sock:
        return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 60)


def unacknowledged_s(fd: int) -> float:
    """How long a TCP peer's kernel has been silent while we retransmit or probe; otherwise 0."""
    info = _tcp_info(fd)
    retransmits, probes, last_ack_ms = info[2], info[3], int.from_bytes(info[56:60], sys.byteorder)
    return last_ack_ms / 1000 if retransmits or probes else 0


def unsent_bytes(fd: int) -> int:
    """What a TCP socket holds that its peer has yet to acknowledge, unless that peer has hung up."""
    if _tcp_info(fd)[0] != _TCP_ESTABLISHED:
        return 0
    return int.from_bytes(fcntl.ioctl(fd, _SIOCOUTQ, bytes(4)), sys.byteorder)


def create_shared_memory(size: int, name: str = "actorrt") -> int:
    """A descriptor of nameless memory, which is freed with its last descriptor or mapping."""
    fd = os.memfd_create(name, os.MFD_CLOEXEC)
    os.ftruncate(fd, size)
    return fd


def find_shared_memory(pid: int, name: str) -> str | None:
    """A path that opens the memory which another process has created under that name."""
    for fd in os.listdir(folder := f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"{folder}/{fd}").startswith(f"/memfd:{name} "):
                return f"{folder}/{fd}"
    return None


class Mapping:
    """Mapped memory that, unlike `mmap.mmap`, keeps no descriptor open."""

    def __init__(self, fd: int, size: int, *, private: bool = False) -> None:
        self._unmap = _libc.munmap
        self.size = 0
        flags = mmap.MAP_PRIVATE if private else mmap.MAP_SHARED
        self._address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, 0)
        if self._address == _MAP_FAILED:
            code = ctypes.get_errno()
            raise OSError(code, f"Cannot map {size} bytes of shared memory: {os.strerror(code)}")
        self.size = size

    def make_private(self, fd: int) -> None:
        """In place, and without a copy: from now on writes stay in this process."""
        _libc.mmap(
            self._address, self.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED, fd, 0
        )

    def view(self, tenant: object = None) -> memoryview:
        """A view that keeps the mapping, and `tenant`, alive while any slice of it is."""
        exporter = (ctypes.c_ubyte * self.size).from_address(self._address)
        vars(exporter)["keeps"] = (self, tenant)
        return memoryview(exporter).cast("B")

    def __del__(self) -> None:
        if self.size:
            self._unmap(self._address, self.size)
