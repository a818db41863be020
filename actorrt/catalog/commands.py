"""What a user can type to cancel a run, or to resume it."""

import os
import shlex

from actorrt.catalog.reader import RunReader


def commands_for(reader: RunReader) -> list[dict[str, str]]:
    """Each has a `label`, and a `text` that is quoted for a shell or for Python."""
    overview = reader.overview()
    if overview["state"] == "running":
        cancel = {"label": "To cancel", "text": shlex.join(["actorrt", "cancel", reader.run])}
        return [] if reader.is_old else [cancel]  # Release 0.1.0 takes no such request.
    has_failed_trials = bool(overview.get("trials", {}).get("ERROR"))
    has_failed_items = bool(overview.get("items", {}).get("failed"))
    is_finished = overview["state"] == "finished"
    if not reader.kind.is_resumable or (is_finished and not (has_failed_trials or has_failed_items)):
        return []
    goal = "To retry what failed" if is_finished else "To resume"
    return [_resuming(reader, goal, has_failed_trials and overview["state"] in ("finished", "failed"))]


def _resuming(reader: RunReader, goal: str, retries_trials: bool) -> dict[str, str]:
    """Only a command that actorrt wrote is known to resume a run. A user's script may start a new one."""
    storage, name = os.path.split(reader.run)
    match reader.settings.get("resume_command"):
        case {"run": reader.run, "folder": str(folder), "line": str(line), "retry_flag": str(flag)}:
            return {"label": goal, "text": f"cd {shlex.quote(folder)} && {line}{f' {flag}' * retries_trials}"}
    if reader.kind.name == "launch":
        flags = shlex.join([f"--run-name={name}", f"--storage={storage}"])
        return {"label": f"{goal}, launch it again with", "text": flags}
    arguments = f"name={name!r}, storage={storage!r}" + ", retry_errored=True" * retries_trials
    return {"label": f"{goal}, make the same call with", "text": arguments}
