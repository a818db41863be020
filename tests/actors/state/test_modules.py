"""What a program changes in its own modules reaches its workers."""

import textwrap

import pytest

from tests.actors.state.programs import agreed_answer, write_modules
from tests.support import run_script

# Before the program's own imports, between those and its changes, or after both.
ORDERS = {"first": ("import actorrt", ""), "between": ("", "import actorrt"), "last": ("", "")}
every_order = pytest.mark.parametrize(("first", "between"), ORDERS.values(), ids=ORDERS)

SETTINGS = """
    import argparse, collections, dataclasses, numpy as np

    @dataclasses.dataclass(frozen=True, slots=True)
    class Optimizer:
        lr: float = 0.1

    class Net:
        width = 1

    def make_counter():
        count = 0
        def counter(step):
            nonlocal count
            return (count := count + step)
        return counter

    def scale():
        return 1

    DATASET, GONE, LAYERS, TAGS, WEIGHTS = "toy", 0, [1, 2, 3], {"a"}, np.zeros(2)
    nested = {"model": collections.OrderedDict(depth=1, old=0), "optimizer": Optimizer()}
    args, counter = argparse.Namespace(epochs=1), make_counter()
"""


@every_order
def test_every_kind_of_change(tmp_path, first, between):
    script = f"""
        {first}
        import settings
        {between}
        settings.DATASET, settings.NEW, settings.Net.width, settings.args.epochs = "full", 2, 3, 4
        del settings.GONE, settings.LAYERS[1:], settings.nested["model"]["old"]
        settings.nested["model"]["depth"] = 5
        object.__setattr__(settings.nested["optimizer"], "lr", 0.6)
        settings.TAGS.add("b"), settings.counter(7)
        settings.WEIGHTS += 8
        settings.scale = lambda old=settings.scale: old() * 9

        def answer():
            s = settings
            return [
                s.DATASET, s.NEW, s.Net.width, s.args.epochs, hasattr(s, "GONE"), s.LAYERS,
                dict(s.nested["model"]), s.nested["optimizer"].lr, sorted(s.TAGS), s.counter(0),
                s.WEIGHTS.tolist(), s.scale(),
            ]
    """
    expected = ["full", 2, 3, 4, False, [1], {"depth": 5}, 0.6, ["a", "b"], 7, [8.0, 8.0], 9]
    assert agreed_answer(tmp_path, script, settings=SETTINGS) == repr(expected)


@every_order
def test_a_module_keeps_what_it_copied_when_it_was_imported(tmp_path, first, between):
    script = f"""
        {first}
        import settings, before
        {between}
        settings.DATASET = "middle"
        import after
        settings.DATASET = "last"

        def answer():
            import settings, after, before
            return settings.DATASET, before.DATASET, after.DATASET
    """
    copier = "from settings import DATASET"
    answer = agreed_answer(tmp_path, script, settings="DATASET = 'toy'", before=copier, after=copier)
    assert answer == "('last', 'toy', 'middle')"


@every_order
def test_what_another_module_registers_on_import_is_there_once(tmp_path, first, between):
    script = f"""
        {first}
        import registry, plugins.small, plugins.large
        {between}

        def answer():
            names = list(registry.NAMES)
            import plugins.large
            return names, registry.NAMES, registry.MODELS["small"]()
    """
    modules = {
        "registry": """
            NAMES, MODELS = [], {}
            def register(function):
                assert function.__name__ not in MODELS
                NAMES.append(function.__name__)
                MODELS[function.__name__] = function
                return function
        """,
        "plugins/small": "from registry import register\n@register\ndef small(): return 1",
        "plugins/large": "import registry\n@registry.register\ndef large(): return 2",
    }
    assert agreed_answer(tmp_path, script, **modules) == "(['small', 'large'], ['small', 'large'], 1)"


@every_order
def test_what_a_module_computes_from_its_process_stays_the_workers_own(tmp_path, first, between):
    own = """
        import os, threading, types
        RANK, PID, LOCK = int(os.environ.get("RANK", -1)), os.getpid(), threading.Lock()
        cfg = types.SimpleNamespace(
            lr=0.1,
            index=RANK,
        )
    """
    script = f"""
        {first}
        import os, own
        from own import cfg
        {between}
        cfg.lr = 0.5
        import actorrt
        from actorrt import train

        def fit(config):
            rank = actorrt.context().rank
            assert (own.RANK, own.PID, own.cfg.index, own.cfg.lr) == (rank, os.getpid(), rank, 0.5)
            assert cfg is own.cfg and not own.LOCK.locked()

        actorrt.block(train.run(fit, num_workers=2))
    """
    write_modules(tmp_path, own=own)
    run_script(tmp_path, script)


def test_a_global_that_came_from_a_module_is_still_that_modules_object(tmp_path):
    script = """
        import actorrt, model
        from config import cfg

        def answer():
            cfg["lr"] = 0.5
            return model.lr(), cfg["name"] == NAME

        NAME = cfg["name"]
    """
    config = "import uuid\ncfg = {'lr': 0.1, 'name': uuid.uuid4().hex}"
    model = "import config\ndef lr(): return config.cfg['lr']"
    assert agreed_answer(tmp_path, script, config=config, model=model) == "(0.5, True)"


def test_a_module_that_imports_actorrt_and_one_that_is_imported_by_name(tmp_path):
    script = """
        import importlib, trainer
        trainer.EPOCHS = importlib.import_module("hidden").SIZE = 7

        def answer():
            return trainer.EPOCHS, importlib.import_module("hid" + "den").SIZE
    """
    assert (
        agreed_answer(tmp_path, script, trainer="import actorrt\nEPOCHS = 1", hidden="SIZE = 1") == "(7, 7)"
    )


