"""Hydra's launcher and sweeper, with the real hydra-core."""

import shlex

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from actorrt import tune
from actorrt.integrations.hydra.grammar import SweptOverrides
from actorrt.integrations.hydra.sweep_options import run_arguments
from actorrt.integrations.hydra.sweeper import _conclude
from actorrt.tune.control.plan import Plan
from actorrt.tune.search.space import Space
from benchmarks.workloads.simulated_sweep import SimulatedSweep
from hydra_plugins.actorrt_plugin import ActorrtLauncher, ActorrtSweeper
from tests.docs.pages import ROOT, blocks_of
from tests.support import run_script

CALLBACK = """
import pathlib
from hydra.experimental.callback import Callback

class NoteEnd(Callback):
    def on_job_end(self, config, job_return, **_):
        with pathlib.Path(config.hydra.runtime.output_dir, "ends").open("a") as file:
            print(job_return.status.name, file=file)
"""
CONFIG = """
defaults: [{model: small}, _self_]
lr: 0.1
hydra:
  sweep: {dir: out}
  callbacks: {note: {_target_: notes.NoteEnd}}
"""
PRUNED_APP = """
    import logging, pathlib, actorrt, hydra

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(cfg):
        logging.getLogger("app").info(f"width {cfg.model.width}")
        pathlib.Path("conf/model/big.yaml").write_text("width: 1000")
        if cfg.lr == 2 and not actorrt.context().generation:
            raise OSError("a passing fault")
        for epoch in range(3):
            actorrt.report({"loss": cfg.lr * cfg.model.width})
        return cfg.lr * cfg.model.width / 2

    main()
"""
STRUCTURED_APP = """
    import dataclasses, os, sys, hydra
    from hydra.core.config_store import ConfigStore
    from omegaconf import OmegaConf

    @dataclasses.dataclass
    class Config:
        x: int = 0
        job: str = "${hydra:job.num}"

    ConfigStore.instance().store("config", Config)

    @hydra.main(version_base="1.3", config_name="config")
    def main(cfg):
        if cfg.x == 0:
            return print("actorrt" in sys.modules)
        assert type(OmegaConf.to_object(cfg)) is Config
        with open("attempts", "a+") as file:
            print(cfg.job, file=file, flush=True)
            if cfg.x == 2 and file.tell() == 2:
                os._exit(1)
        if cfg.x == 3:
            raise KeyError("lasting")

    main()
"""


def read(*lines, is_grid=False):
    return SweptOverrides(OverridesParser.create().parse_overrides(list(lines)), is_grid=is_grid)


def test_overrides_are_read_as_a_space_and_written_back():
    expected = {
        "interval(0,1)": tune.uniform(0, 1),
        "tag(log,interval(1e-4,1))": tune.loguniform(1e-4, 1),
        "int(interval(1,8))": tune.randint(1, 9),
        "tag(log,int(interval(1,8)))": tune.lograndint(1, 9),
        "range(32,128,32)": tune.qrandint(32, 96, 32),
        "range(0,0.45,0.1)": tune.quniform(0, 0.4, 0.1),
        "range(1,6,2)": tune.choice([1, 3, 5]),
        "shuffle(a,'1',[1,2],5,6)": tune.choice(["a", "1", [1, 2], 5, 6]),
    }
    for text, domain in expected.items():
        assert Space(read(f"+x={text}").space).description == Space({"x": domain}).description
    overrides = read("lr=interval(0,1)", "+tag=a,'1'", "~old", "lr=0.5")
    assert overrides.of_trial({"tag": "1"}) == ["lr=0.5", "+tag='1'", "~old"]
    for text, cause in [("tag(lg,interval(1,2))", "only tag is log"), ("interval(0,1)", "a grid needs")]:
        with pytest.raises(tune.TuneError, match=cause):
            read(f"x={text}", is_grid=True)


def test_the_manuals_options_are_read_and_wrong_ones_are_named():
    def arguments(**options):
        return run_arguments(ActorrtSweeper(**options).options, ActorrtLauncher(n_jobs=3).options)

    [block] = blocks_of(ROOT / "docs" / "guides" / "hydra.md", "yaml")
    given = arguments(**yaml.safe_load(block.text)["hydra"]["sweeper"])
    assert (given["metric"], given["mode"], given["num_samples"]) == ("loss", "min", 100)
    assert (type(given["scheduler"]), type(given["searcher"])) == (tune.ASHA, tune.OptunaSearch)
    assert given["max_concurrent"] == 3
    wrong = {"direction": "up", "sampler": "tp", "storage": "sqlite:///a", "scheduler": "ASH", "trials": 1}
    for name, value in wrong.items():
        with pytest.raises(Exception, match=rf"hydra\.sweeper\.{name}"):
            arguments(**{name: value})


