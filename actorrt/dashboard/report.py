"""One run as one HTML file: the dashboard's own page, with the answers that it would ask for."""

import base64
import contextlib
import html
import re
import time
from typing import Any

from actorrt.catalog.reader import RunReader
from actorrt.dashboard import assets, importances
from actorrt.dashboard.curves import Curves
from actorrt.dashboard.run_page import changed_trials, curves_of, describe, log_of, sweep_of
from actorrt.runs.formatting.plain_json import to_json
from actorrt.runs.summary import NotFound

# Every trial has its row. These many have their curves, details and logs too.
BEST_TRIALS = 50
CAUSES = 20
_METRICS_MAX = 24
_LOGS_MAX = 8
_LOG_CHARS_MAX = 16_000
_POLICY = "default-src 'none'; script-src data: 'unsafe-inline'; style-src data:; img-src data:"


def render(reader: RunReader) -> str:
    details = describe(reader)
    snapshot = {"name": details["name"], "time": time.time(), "answers": {"": details}, "curves": {}}
    if reader.kind.name == "sweep":
        _add_trials(snapshot, reader, details)
    else:
        for metric in details["metric_names"][:_METRICS_MAX]:
            snapshot["curves"][metric] = curves_of(reader, Curves(), metric, [])
        for group in details.get("groups", [])[:_LOGS_MAX]:
            _add_logs(snapshot, reader, str(group["group"]), group["logs"])
    modules = {name: _data_url(name) for name in assets.names() if re.fullmatch(r"[\w-]+\.js", name)}
    # With no "<" in it, no text of a user's can end the element.
    data = to_json(snapshot).replace("<", "\\u003c")
    head = f"""<title>{html.escape(details["name"])} · actorrt</title>
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<!-- This file holds a copy of uPlot.\n{assets.text_of("vendor/uPlot.LICENSE")} -->
<script type="importmap">{to_json({"imports": modules})}</script>
<script type="application/json" id="snapshot">{data}</script>"""
    page = re.sub(r'"static/([^"]+)"', lambda link: f'"{_data_url(link[1])}"', assets.text_of("index.html"))
    return page.replace("<title>actorrt</title>", head)


def _add_trials(snapshot: dict[str, Any], reader: RunReader, details: dict[str, Any]) -> None:
    snapshot["answers"]["trials"] = changed_trials(reader)
    snapshot["answers"]["importances"] = [
        {"metric": metric, "mode": mode, **importances.compute(reader, metric, mode)}
        for metric, mode in sweep_of(reader).ledger.goal.objectives.items()
    ]
    chosen = [row["id"] for row in sweep_of(reader).leaders(BEST_TRIALS)]
    for trial_id in chosen + [cause["where"][0] for cause in details["errors"][:CAUSES]]:
        trial = snapshot["answers"][f"trials/{trial_id}"] = sweep_of(reader).trial(trial_id)
        for metric in sorted(trial["metric_names"], key=lambda it: it != details["metric"])[:_METRICS_MAX]:
            snapshot["curves"].setdefault(metric, {}).update(curves_of(reader, Curves(), metric, [trial_id]))
        _add_logs(snapshot, reader, trial_id, trial["logs"])


def _add_logs(snapshot: dict[str, Any], reader: RunReader, owner: str, names: list[str]) -> None:
    for name in names[:_LOGS_MAX]:
        with contextlib.suppress(NotFound):
            log = log_of(reader, owner, name, None)
            cut = {"text": log["text"][-_LOG_CHARS_MAX:], "skipped": True}
            is_long = len(log["text"]) > _LOG_CHARS_MAX
            snapshot["answers"][f"logs/{owner}/{name}"] = log | cut if is_long else log


def _data_url(name: str) -> str:
    """Put a file in a URL. A module there has no folder, so it finds the others through the import map."""
    text = assets.text_of(name).replace(' from "./', ' from "')
    content_type = assets.CONTENT_TYPES[name[name.rindex(".") :]]
    return f"data:{content_type};charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"
