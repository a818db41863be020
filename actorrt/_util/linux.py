"""Every call that only Linux has. A port to another system changes this module.

Newer calls go through the C library, because a Python that was built for old systems, as conda's is, leaves
them out of `os`. Many GPU clouds run on gVisor, whose differences from Linux are noted where they matter.
"""

import contextlib
import ctypes
import fcntl
import functools
import mmap
import os
import socket
import sys
import time
from collections.abc import Container
from typing import ClassVar

_libc = ctypes.CDLL(None, use_errno=True)
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_prctl_with_text = _libc["prctl"]
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.fflush.argtypes = [ctypes.c_void_p]
_libc.getenv.restype = ctypes.c_void_p
_syscall = _libc.syscall
_memfd_create = getattr(_libc, "memfd_create", None)  # glibc has it from 2.27 on, and CentOS 7 has 2.17.

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_GET_NAME = 16
_PR_SET_CHILD_SUBREAPER = 36
_SYS_PIDFD_OPEN = 434
_SYS_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "ppc64le": 360}
_MFD_CLOEXEC = 1
_MEMORY_FILE_SYSTEMS = (0x01021994, 0x858458F6)  # tmpfs and ramfs.
_EXEC_S_MAX = 5.0
_TCP_ESTABLISHED = 1
_SIOCOUTQ = 0x5411
_MAP_FIXED = 0x10
_MADV_POPULATE_READ = 22
_PRESENT_OR_SWAPPED, _FILE_PAGE = 0xC0, 0x20
_INHERITED_STATUS = (
    b"Umask",
    b"Uid",
    b"Gid",
    b"Groups",
    b"Cap",
    b"NoNewPrivs",
    b"Seccomp",
    b"Mems_",
    b"THP_",
)
_NAMESPACES = {"cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"}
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


def process_name(pid: int) -> bytes:
    """As `set_process_name` has cut it. It is empty once the process has ended."""
    try:
        return _read(f"/proc/{pid}/comm").removesuffix(b"\n")
    except OSError:
        return b""


def describe_process() -> str:
    """This process's name and id, for an error. It opens no file, as none may be left."""
    name = ctypes.create_string_buffer(16)
    _prctl_with_text(_PR_GET_NAME, name)
    return f"Process {name.value.decode(errors='replace')} (pid {os.getpid()})"


def prefer_as_oom_victim(pid: int) -> None:
    """When memory runs out, the kernel kills this process or its children first. This needs no privilege."""
    with contextlib.suppress(OSError):
        fd = os.open(f"/proc/{pid}/oom_score_adj", os.O_WRONLY)
        try:
            os.write(fd, b"1000")
        finally:
            os.close(fd)


def yield_on_waking() -> None:
    """When this thread is woken, it waits its turn instead of taking the core of whoever woke it."""
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def lower_thread_priority() -> None:
    """For this thread alone, which then gets a tenth of a core that others want."""
    with contextlib.suppress(OSError):
        os.nice(10)


def flush_c_streams() -> None:
    _libc.fflush(None)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _stat(pid: int) -> list[bytes]:
    """The fields of a process's `stat` file that follow its name, beginning with its state."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _listed_children(pid: int, thread: int) -> list[int]:
    """That thread's children, and perhaps more: gVisor adds their threads, and some kernels list none."""
    try:
        return list(map(int, _read(f"/proc/{pid}/task/{thread}/children").split()))
    except FileNotFoundError:
        return _all_pids()


def _is_child(candidate: int, parent: int) -> bool:
    """False for a thread, since a signal to its id would reach the whole of its process."""
    try:
        status = _read(f"/proc/{candidate}/status")
    except OSError:
        return False
    return b"\nTgid:\t%d\n" % candidate in status and b"\nPPid:\t%d\n" % parent in status


def child_pids(apart_from: Container[int] = ()) -> set[int]:
    """The child processes of this process's main thread, which is where orphans land."""
    pid = os.getpid()
    return {
        child for child in _listed_children(pid, pid) if child not in apart_from and _is_child(child, pid)
    }


def start_ticks(pid: int) -> int | None:
    """When a process started, counted from boot, so that setting the clock does not change it."""
    try:
        return int(_stat(pid)[19])
    except OSError:
        return None


def is_running(pid: int, since_ticks: int) -> bool:
    """Whether the process with these `start_ticks` still runs. A zombie does not."""
    try:
        stat = _stat(pid)
    except OSError:
        return False
    return stat[0] != b"Z" and int(stat[19]) == since_ticks


def is_stopped(pid: int) -> bool:
    return _stat(pid)[0] in (b"T", b"t")


def main_thread_written_bytes(pid: int) -> int:
    """By `write` and its kin, but not by `send`. It is 0 where the kernel keeps no count."""
    try:
        return int(_read(f"/proc/{pid}/task/{pid}/io").partition(b"wchar:")[2].split()[0])
    except (OSError, IndexError):
        return 0


