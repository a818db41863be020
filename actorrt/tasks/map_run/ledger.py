"""A map's records, and its state as a function of them. The results themselves are in `result_files.py`."""

from typing import NamedTuple

from actorrt.errors import ActorrtError
from actorrt.runs.causes import Fault
from actorrt.runs.kinds import RunKind
from actorrt.runs.ledger import Ledger
from actorrt.runs.records import RECORDS, Begun, Record, Settings

MAP = RunKind("map", "map", ActorrtError)


@RECORDS
class Counted(NamedTuple):
    """How far the present call has got."""

    done: int  # With those that it reused, and without those that failed.
    reused: int
    failed: int
    total: int | None
    rate: float  # Items computed in a second.
    time_s: float


@RECORDS
class ItemFailed(NamedTuple):
    number: int
    type_name: str
    message: str
    traceback: str
    time_s: float | None = None


@RECORDS
class ResultsFiled(NamedTuple):
    """A file of results is complete. Its items' numbers lie between `first` and `last`."""

    call_id: str
    file_number: int
    result_count: int
    first: int
    last: int


class MapLedger(Ledger):
    def __init__(self, run: str, settings: Settings) -> None:
        super().__init__(run, settings)
        self.counts = Counted(0, 0, 0, None, 0.0, 0.0)
        self.faults: list[Fault] = []  # Of the last call.
        self.files: list[ResultsFiled] = []
        self.seconds = 0.0  # That its calls have been at work, as far as they have recorded.
        self._timed_until_s = 0.0

    def apply(self, record: Record) -> None:
        match record:
            case Counted():
                self.counts = record
                if self._timed_until_s:
                    self.seconds += max(0.0, record.time_s - self._timed_until_s)
                    self._timed_until_s = record.time_s
            case ItemFailed():
                self.faults.append(Fault(f"item {record.number}", *record[1:]))
            case ResultsFiled():
                self.files.append(record)
            case Begun():
                self.faults, self._timed_until_s = [], record.time_s
                super().apply(record)
            case _:
                super().apply(record)