def test_a_sweep_prunes_retries_keeps_its_configs_and_resumes(tmp_path):
    (tmp_path / "conf" / "model").mkdir(parents=True)
    files = {"notes.py": CALLBACK, "conf/config.yaml": CONFIG, "conf/model/small.yaml": "width: 1"}
    for name, text in {**files, "conf/model/big.yaml": "width: 10"}.items():
        (tmp_path / name).write_text(text)
    words = shlex.split(
        "-m hydra/launcher=actorrt hydra/sweeper=actorrt hydra.launcher.max_retries=1 hydra.sweeper.n_jobs=1 "
        "hydra.sweeper.sampler=grid hydra.sweeper.metric=loss hydra.sweeper.scheduler=ASHA "
        "hydra.sweeper.study_name=study lr=1,2 model=glob(*)"
    )
    run_script(tmp_path, PRUNED_APP, *words)
    outcome = yaml.safe_load((tmp_path / "out" / "optimization_results.yaml").read_text())
    assert (outcome["best_params"], outcome["best_value"]) == ({"lr": 1, "model": "small"}, 0.5)
    trials = tune.load(outcome["run"])
    assert len(trials) == 4
    for trial in trials:
        lr, width = trial.config["lr"], {"small": 1, "big": 10}[trial.config["model"]]
        folder = tmp_path / "out" / str(int(trial.id))
        assert f"width {width}\n" in (folder / "script.log").read_text()
        assert (folder / "ends").read_text().split() == ["FAILED"] * (lr == 2) + ["COMPLETED"]
        assert len(trial.history) == (4 if lr == 1 else 1)

    refused = run_script(tmp_path, PRUNED_APP, *words, check=False)
    assert refused.returncode == 1 and "Traceback" not in refused.stderr
    assert "the config file model/big has changed. hydra.sweeper.resume=changed" in refused.stderr
    (tmp_path / "conf/model/big.yaml").write_text("width: 10")
    (tmp_path / "conf/model/tiny.yaml").write_text("width: 0.5")
    resumed = run_script(tmp_path, PRUNED_APP, *words, "hydra.sweep.dir=again")
    assert "Best value: 0.25, from job #4: lr=1 model=tiny" in resumed.stdout
    assert sorted(path.name for path in (tmp_path / "again").iterdir() if path.is_dir()) == ["4", "5"]


def test_an_app_that_returns_two_numbers_gets_their_front(tmp_path):
    app = """
        import hydra

        @hydra.main(version_base=None)
        def main(cfg):
            return abs(cfg.x - 2), cfg.x

        main()
    """
    options = ["hydra.sweeper.direction=[minimize,maximize]", "hydra.sweeper.sampler=grid"]
    run_script(tmp_path, app, "-m", "hydra/sweeper=actorrt", *options, "hydra.sweep.dir=out", "+x=range(1,4)")
    assert yaml.safe_load((tmp_path / "out" / "optimization_results.yaml").read_text())["solutions"] == [
        {"params": {"x": 2}, "values": [0, 2], "job": 1},
        {"params": {"x": 3}, "values": [1, 3], "job": 2},
    ]


def test_several_objectives_with_no_feasible_job_are_an_error(tmp_path):
    goal = {"metric": ["a", "b"], "mode": ["min", "min"], "constraints": {"a": (None, 0)}}
    sweep = SimulatedSweep(Plan(Space({})), 0, **goal)
    list(sweep.run(lambda config: [{"a": 1, "b": 1}]))
    with pytest.raises(tune.TuneError, match=r"no best trial: no trial meets a <= 0"):
        _conclude(sweep.results, goal["metric"], read(), str(tmp_path), needs_best=True)


def test_the_launcher_runs_and_retries_the_jobs_of_hydras_own_sweeper(tmp_path):
    assert run_script(tmp_path, STRUCTURED_APP).stdout == "False\n"
    options = ["hydra.launcher.max_retries=1", "hydra.launcher.n_jobs=1", "hydra.sweeper.max_batch_size=2"]
    done = run_script(
        tmp_path, STRUCTURED_APP, "-m", "hydra/launcher=actorrt", *options, "x=2,1,3", check=False
    )
    assert (tmp_path / "attempts").read_text().split() == ["0", "0", "1", "2", "2"], done.stderr
    assert done.returncode == 1 and 'raise KeyError("lasting")' in done.stderr
    assert len(list(tmp_path.glob("multirun/*/*/*/.hydra/config.yaml"))) == 3