def test_arguments_are_parsed_on_import_as_they_were_then(tmp_path):
    script = """
        import sys, actorrt, options
        del sys.argv[1:]

        def answer():
            return options.args.epochs, sys.argv[1:]
    """
    options = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--epochs", type=int, default=1)
        args = parser.parse_args()
    """
    assert agreed_answer(tmp_path, script, "--epochs", "7", options=options) == "(7, [])"


@pytest.mark.parametrize(
    "spawn", ["actorrt.spawn", "getattr(actorrt, 'sp' + 'awn')"], ids=["foreseen", "not"]
)
def test_changes_go_on_to_the_workers_of_a_worker(tmp_path, spawn):
    script = f"""
        import actorrt, one, two
        from actorrt import block, tune

        one.VALUE = two.VALUE = "script"

        class Inner:
            def read(self):
                import one, two
                return one.VALUE, two.VALUE

        def fit(config):
            one.VALUE = "trial"
            return dict(seen=block(block({spawn}(Inner)).read()))

        space = dict(x=tune.sample_from(lambda config: two.VALUE))
        [trial] = block(tune.run(fit, space, fail_fast=True))
        print(trial.config["x"], *trial.last_result["seen"])
    """
    write_modules(tmp_path, one="VALUE = 1", two="VALUE = 2")
    assert run_script(tmp_path, script).stdout == "script trial script\n"


def test_a_workers_spawned_child_has_the_changes_and_the_runs_source(tmp_path):
    script = """
        import multiprocessing, pathlib, actorrt, settings
        from actorrt import tune

        settings.DATASET = "full"

        def fit(config):
            pathlib.Path("settings.py").write_text("def read(): return 'edited'")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return {"seen": pool.apply(settings.read)}

        print(actorrt.block(tune.run(fit, {}, fail_fast=True))[0].last_result["seen"])
    """
    write_modules(tmp_path, settings="DATASET = 'toy'\ndef read(): return DATASET")
    assert run_script(tmp_path, script).stdout == "full\n"


def test_a_value_that_cannot_travel_is_refused_by_name_unless_the_worker_makes_its_own(tmp_path):
    database = """
        import sqlite3
        _connection = LOG = None

        def one():
            global _connection
            if _connection is None:
                _connection = sqlite3.connect(":memory:")
            return _connection.execute("select 1").fetchone()[0]

        def log():
            if LOG is not None:
                LOG.execute("select 2")
    """
    script = """
        import sqlite3, pytest, actorrt, database
        from actorrt import block

        database.one()
        database.LOG = sqlite3.connect(":memory:")

        class Reader:
            def read(self):
                return database.LOG

        class User:
            def one(self):
                return database.one()
            def log(self):
                database.log()

        block(actorrt.init())
        refusal = "has changed database.LOG. Cannot pickle database.LOG, of type sqlite3.Connection"
        with pytest.raises(TypeError, match=refusal):
            block(actorrt.spawn(Reader))
        user = block(actorrt.spawn(User))
        assert block(user.one()) == 1
        with pytest.raises(TypeError, match=refusal):
            block(user.log())
    """
    write_modules(tmp_path, database=database)
    run_script(tmp_path, script)


def test_a_program_that_only_imports_before_actorrt_runs_its_modules_no_extra_time(tmp_path):
    script = """
        "It only imports."
        import os
        os.environ["ANYTHING"] = "1"
        import counted
        import actorrt

        counted.VALUE = 2
        actorrt.block(actorrt.init())
        actorrt.block(actorrt.spawn(counted.Actor))
    """
    write_modules(tmp_path, counted="print('x', file=open('imports', 'a'))\nVALUE = 1\nclass Actor: ...")
    run_script(tmp_path, script)
    assert (tmp_path / "imports").read_text() == "x\nx\n"


INERT = """
    import dataclasses, logging
    from fractions import Fraction
    from typing import NamedTuple
    from base import Base, SIZES

    log, NAMES = logging.getLogger(__name__), {"a": [1, -2]}

    @dataclasses.dataclass(frozen=True)
    class Config:
        layers: list[int] = dataclasses.field(default_factory=list)

    class Point(NamedTuple):
        x: int = 0

    class Net(Base):
        width = 2 * 4
        def __init__(self, sizes=[1]):
            super().__init__()

    if __name__ == "__main__":
        print(Net())
"""


@pytest.mark.parametrize(
    ("before", "after", "more", "is_spared"),
    [
        ("", "", "", True),
        ("", "model.NAMES['a'][0] = True", "", False),
        ("", "model.Net.width = 9", "", False),
        ("base.SIZES = 3", "base.SIZES = 2", "", False),
        ("fractions.Fraction = float", "", "", False),
        ("setattr(fractions, 'Fraction', float)", "", "", False),
        ("", "", "base.SIZES = 2", False),
        ("", "", "class Plugin(base.Registered): ...", False),
        ("", "", "class Odd:\n def property(it): print(it)\n @property\n def x(): ...", False),
    ],
)
def test_no_interpreter_is_started_for_inert_modules_that_are_unchanged(
    tmp_path, before, after, more, is_spared
):
    script = f"""
        import fractions, sys, base
        {before}
        import model
        {after}
        started = []
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(event))

        def main():
            from actorrt.actors.state.sending import Packer
            (packer := Packer()).dumps(model.Net)
            packer.capture()

        main()
        print(not started, base.Base.__subclasses__() == [model.Net])
    """
    base = "SIZES = 2\nclass Base: ...\nclass Registered:\n def __init_subclass__(cls): ..."
    write_modules(tmp_path, base=base, model=f"{textwrap.dedent(INERT)}import base\n{more}")
    assert run_script(tmp_path, script).stdout.splitlines()[-1] == f"{is_spared} True"
