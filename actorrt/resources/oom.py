"""Whether a process was killed for lack of memory, as far as this process's cgroup shows it."""

import contextlib
import os
from collections import deque

from actorrt.resources.host_limits import cgroup_folders, memory_limits, read_table

# A killed process needs time to give its memory back. After this long, the victim was none of ours.
EXIT_S_MAX = 30.0
_UNCLAIMED_MAX = 4096


class OomKills:
    """The cgroup counts the kernel's kills but does not name the victims, so each explains one SIGKILL."""

    def __init__(self, root: str = "/") -> None:
        self._root = root
        self._path: str | None = None
        self._count = 0
        self._unclaimed_s: deque[float] = deque(maxlen=_UNCLAIMED_MAX)
        for folder in cgroup_folders(root, "memory"):
            for name in ("memory.events", "memory.oom_control"):
                with contextlib.suppress(OSError, LookupError, ValueError):
                    self._count = read_table(folder, name)["oom_kill"]
                    self._path = os.path.join(folder, name)
                    return

    def poll(self, now_s: float) -> bool:
        """Note the time of any new kills. Returns whether the cgroup could be read."""
        if self._path is None:
            return False
        try:
            count = read_table(self._path)["oom_kill"]
        except (OSError, LookupError, ValueError):
            return False
        self._unclaimed_s += [now_s] * (count - self._count)
        self._count = count
        return True

    def explain_kill(self, started_s: float, now_s: float) -> str:
        """What to add to "was killed by SIGKILL", for a process that ran since `started_s`."""
        if not self.poll(now_s):
            return ", perhaps by the kernel for lack of memory"
        if not self._unclaimed_s or self._unclaimed_s[-1] < max(started_s, now_s - EXIT_S_MAX):
            return ""
        self._unclaimed_s.pop()
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        limit = min((limit for limit, _, _ in memory_limits(self._root)), default=physical)
        bound = f" (its cgroup allows {limit >> 20} MiB)" if limit < physical else ""
        return (
            f" because its node ran out of memory{bound}. "
            "Use less memory, run fewer workers at once, or give the node more"
        )