def descendants(pid: int) -> list[tuple[int, str]]:
    """The pid and name of each live process beneath one, nearest first."""
    found, parents = [], [pid]
    for parent in parents:
        with contextlib.suppress(OSError):
            threads = map(int, os.listdir(f"/proc/{parent}/task"))
            for child in sorted({child for thread in threads for child in _listed_children(parent, thread)}):
                if _is_child(child, parent) and _stat(child)[0] != b"Z":
                    found.append((child, _read(f"/proc/{child}/comm").decode(errors="replace").strip()))
                    parents.append(child)
    return found


def command_of(pid: int) -> list[str]:
    """A process's arguments, or none once it has ended."""
    deadline_s = time.monotonic() + _EXEC_S_MAX
    try:
        # `Popen` returns partway through the child's `exec`, before the kernel has set its arguments.
        while not (words := _read(f"/proc/{pid}/cmdline")):
            if _stat(pid)[0] == b"Z" or time.monotonic() > deadline_s:
                return []
            time.sleep(0.001)
    except OSError:
        return []
    return os.fsdecode(words).split("\0")


def files_open_for_writing(pid: int, folder: str) -> list[str]:
    """The files under `folder`, a path without links, that a process has open for writing."""
    paths = []
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                path = os.readlink(f"/proc/{pid}/fd/{fd}")
                if path.startswith(f"{folder}/") and os.path.isfile(path):
                    flags = _read(f"/proc/{pid}/fdinfo/{fd}").partition(b"flags:")[2].split()[0]
                    paths += [path] if int(flags, 8) & os.O_ACCMODE else []
    return paths


def process_ticks() -> int:
    """The CPU time of all visible processes, and of the children that they have reaped."""
    ticks = 0
    for pid in _all_pids():
        with contextlib.suppress(OSError):
            ticks += sum(map(int, _stat(pid)[11:15]))
    return ticks


def descriptor_path(pid: int, fd: int) -> str:
    """Opens a file that a process of this user has open, even one with no name."""
    return f"/proc/{pid}/fd/{fd}"


def descriptors_like(fd: int) -> list[int]:
    """This process's descriptors of the same pipe or file, that one included."""
    found, status = [], os.fstat(fd)
    for other in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            found += [other] * os.path.samestat(os.fstat(other), status)
    return found


def mapped_code() -> list[str]:
    """The program and the shared libraries that this process has mapped."""
    lines = (it for it in _read("/proc/self/maps").splitlines() if b" r-xp " in it and b"/memfd:" not in it)
    return [os.fsdecode(line[line.index(b"/") :]) for line in lines if b"/" in line]


def find_deleted_code() -> str | None:
    """One of those that was deleted or replaced since."""
    return next((path for path in mapped_code() if path.endswith(" (deleted)")), None)


def peer_user(sock: socket.socket) -> int:
    """The effective user id of the other end of a local socket."""
    return int.from_bytes(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[4:8], sys.byteorder)


def describe_inheritance() -> list[object]:
    """What a child gets from this process: its user, rights, cgroups, namespaces, limits and scheduling."""
    import resource

    status, root, umask = _read("/proc/self/status"), os.stat("/"), None
    if b"\nUmask:" not in status:  # Only then, since this may affect another thread's new file.
        os.umask(umask := os.umask(0o077))
    found: list[object] = [
        *(umask, root.st_dev, root.st_ino, sorted(os.sched_getaffinity(0))),
        *(os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0)),
        *(
            resource.getrlimit(number)
            for name, number in vars(resource).items()
            if name.startswith("RLIMIT_")
        ),
        *(line for line in status.splitlines() if line.startswith(_INHERITED_STATUS)),
        *map(_scope, sorted(set(os.listdir("/proc/self/ns")) & _NAMESPACES)),
    ]
    for name in ("cgroup", "attr/current", "personality", "oom_score_adj"):
        with contextlib.suppress(OSError):
            found.append(_read(f"/proc/self/{name}"))
    with contextlib.suppress(OSError, IndexError), open("/proc/self/numa_maps", "rb", buffering=0) as maps:
        found.append(maps.read(256).split()[1])  # The policy that `numactl` sets.
    return found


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
    fd: int = _syscall(_SYS_PIDFD_OPEN, pid, 0)
    return None if fd < 0 else fd


def local_socket_path(name: str) -> str:
    """An abstract name: it has no file, so it cannot be left behind."""
    return f"\0{name}"


def initial_environment() -> dict[bytes, bytes]:
    """The variables that this process started with, whatever it has done to them since."""
    try:
        entries = (entry.partition(b"=") for entry in _read("/proc/self/environ").split(b"\0"))
    except PermissionError:  # It has changed its user.
        return dict(os.environb)
    return {name: value for name, equals, value in entries if equals}


