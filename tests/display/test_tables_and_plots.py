"""Results as tables and plots. They are folded from journal records, as `load` does."""

import math
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from actorrt import train, tune
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.records import GroupStarted
from actorrt.elastic.summary import ElasticSummary
from actorrt.runs.configs import pack_config
from actorrt.runs.records import Begun, Reported
from actorrt.train.controller import TRAINING
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.records import TrialAdded, TrialFailed, TrialTerminated

ODD = "<script>alert(1)</script> $\\frac$ &amp;"


def results_of(trials, metric="loss", mode="min", run="/runs/a"):
    """Each trial is a config, its reports, and maybe an error."""
    ledger = SweepLedger(
        run, {"seed": 0, "metric": metric, "mode": mode, "parameters": [], "checkpoints": {}}
    )
    for number, (config, reports, *error) in enumerate(trials):
        ledger.apply(TrialAdded(number, pack_config(config), True, {}))
        for iteration, report in enumerate(reports, 1):
            ledger.apply(Reported(number, {**report, "training_iteration": iteration}))
        ledger.apply(
            TrialFailed(number, "ValueError", error[0], error[0]) if error else TrialTerminated(number)
        )
    return tune.Results(ledger)


def result_of(reports, config=None, starts=(0,)):
    ledger = ElasticLedger("/runs/b", {})
    ledger.apply(Begun(pack_config(config or {}), 0.0))
    for generation, iteration in enumerate(starts):
        ledger.apply(GroupStarted(0, generation, ["node"], iteration, 0.0))
    for iteration, report in enumerate(reports, 1):
        added = {"training_iteration": iteration, "time_total_s": iteration / 2, "timestamp": 0.0}
        ledger.apply(Reported(0, report | added))
    return train.Result(ElasticSummary(TRAINING, ledger))


def losses(*values):
    return [{"loss": value, "val": {"score": 10 * value}} for value in values]


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.rows, self.text = set(), [], ""
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        self.text += data + "\n"
        if self.lasttag in ("td", "th"):
            self.rows[-1].append(data)


def lines_of(panel):
    return {line.get_label(): line.get_xydata().tolist() for line in panel.lines}


SWEEP = [
    ({"lr": 1}, losses(9, 5)),
    ({"lr": 2}, losses(1, 0), "boom"),
    ({"lr": 3}, losses(8, math.nan)),
    ({"lr": 4}, losses(7, 2)),
    ({"lr": 5}, losses(6)),
]


def test_the_table_has_the_best_first_and_counts_errors():
    assert Page(results_of(SWEEP)).rows == [
        ["trial", "status", "lr", "iter", "loss", "val/score"],
        ["00003", "TERMINATED", "4", "2", "2", "20"],
        ["00000", "TERMINATED", "1", "2", "5", "50"],
        ["00004", "TERMINATED", "5", "1", "6", "60"],
        ["00001", "ERROR", "2", "2", "0", "0"],
        ["00002", "TERMINATED", "3", "2", "nan", "nan"],
        ["error", "count", "first"],
        ["ValueError: boom", "1", "00001"],
    ]
    assert Page(results_of(SWEEP, mode="max")).rows[1][0] == "00004"
    assert Page(results_of(SWEEP, None, None)).rows[1][0] == "00000"
    assert "0/0 trials" in Page(results_of([])).text


def test_users_text_stays_text():
    results = results_of([({ODD: "<b>x</b>"}, [{ODD: 1, "note": "<b>"}], ODD)], ODD, run=f"/{ODD}")
    result = result_of([{ODD: 1, "note": "<b>"}], {ODD: "<b>x</b>"})
    for shown in (results, results[0], result):
        page = Page(shown)
        assert not page.tags & {"script", "b"} and ODD in page.text and "<b>x</b>" in page.text
    assert results.plot()._repr_png_() and result.plot()._repr_png_()  # As math, the name would not parse.


def test_the_table_of_a_large_sweep_is_short():
    wide = {f"fixed{n}": "x" * 1000 for n in range(20)}
    results = results_of(
        ({**(wide if n > 19_900 else {}), "n": n}, [{"loss": -n}], *[f"error {chr(0x4E00 + n)}"] * (n < 500))
        for n in range(20_000)
    )
    page = Page(results)
    assert len(results._repr_html_()) < 20_000 and "20000/20000 trials done, 500 failed" in page.text
    assert page.rows[1][:3] == ["19999", "TERMINATED", "19999"] and "and 495 other causes" in page.text


def test_the_plot_marks_the_best_trial_and_the_best_so_far():
    curves, outcomes = results_of(SWEEP).plot().axes
    assert lines_of(curves)["best: trial 00003"] == [[1, 7], [2, 2]]
    assert [len(lines.get_paths()) for lines in curves.collections] == [4, 1]
    assert lines_of(outcomes)["best so far"] == [[0, 5], [3, 2], [4, 2]]


def test_another_metric_is_ranked_only_with_a_mode():
    curves, outcomes = results_of(SWEEP).plot("val/score", log=True).axes
    assert lines_of(curves)["best: trial 00003"] == [[1, 70], [2, 20]] and curves.get_yscale() == "log"
    assert "best so far" not in lines_of(outcomes)
    curves, outcomes = results_of(SWEEP).plot("val/score", mode="max").axes
    assert "best: trial 00004" in lines_of(curves)
    assert lines_of(outcomes)["best so far"] == [[0, 50], [3, 50], [4, 60]]
    assert results_of(SWEEP, None, None).plot().axes[0].get_ylabel() == "loss"


def test_a_training_run_has_a_panel_for_each_metric_with_its_restarts():
    result = result_of(losses(3, 2, 1), starts=(0, 2))
    assert [panel.get_ylabel() for panel in result.plot().axes] == ["loss", "val/score"]
    (panel,) = result.plot("loss", x="time_total_s").axes
    assert panel.lines[0].get_xydata().tolist() == [[0.5, 3], [1, 2], [1.5, 1]]
    assert lines_of(panel)["restarted from here"][0][0] == 1


def test_a_plot_of_nothing_says_what_there_is():
    for shown in (results_of(SWEEP), result_of(losses(1))):
        with pytest.raises(ValueError, match=r"'los'.*The reports hold: loss, val/score"):
            shown.plot("los")
    for shown in (results_of([({}, [])]), results_of([], None, None), result_of([])):
        with pytest.raises(ValueError, match="no number has been reported"):
            shown.plot()


def test_a_missing_library_names_its_package():
    code = """if True:
        import sys
        sys.modules.update(matplotlib=None, tensorboard=None, mlflow=None)
        from actorrt import train, tune
        from actorrt.integrations import MLflowCallback, TensorBoardCallback
        plots = [object.__new__(cls).plot for cls in (tune.Results, train.Result)]
        for call in (*plots, TensorBoardCallback, MLflowCallback):
            try:
                call()
            except ImportError as error:
                print(str(error).partition("pip install ")[2])
    """
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert printed == ["matplotlib.", "matplotlib.", "tensorboard.", "mlflow."]
