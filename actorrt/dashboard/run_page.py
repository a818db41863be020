"""What the page of one run asks for beyond its summary: changed trials, curves and logs."""

from typing import Any

from actorrt.catalog.commands import commands_for
from actorrt.catalog.reader import RunReader
from actorrt.dashboard.curves import Curves
from actorrt.runs.logs import read_log
from actorrt.runs.summary import NotFound
from actorrt.tune.summary import SweepSummary

LOG_BYTES_MAX = 256 << 10


def id_of(reader: RunReader) -> str:
    """What tells a run from an earlier one of the same name. A resume keeps it."""
    return str(reader.settings.get("created_by", ""))


def describe(reader: RunReader) -> dict[str, Any]:
    return {**reader.summary.details(), "id": id_of(reader), "commands": commands_for(reader)}


def sweep_of(reader: RunReader) -> SweepSummary:
    if not isinstance(reader.summary, SweepSummary):
        raise NotFound(f"This run is a {reader.kind.noun}, which has no trials.")
    return reader.summary


def changed_trials(reader: RunReader, since: str = "") -> dict[str, Any]:
    """The trials that have changed since an earlier answer's `cursor`, or all."""
    summary = sweep_of(reader)
    epoch, liveness, revision = [*since.split("-", 2), "", ""][:3]
    seen = int(revision) if epoch == reader.epoch and revision.isdecimal() else 0
    rows = summary.rows_since(seen, with_unfinished=liveness != f"{summary.is_live:d}")
    cursor = f"{reader.epoch}-{summary.is_live:d}-{summary.ledger.revision}"
    return {"cursor": cursor, "whole": not seen, "trials": rows}


def curves_of(reader: RunReader, curves: Curves, metric: str, trial_ids: list[str]) -> dict[str, Any]:
    summary = reader.summary
    owners = trial_ids if isinstance(summary, SweepSummary) else ["run"]
    return {it: curves.thinned(f"{reader.epoch}/{it}", summary.history_of(it), metric) for it in owners}


def log_of(reader: RunReader, owner: str, name: str, start: int | None) -> dict[str, Any]:
    if name not in reader.summary.logs_of(owner):
        raise NotFound(f"There is no log {name!r} for {owner!r} in this run.")
    return read_log(reader.summary.folder_of(owner), name, start=start, bytes_max=LOG_BYTES_MAX)._asdict()
