import errno
import subprocess
from pathlib import Path

import pytest

from actorrt import tune
from tests.support import run_script


@pytest.mark.parametrize(
    ("storage", "message"),
    [
        ("s4://bucket", "knows no s4://"),
        ("s3://", "names no bucket"),
        ("memory://runs", "one process only"),
        (Path("s3://bucket/runs"), "Give the URL as a str"),
    ],
)
async def test_a_url_that_cannot_hold_a_run_is_refused(storage, message):
    with pytest.raises(ValueError, match=message):
        await tune.run(lambda config: 0, {}, storage=storage)


def test_a_missing_s3fs_names_the_extra(tmp_path):
    source = "import sys; sys.modules['s3fs'] = None; from actorrt import tune; tune.load('s3://bucket/run')"
    assert "pip install s3fs" in run_script(tmp_path, source, check=False).stderr


def test_a_local_sweep_never_imports_fsspec(tmp_path):
    source = """
        import sys
        import actorrt
        from actorrt import tune

        def fit(config):
            actorrt.report(0, checkpoint=actorrt.new_checkpoint(), wait=True)
            return {"imported": "fsspec" in sys.modules}

        results = actorrt.block(tune.run(fit, {}, storage="runs", progress=False))
        trial = tune.load(results.path)[0]
        trial.checkpoint.local()
        print(trial.last_result["imported"], "fsspec" in sys.modules)
    """
    assert run_script(tmp_path, source).stdout.split() == ["False", "False"]


SAVES = """
    import actorrt
    from actorrt import tune

    def fit(config):
        (folder := actorrt.new_checkpoint()).joinpath("weights").write_text("7")
        actorrt.report({"loss": 1}, checkpoint=folder, wait=True)

    results = actorrt.block(tune.run(fit, {}, metric="loss", mode="min", name="run", storage="runs"))
    print((tune.load(results.path).best.checkpoint / "weights").read_text())
"""


def test_a_folder_that_has_no_fsync_holds_a_run_and_one_whose_fsync_fails_does_not(tmp_path):
    library = tmp_path / "no_fsync.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("no_fsync.c")], check=True
    )
    env = {"LD_PRELOAD": str(library), "FSYNC_ERRNO": str(errno.EIO)}
    assert "Input/output error" in run_script(tmp_path, SAVES, env=env, check=False).stderr
    assert run_script(tmp_path, SAVES, env={**env, "FSYNC_ERRNO": str(errno.EINVAL)}).stdout == "7\n"
