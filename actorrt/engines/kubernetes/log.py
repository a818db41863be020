"""Following a pod's log across broken streams."""

from datetime import datetime


class PodLog:
    """Yields each line of a pod's log once. A resumed stream repeats the lines of its first second."""

    def __init__(self) -> None:
        self.is_read = False
        self.failing_since_s: float | None = None
        self._second: datetime | None = None
        self._count = self._to_skip = 0  # Of the lines since that second began.
        self._rest = b""

    def resume(self) -> dict[str, str]:
        """The parameters of the next stream."""
        self._to_skip, self._rest = self._count, b""
        return {"timestamps": "true", **({"sinceTime": self._second.isoformat()} if self._second else {})}

    def take(self, data: bytes) -> bytes:
        *lines, self._rest = (self._rest + data).split(b"\n")
        return b"".join(map(self._take_line, lines))

    def _take_line(self, line: bytes) -> bytes:
        stamp, _, text = line.partition(b" ")
        try:
            second = datetime.fromisoformat(stamp.decode()).replace(microsecond=0)
        except ValueError:  # The kubelet's own remark.
            return line + b"\n"
        if self._second is None or second > self._second:
            self._second, self._count, self._to_skip = second, 0, 0
        if self._to_skip:
            self._to_skip -= 1
            return b""
        self._count += second == self._second
        return text + b"\n"
