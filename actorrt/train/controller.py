"""A training run's kind, and its controllers."""

from actorrt.runs.elastic_controller import ElasticController
from actorrt.runs.elastic_ledger import RECORDS_VERSION, RUN_KIND
from actorrt.runs.opening import RunKind, Settings, changed
from actorrt.train.errors import TrainError


def _changes(found: Settings, wanted: Settings) -> list[str]:
    return changed(found, wanted, ["checkpoints"])


TRAINING = RunKind(RUN_KIND, RECORDS_VERSION, TrainError, _changes)


class TrainController(ElasticController):
    kind = TRAINING


class RolesController(ElasticController):
    kind = TRAINING._replace(is_resumable=False)
