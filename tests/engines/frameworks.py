"""What the tests of Lightning, Hugging Face and TensorFlow share."""

import pytest

import actorrt
from actorrt import train
from tests.support import leaving_no_process


@pytest.fixture(scope="module")
def isolated(tmp_path_factory):
    """A module that imports this has one cluster, so that its templates import a framework only once."""
    with pytest.MonkeyPatch.context() as patch, leaving_no_process():
        patch.setenv("ACTORRT_HOME", str(tmp_path_factory.mktemp("home")))
        actorrt.block(actorrt.init(num_cpus=4, num_gpus=0))
        yield


def on_two_ranks(fit, max_failures=0, **config):
    return actorrt.block(train.run(fit, config, num_workers=2, backend="torch", max_failures=max_failures))
