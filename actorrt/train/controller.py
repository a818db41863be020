"""The kinds of run that `train` starts, and their controllers."""

from actorrt.elastic.controller import ElasticController
from actorrt.runs.kinds import RunKind, changed
from actorrt.train.errors import TrainError

TRAINING = RunKind(
    "training", "training run", TrainError, lambda found, wanted: changed(found, wanted, ["checkpoints"])
)
ROLES = TRAINING._replace(name="roles", is_resumable=False)


class TrainController(ElasticController):
    kind = TRAINING


class RolesController(ElasticController):
    kind = ROLES
