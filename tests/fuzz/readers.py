"""The reader of each kind of file, by the stem of its samples. Equal meanings give equal results."""

from pathlib import Path

from actorrt.engines.autoscaling.node_types import read_cluster_file
from actorrt.jobs.application import read_application
from actorrt.resources.labels import read_labels_file
from actorrt.tune.files.sweep_file import read_sweep_file

SAMPLES = Path(__file__).parent / "samples"


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return (type(value), _plain(vars(value))) if hasattr(value, "__dict__") else repr(value)


READERS = {
    "labels": read_labels_file,
    "sweep": lambda path: _plain(read_sweep_file(path)._replace(command_entry=None)),
    "application": read_application,
    "cluster": read_cluster_file,
}
