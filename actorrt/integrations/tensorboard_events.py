"""The records of an event file. Importing this imports TensorBoard."""

import io
import math
import time
from collections.abc import Iterable
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from actorrt.integrations.subjects import Position, Snapshot, step_of
from actorrt.runs.formatting.numbers import reported_numbers
from actorrt.runs.formatting.text import printable
from actorrt.storage.metrics import added_time


def beginning(snapshot: Snapshot) -> bytes:
    """Its START has a running TensorBoard drop what it read from the file that this one replaces."""
    began_s = added_time(snapshot.history[0], "timestamp") if snapshot.history else time.time()
    start = plugin_data_pb2.SessionStartInfo(start_time_secs=began_s)
    for name, value in snapshot.config.items():
        field = start.hparams[printable(name)]
        if isinstance(value, bool):
            field.bool_value = value
        elif isinstance(value, int | float) and math.isfinite(value):  # Its page gets these as JSON.
            field.number_value = value
        else:
            field.string_value = printable(str(value))
    return _records(
        [
            Event(wall_time=began_s, file_version="brain.Event:2"),
            Event(wall_time=began_s, step=0, session_log=SessionLog(status=SessionLog.START)),
            _hparams_event(began_s, metadata.SESSION_START_INFO_TAG, session_start_info=start),
        ]
    )


def scalars(results: Iterable[dict[str, Any]]) -> bytes:
    return _records(
        Event(wall_time=added_time(result, "timestamp"), step=step_of(result), summary=Summary(value=values))
        for result in results
        if (values := _values(result))
    )


def ending(snapshot: Snapshot) -> bytes:
    """Empty until it has ended, and from then on the same each time."""
    if snapshot.state not in ("finished", "failed"):
        return b""
    ended_s = Position.end_of(snapshot.history).timestamp
    status = api_pb2.STATUS_SUCCESS if snapshot.state == "finished" else api_pb2.STATUS_FAILURE
    end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=ended_s)
    return _records([_hparams_event(ended_s, metadata.SESSION_END_INFO_TAG, session_end_info=end)])


def _values(result: dict[str, Any]) -> list[Any]:
    numbers = ((name, number) for name, number in reported_numbers(result) if name != "step")
    return [Summary.Value(tag=printable(name) or "_", simple_value=number) for name, number in numbers]


def _hparams_event(time_s: float, tag: str, **info: Any) -> Any:
    described = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**info))
    value = Summary.Value(tag=tag, metadata=described, tensor=metadata.NULL_TENSOR)
    return Event(wall_time=time_s, summary=Summary(value=[value]))


def _records(events: Iterable[Any]) -> bytes:
    writer = RecordWriter(buffer := io.BytesIO())
    for event in events:
        writer.write(event.SerializeToString())
    return buffer.getvalue()
