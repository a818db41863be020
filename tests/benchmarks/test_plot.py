from dataclasses import replace

from benchmarks.harness.plot import advantages, save_plot
from benchmarks.harness.summary import Result, Series
from tests.benchmarks.test_summary import RATE


def test_the_plot_puts_a_win_above_one_whichever_way_the_figure_points(tmp_path):
    figures = {"actorrt": Series([8]), "ray": Series([2]), "optuna": Series([16]), "floor": Series([9])}
    rate, delay = Result(RATE, figures), Result(replace(RATE, higher_is_better=False), figures)
    assert dict(advantages(rate)) == {"ray": 4, "optuna": 0.5}
    assert dict(advantages(delay)) == {"ray": 0.25, "optuna": 2}
    save_plot([rate, delay], tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
