"""The summary of a map."""

from collections.abc import Iterable, Sequence
from typing import Any

from actorrt.runs.causes import Fault
from actorrt.runs.records import Record
from actorrt.runs.summary import NotFound, Summary, TextTable
from actorrt.tasks.map_run.ledger import MapLedger


class MapSummary(Summary):
    ledger: MapLedger

    def folder_of(self, owner: str) -> str:
        raise NotFound("A map keeps no logs. Its tasks' output goes to its caller.")

    def history_of(self, owner: str) -> Sequence[dict[str, Any]]:
        return []

    def rows(self) -> list[dict[str, Any]]:
        """One row, with its counts. Only the call itself reads its results, since they may be pickles."""
        return [self._figures()["items"]]

    def _figures(self) -> dict[str, Any]:
        items = self.ledger.counts._asdict()
        del items["time_s"]
        return {
            "function": self.ledger.settings["function"],
            "items": items,
            "progress": self.status_line(),
            "seconds": self.ledger.seconds,
        }

    def _last_times(self) -> Iterable[float]:
        return filter(None, [self.ledger.counts.time_s])

    def _faults(self) -> Iterable[Fault]:
        return self.ledger.faults

    @property
    def heading(self) -> str:
        place = self.ledger.run and f" in {self.ledger.run}"
        return f"Map of {self.ledger.settings['function']}{place}"

    def status_line(self) -> str:
        done, reused, failed, total, rate, _ = self.ledger.counts
        parts = [f"{done:,} done" if total is None else f"{done:,} of {total:,} done"]
        if reused:
            parts.append(f"{reused:,} reused")
        if failed:
            parts.append(f"{failed:,} failed")
        if rate:
            parts.append(
                f"{rate:,.{0 if rate >= 100 else 1}f}/s" if rate >= 1 else f"one in {1 / rate:,.1f} s"
            )
        return ", ".join(parts)

    def table(self, rows_max: int, *, is_narrow: bool = False) -> TextTable:
        return TextTable([], [])

    def describe(self, record: Record) -> str | None:
        return None

    def done_and_total(self) -> tuple[int, int] | None:
        counts = self.ledger.counts
        return None if counts.total is None else (counts.done + counts.failed, counts.total)

    def conclusion(self) -> str | None:
        end = self.ledger.end
        if end and end.state != "finished" and self.kind.is_resumable:
            return "The map stopped early. The same call resumes it."
        return None
