import os
import subprocess
import sys
import threading
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pytest

import actorrt
from actorrt.gang.messages import pack_report, unpack_report
from actorrt.gang.plain_metrics import as_metrics


def test_a_training_function_runs_on_its_own_and_keeps_nothing(tmp_path):
    folder = actorrt.new_checkpoint()
    assert list(folder.iterdir()) == []
    (folder / "epoch").write_text("0")
    actorrt.report({"loss": 1.0}, checkpoint=folder, step=np.int64(1), wait=True)
    actorrt.report(0.5, checkpoint=tmp_path)
    assert not folder.exists() and tmp_path.exists()
    assert actorrt.get_checkpoint() is None


def test_an_unreported_folder_goes_when_the_program_ends():
    code = "import actorrt; print(actorrt.new_checkpoint())"
    folder = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert "actorrt-checkpoint-" in folder and not os.path.exists(folder)


def test_metrics_become_plain_data():
    metrics = {
        "f32": np.float32(0.5),
        "f64": np.float64(0.25),
        "long": np.longdouble(2),
        "flag": np.bool_(True),
        "array": np.arange(2),
        "nested": MappingProxyType({0: (1, None), "ratio": Fraction(1, 2)}),
        "huge": 2**70,
        "file": "caf\udce9",
    }
    assert unpack_report(pack_report(as_metrics(metrics), None, 0.0, None, 0)).metrics == {
        "f32": 0.5,
        "f64": 0.25,
        "long": 2.0,
        "flag": True,
        "array": [0, 1],
        "nested": {"0": [1, None], "ratio": 0.5},
        "huge": float(2**70),
        "file": "caf\udce9",
    }
    assert as_metrics(0) == as_metrics(np.float32(0)) == {"value": 0}


@pytest.mark.parametrize(
    ("metrics", "keywords", "message"),
    [
        ({"val": {"lock": threading.Lock()}}, {}, "'val/lock' is of type lock"),
        ({1: 0.5}, {}, "name must be a string"),
        ([0.5], {}, "must be a dict"),
        ({}, {"step": 1.5}, "step must be an integer"),
        ({}, {"checkpoint": {"weights": 1}}, "path of a folder"),
        ({}, {"checkpoint": __file__}, "is not a folder"),
    ],
)
def test_a_bad_report_says_what_is_wrong(metrics, keywords, message):
    with pytest.raises((TypeError, NotADirectoryError), match=message):
        actorrt.report(metrics, **keywords)


def test_the_lists_and_arrays_of_a_report_share_one_limit():
    metrics = {"a": np.zeros((1000, 999)), "b": [{"c": np.zeros(1001)}], "d": [0] * 1000, "e": np.ones(1)}
    kept = as_metrics(metrics)
    assert (len(kept["a"]), kept["b"], len(kept["d"]), kept["e"]) == (
        1000,
        "not recorded: 1,001 values",
        1000,
        1,
    )
    with pytest.raises(ValueError, match=r"no room for 'huge' \(1,000,000,000,000 values\)"):
        actorrt.report({"huge": np.broadcast_to(0.0, (10**6, 10**6))})
