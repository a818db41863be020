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
