import gc
import os
import shutil
import signal
import subprocess
import sys

import cloudpickle
import pytest
from hypothesis import HealthCheck, settings

import actorrt
from actorrt._util import linux
from actorrt.testing.fixtures import actorrt_cluster, actorrt_session  # noqa: F401
from tests.support import empty_the_cluster, leaving_no_process
from tests.time_limit import pytest_runtest_protocol, pytest_timeout_set_timer  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Whatever a test orphans lands here, where the check below finds it: in the xdist worker that ran it.
linux.become_subreaper()
# A shell's background job ignores Ctrl-C, and the scripts under test would inherit that.
for number in (signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)
# Hundreds of interpreters start in a run, and each would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for name in [name for name in os.environ if name.startswith(("ACTORRT_", "CUDA_", "TPU_", "SLURM_"))]:
    del os.environ[name]
# No test may ask a cloud's metadata service for credentials, whatever the developer's shell says.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true")  # Nor may MLflow report its use.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # The imports make little garbage, and looking for it takes a quarter of their time.
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """In each file, the tests that share a cluster come last and together, as any other test would end it."""
    files = {path: place for place, path in enumerate(dict.fromkeys(item.path for item in items))}
    items.sort(key=lambda item: (files[item.path], "shared_cluster" in item.fixturenames))


def pytest_collection_finish(session):
    for name in {item.module.__name__ for item in session.items}:
        cloudpickle.register_pickle_by_value(sys.modules[name])


@pytest.fixture(autouse=True)
def isolated(request, tmp_path_factory, monkeypatch):
    """Gives each test a home with no runs in it, and fails one that leaves a process behind."""
    if shares := "shared_cluster" in request.fixturenames:
        home = request.getfixturevalue("shared_home")
    else:
        actorrt.block(actorrt.shutdown())  # An earlier test may have left a shared cluster running.
        home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ACTORRT_HOME", str(home))
    with leaving_no_process(keep_cluster=shares):
        yield


@pytest.fixture(scope="session")
def fake_nvml(tmp_path_factory):
    """The environment in which pynvml and ctypes load stand-ins for NVIDIA's libraries."""
    folder = tmp_path_factory.mktemp("nvml")
    for name, library in (("fake_nvml.c", "libnvidia-ml.so.1"), ("fake_cuda.c", "libcuda.so.1")):
        source = os.path.join(os.path.dirname(__file__), "resources", name)
        subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / library, source], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(scope="module")
def offer():
    """What the clusters below have. A test file may define its own."""
    return {"num_cpus": 4, "resources": {"a": 2}}


@pytest.fixture
async def cluster(offer):
    """A new private cluster, for a test that harms it or that depends on what its templates have imported."""
    async with actorrt.init(**offer):
        yield


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    with leaving_no_process():
        yield tmp_path_factory.mktemp("home")


@pytest.fixture
async def shared_cluster(shared_home, offer):
    """As `cluster`, but neighbours in a file use the same one, which saves each up to a second."""
    await actorrt.init(**offer)
    yield
    try:
        await empty_the_cluster()
    except BaseException:
        await actorrt.shutdown()  # So that the next test does not fail too.
        raise
    finally:
        shutil.rmtree(shared_home / "runs", ignore_errors=True)
