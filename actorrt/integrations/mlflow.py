"""An MLflow run for each trial or training run. Its tags say which it is, and how far it is written."""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import Any

from actorrt.integrations.subjects import Position, Snapshot, identity_of, step_of
from actorrt.integrations.tracker import Tracker, Writer
from actorrt.runs.formatting.numbers import reported_numbers
from actorrt.runs.formatting.text import printable
from actorrt.storage.metrics import added_time

_RUN_TAG = "actorrt.run"
_TRIAL_TAG = "actorrt.trial"
_POSITION_TAG = "actorrt.position.v1"
_ERROR_TAG = "actorrt.error"
_STATUS = {"running": "RUNNING", "stopped": "KILLED", "finished": "FINISHED", "failed": "FAILED"}
_KEY_CHARS_MAX = 200
_VALUE_CHARS_MAX = 5_000


class MLflowCallback(Tracker):
    """A callback that logs each trial or training run as an MLflow run.

    Pass it in `callbacks` to `tune.run` or `train.run`. Its `write(results)` method copies a past run.
    It turns off MLflow's telemetry in this process, unless `MLFLOW_DISABLE_TELEMETRY` is set.

    The MLflow run is found again by its tags `actorrt.run` and `actorrt.trial`, and one that you delete
    stays deleted. A failure's cause is in the tag `actorrt.error`. MLflow's params cannot change, so a later
    value is in the tag `actorrt.config.<name>`. A name that MLflow refuses, such as `acc@1`, gets
    underscores and a short hash.

    Args:
        tracking_uri: Where MLflow stores runs. The default is MLflow's own, such as `MLFLOW_TRACKING_URI`.
        experiment: The name of the MLflow experiment. The default is the name of the run.
        tags: Tags to set on every MLflow run.

    Example:
        ```python
        from actorrt.integrations import MLflowCallback

        callback = MLflowCallback("sqlite:///mlflow.db", experiment="lr")
        await tune.run(lambda config: {"loss": 0.5}, {}, callbacks=[callback])
        ```
    """

    def __init__(
        self,
        tracking_uri: str | None = None,
        *,
        experiment: str | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        super().__init__()
        for name, value in (("tracking_uri", tracking_uri), ("experiment", experiment)):
            if not isinstance(value, str | None):
                raise TypeError(f"{name} must be a string, not {value!r}.")
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # Or it reports its use to its makers.
        try:
            import mlflow
        except ImportError as error:
            raise ImportError("This needs MLflow: pip install mlflow.") from error
        self._client = mlflow.MlflowClient(tracking_uri)
        self._experiment = experiment
        self._tags = {_key(str(name)): _text(value) for name, value in (tags or {}).items()}

    def _open(self, run: str) -> Writer:
        name = printable(run.rpartition("/")[2])
        experiment_id = self._experiment_id(self._experiment or name)
        tags = {**self._tags, "actorrt.path": _text(run), _RUN_TAG: identity_of(run)}
        return _Runs(self._client, experiment_id, name, tags).write

    def _experiment_id(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        if (found := self._client.get_experiment_by_name(name)) is None:
            try:
                return str(self._client.create_experiment(name))
            except MlflowException:  # Another run may have been quicker.
                if (found := self._client.get_experiment_by_name(name)) is None:
                    raise
        if found.lifecycle_stage != "active":
            raise ValueError(
                f"MLflow's experiment {name!r} is deleted. Restore it, or give another `experiment`."
            )
        return str(found.experiment_id)


@dataclass
class _Known:
    """What MLflow has of one trial."""

    id: str
    is_deleted: bool
    status: str
    position: Position
    params: dict[str, str]
    tags: dict[str, str]

    @classmethod
    def of(cls, run: Any) -> "_Known":
        length, timestamp = run.data.tags.get(_POSITION_TAG, "0 0").split()
        position, info = Position(int(length), float(timestamp)), run.info
        is_deleted = info.lifecycle_stage != "active"
        return cls(info.run_id, is_deleted, info.status, position, dict(run.data.params), dict(run.data.tags))


class _Runs:
    def __init__(self, client: Any, experiment_id: str, name: str, tags: dict[str, str]) -> None:
        self._client, self._experiment_id, self._name, self._tags = client, experiment_id, name, tags
        self._known: dict[str, _Known] | None = self._search()

    def write(self, snapshot: Snapshot) -> None:
        # A request that failed may have taken effect, so the next write asks again.
        known, self._known = self._search() if self._known is None else self._known, None
        if snapshot.trial_id not in known:
            known[snapshot.trial_id] = self._create(snapshot)
        if not known[snapshot.trial_id].is_deleted:
            self._update(known[snapshot.trial_id], snapshot)
        self._known = known

    def _search(self) -> dict[str, _Known]:
        from mlflow.entities import ViewType

        known, token = {}, None
        query = f"tags.`{_RUN_TAG}` = '{self._tags[_RUN_TAG]}'"
        while True:
            page = self._client.search_runs([self._experiment_id], query, ViewType.ALL, page_token=token)
            known.update({run.data.tags.get(_TRIAL_TAG, ""): _Known.of(run) for run in page})
            if not (token := page.token):
                return known

    def _create(self, snapshot: Snapshot) -> _Known:
        tags, name, began_ms = self._tags, self._name, None
        if snapshot.trial_id:
            tags, name = {**tags, _TRIAL_TAG: snapshot.trial_id}, f"{name}-{snapshot.trial_id}"
        if snapshot.history:
            first = snapshot.history[0]
            began_ms = _milliseconds(added_time(first, "timestamp") - added_time(first, "time_total_s"))
        return _Known.of(self._client.create_run(self._experiment_id, began_ms, tags, name))

    def _update(self, run: _Known, snapshot: Snapshot) -> None:
        from mlflow.entities import Metric, Param, RunTag

        results = _unwritten(snapshot, run.position)
        position = Position.end_of(snapshot.history) if results else run.position
        metrics = [
            Metric(_key(name), number, _time_ms(result, run.position), step_of(result))
            for result in results
            for name, number in reported_numbers(result)
            if name != "step"
        ]
        params, tags = _news(run, snapshot)
        if metrics or params:
            self._client.log_batch(
                run.id, metrics, [Param(*item) for item in params.items()], synchronous=True
            )
        if results:  # Only now, as a large batch goes in several requests.
            tags[_POSITION_TAG] = f"{position.length} {position.timestamp!r}"
        if tags:
            self._client.log_batch(run.id, tags=[RunTag(*item) for item in tags.items()], synchronous=True)
        run.position, run.params, run.tags = position, run.params | params, run.tags | tags
        if run.status != (status := _STATUS[snapshot.state]):
            if status == "RUNNING":
                self._client.update_run(run.id, status)
            else:
                self._client.set_terminated(run.id, status, _milliseconds(position.timestamp) or None)
            run.status = status


def _unwritten(snapshot: Snapshot, position: Position) -> list[dict[str, Any]]:
    """MLflow cannot forget a value, so after a rewind the new ones join the old, at later times."""
    if position.is_on(snapshot.history):
        return snapshot.history[position.length :]
    own = snapshot.history[snapshot.inherited_count :]
    if not own and snapshot.state == "finished":  # It took over a last checkpoint, and ends with that result.
        return snapshot.history[-1:]
    return [result for result in own if added_time(result, "timestamp") > position.timestamp]


def _time_ms(result: dict[str, Any], position: Position) -> int:
    """MLflow shows a step's latest value, and a donor's result may be older than those that it replaces."""
    time_s = added_time(result, "timestamp")
    return _milliseconds(time_s) if time_s >= position.timestamp else _milliseconds(position.timestamp) + 1


def _news(run: _Known, snapshot: Snapshot) -> tuple[dict[str, str], dict[str, str]]:
    """The params and tags that it lacks. A param cannot change, so a later value becomes a tag."""
    params, tags = {}, {}
    for name, value in snapshot.config.items():
        key, text = _key(name), _text(value)
        if key not in run.params:
            params[key] = text
        elif text != run.tags.get(tag := f"actorrt.config.{key}", run.params[key]):
            tags[tag] = text
    if (error := _text(snapshot.error.partition("\n")[0])) != run.tags.get(_ERROR_TAG, ""):
        tags[_ERROR_TAG] = error
    return params, tags


def _key(name: str) -> str:
    """A name that MLflow takes. One that had to change gets a hash, so that no two become the same."""
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    key = "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)[:_KEY_CHARS_MAX]
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return key if key == name else f"{key}-{digest[:6]}"


def _text(value: Any) -> str:
    return printable(str(value))[:_VALUE_CHARS_MAX]


def _milliseconds(time_s: float) -> int:
    return int(time_s * 1000)