def overwrite_variable(name: str) -> None:
    """Zero a variable's value in place, since /proc shows the first values even after they are unset."""
    if address := _libc.getenv(os.fsencode(name)):
        ctypes.memset(address, 0, len(ctypes.string_at(address)))


def local_socket_scope() -> str:
    """Equal in two processes exactly when they can reach each other's local sockets."""
    return _scope("net")


def pid_scope() -> str:
    """Equal in two processes exactly when a process id means the same to both."""
    return _scope("pid")


def _scope(namespace: str) -> str:
    try:
        boot = _read("/proc/sys/kernel/random/boot_id").decode().strip()
    except FileNotFoundError:  # An older gVisor.
        boot_time = _read("/proc/stat").partition(b"\nbtime ")[2].split()[0].decode()
        boot = f"{socket.gethostname()}-{boot_time}"
    number = os.stat(link := f"/proc/self/ns/{namespace}").st_ino
    # An older gVisor makes up new numbers for every process, and then the two disagree.
    return f"{boot}/{number if os.readlink(link) == f'{namespace}:[{number}]' else 0}"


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
    try:
        return int.from_bytes(fcntl.ioctl(fd, _SIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:  # gVisor does not tell.
        return 0


def create_shared_memory(size: int, name: str = "actorrt") -> int:
    """A descriptor of nameless memory, which is freed with its last descriptor or mapping."""
    if _memfd_create:
        fd: int = _memfd_create(name.encode(), _MFD_CLOEXEC)
    else:
        fd = _syscall(_SYS_MEMFD_CREATE[os.uname().machine], name.encode(), _MFD_CLOEXEC)
    if fd < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"Cannot create shared memory: {os.strerror(code)}")
    try:
        os.ftruncate(fd, size)
    except OSError:
        os.close(fd)
        raise
    return fd


def prefault(address: int, size: int) -> None:
    """Enter mapped pages into the page table in one go. Before Linux 5.14 this does nothing."""
    _libc.madvise(address - address % mmap.PAGESIZE, size, _MADV_POPULATE_READ)


def is_in_memory(path: str) -> bool:
    """Whether the files at this path take memory, as those of a tmpfs do."""
    fields = (ctypes.c_long * 32)()  # A `struct statfs`, which begins with the file system's type.
    return _libc.statfs(os.fsencode(path), fields) == 0 and fields[0] in _MEMORY_FILE_SYSTEMS


def find_shared_memory(pid: int, name: str) -> str | None:
    """A path that opens the memory which another process has created under that name."""
    for fd in os.listdir(folder := f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"{folder}/{fd}").startswith(f"/memfd:{name} "):
                return f"{folder}/{fd}"
    return None


@functools.cache
def _mappings_max() -> int:
    try:
        return int(_read("/proc/sys/vm/max_map_count"))
    except OSError:
        return 65530


def mappings_are_scarce() -> bool:
    """Whether `Mapping`s take half of those that a process may have. Libraries and malloc need the rest."""
    return len(Mapping.addresses) >= _mappings_max() // 2


class Mapping:
    """Mapped memory that, unlike `mmap.mmap`, keeps no descriptor open."""

    addresses: ClassVar[set[int]] = set()

    def __init__(self, fd: int, size: int, *, private: bool = False) -> None:
        self._unmap = _libc.munmap
        self.size = 0
        flags = mmap.MAP_PRIVATE if private else mmap.MAP_SHARED
        self._address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, 0)
        if self._address == _MAP_FAILED:
            code = ctypes.get_errno()
            raise OSError(code, f"Cannot map {size} bytes of shared memory: {os.strerror(code)}")
        self.size = size
        self.addresses.add(self._address)

    def make_private(self, fd: int) -> None:
        """In place, and without a copy: from now on writes stay in this process."""
        _libc.mmap(
            self._address, self.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED, fd, 0
        )

    def is_unwritten(self) -> bool:
        """Whether a private mapping is known to have no page of its own, and so shows its file as it is."""
        pages = -(-self.size // mmap.PAGESIZE)
        try:
            with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
                entries = os.pread(pagemap.fileno(), 8 * pages, 8 * (self._address // mmap.PAGESIZE))
        except OSError:
            return False
        flags = set(entries[7 if sys.byteorder == "little" else 0 :: 8])  # The top byte of each page's entry.
        in_use = [it for it in flags if it & _PRESENT_OR_SWAPPED]
        return len(entries) == 8 * pages and bool(in_use) and all(it & _FILE_PAGE for it in in_use)

    def view(self, tenant: object = None) -> memoryview:
        """A view that keeps the mapping, and `tenant`, alive while any slice of it is."""
        exporter = (ctypes.c_ubyte * self.size).from_address(self._address)
        vars(exporter)["keeps"] = (self, tenant)
        return memoryview(exporter).cast("B")

    def __del__(self) -> None:
        if self.size:
            self.addresses.discard(self._address)
            self._unmap(self._address, self.size)
