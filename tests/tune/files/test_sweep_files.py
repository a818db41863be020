"""Reading sweep files, and the text that goes to and comes from a command."""

import math
import os
import subprocess
import sys
import textwrap

import pytest

from actorrt import tune
from actorrt.node.logs.lines import Lines
from actorrt.tune.files.command_failure import FailureLine
from actorrt.tune.files.command_line import CommandLine
from actorrt.tune.files.command_output import ResultFinder
from actorrt.tune.files.sweep_file import enter_sweep_file

BASE = "command: echo\nspace: {x: 1}\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, encoding="utf-8"):
        (tmp_path / "sweep.yaml").write_bytes(textwrap.dedent(text).encode(encoding))
        return enter_sweep_file("sweep.yaml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_they_say(read, encoding):
    text = """
        command: [echo, 010, 1e-4, no]
        space:
          lr: {loguniform: [1e-4, 1]}
          noise: {normal: {sd: 2}}
          odd: &odd {a: 1E3, b: no, c: "1e-4", d: 12:30, e: 2024-01-02, f: True, g: 1_000, h: !!str 5, é: ~}
          merged: {<<: *odd, a: 2}
        metric: loss
        mode: min
        num_samples: "1e3"
        retry_errored: yes
        scheduler: {ASHA: {max_t: 9}}
        stop: {loss: 1e2}
    """
    sweep = read(text.replace("\n", "\r\n"), encoding)
    odd = {
        "a": 1000.0,
        "b": "no",
        "c": "1e-4",
        "d": "12:30",
        "e": "2024-01-02",
        "f": True,
        "g": 1000,
        "h": "5",
        "é": None,
    }
    assert sweep.command.line.words == ["echo", "010", "1e-4", "no"]
    assert sweep.space == {
        "lr": tune.loguniform(1e-4, 1),
        "noise": tune.normal(0, 2),
        "odd": odd,
        "merged": {**odd, "a": 2},
    }
    settings = sweep.settings
    assert (settings["num_samples"], settings["retry_errored"], settings["stop"]) == (
        1000,
        True,
        {"loss": 100},
    )
    assert settings["scheduler"].max_t == 9


def test_ordinary_spellings_are_taken(read):
    sweep = read("""
        command: echo
        space:
          suffix: {grid_search: ["", "(64, 64)", "range(3)", ReLU(0.1)]}
          tagged: {a: !!float 1e-5, b: !!float 1, c: !!int "7", d: !!bool yes, e: !!null ""}
          clip: {low: {uniform: [0, 1]}, high: 2}
        metric: loss
        mode: MIN
        pass_as: Assignments
        seed: NULL
    """)
    assert list(sweep.space["suffix"].options) == ["", "(64, 64)", "range(3)", "ReLU(0.1)"]
    assert repr(sweep.space["tagged"]) == repr({"a": 1e-5, "b": 1.0, "c": 7, "d": True, "e": None})
    assert (sweep.settings, sweep.command.line.pass_as) == ({"metric": "loss", "mode": "min"}, "assignments")


@pytest.mark.parametrize(
    ("source", "more", "words"),
    [
        ("p.add_argument('--aug', action='store_true')", "", []),
        ("'--aug' in sys.argv", "", []),
        ("click.option('--aug', is_flag=True)", "", []),
        ("p.add_argument('--aug', action=argparse.BooleanOptionalAction, default=True)", "", ["--no-aug"]),
        ("click.option('--aug/--plain', default=True)", "", ["--plain"]),
        ("p.add_argument('--aug', action='store_true', default=True)", "", None),
        ("p.add_argument('--aug', action='store_true'); p.set_defaults(aug=True)", "", None),
        ("p.add_argument('--aug', nargs='?', const=True, default=True)", "", None),
        ("p.add_argument('--aug', default=True)", "when_false: {aug: --aug 0}", ["--aug", "0"]),
        ("fire.Fire(main)", "", None),
        ("fire.Fire(main)", "when_false: {aug: ''}", []),
    ],
)
def test_false_turns_a_flag_off_or_is_refused(read, tmp_path, source, more, words):
    (tmp_path / "train.py").write_text("from options import parser")
    (tmp_path / "options.py").write_text(source)
    text = "command: train.py\nspace: {aug: {grid_search: [true, false]}}\n" + more
    if words is None:
        with pytest.raises(tune.TuneError, match="leaving out --aug may not turn it off"):
            read(text)
    else:
        line = read(text).command.line
        assert [line.fill({"aug": it}, "", "")[0][1:] for it in (True, False)] == [["--aug"], words]


def test_hydra_gets_each_assigned_value_as_it_is():
    from hydra.core.override_parser.overrides_parser import OverridesParser

    parser = OverridesParser.create()
    texts = ["1.10", "a,b", "", " a", "True", "null", "1e3", "inf", "a=b", "[1]", "f(x)", "é", "adam", "x y"]
    texts += ["it's", 'a"b', "a\\b", "a\\", "a\\'b"]
    for value in [*texts, texts, 1e-5, math.inf, -1, None, False, [{"a": "1"}]]:
        for command in (["run"], ["run", "x=${x}"]):
            words, _ = CommandLine(command, {}, "assignments").fill({"x": value}, "", "")
            assert repr(parser.parse_override(words[1]).value()) == repr(value)


def test_searchers_and_rules_have_their_python_names(read):
    more = """
        metric: loss
        mode: min
        scheduler: MedianStopping
        searcher: {OptunaSearch: {sampler: {TPESampler: {n_startup_trials: 5}}}}
        stop: {Plateau: {metric: loss, mode: min, patience: 2}}
    """
    settings = read(BASE + textwrap.dedent(more)).settings
    assert isinstance(settings["scheduler"], tune.MedianStopping)
    assert repr(settings["searcher"]) == "OptunaSearch(TPESampler())"
    assert settings["stop"].patience == 2


def test_earlier_runs_are_looked_for_beside_the_file(tmp_path):
    (tmp_path / "sweep.yaml").write_text(BASE + "searcher: {OptunaSearch: {learn_from: runs/first}}")
    with pytest.raises(Exception, match=f"no sweep in {tmp_path}/runs/first"):
        enter_sweep_file(str(tmp_path / "sweep.yaml"))


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        (BASE + "num_sample: 3", 3, "unknown key 'num_sample'. Did you mean 'num_samples'?"),
        (BASE + "scheduler:\n  ASHA:\n    maxt: 3", 5, "Did you mean 'max_t'?"),
        ("sweep:\n  program: a.py\n  method: grid", 1, "Remove 'sweep', and unindent"),
        ("sweep:\n  command: echo\n  space: {x: 1}", 1, "Remove 'sweep', and unindent"),
        (BASE + "scheduler: asha", 3, "Did you mean 'ASHA'?"),
        (BASE + "scheduler: ASHA", 3, "`metric` and `mode`"),
        (BASE + "scheduler: PopulationBasedTraining", 3, "needs checkpoints"),
        (BASE + "seed: 1\nseed: 2", 4, "given twice, first on line 3"),
        (BASE + "num_samples: 1.000", 3, "whole number"),
        (BASE + "num_cpus: many", 3, "many"),
        (BASE + "time_budget: 2h", 3, "seconds"),
        (BASE + "metric: loss\nmode: minimize", 4, "cannot be 'minimize'"),
        (BASE + "metric: [a, b]\nmode: min", 4, "needs its own `mode`"),
        (BASE + "constraints: {a: [5]}", 3, "a lower and an upper bound"),
        (BASE + "mode: min", 3, "needs a `metric`"),
        (BASE + "pattern: 'loss=('", 3, "not a regular expression"),
        (BASE + "pattern: loss", 3, "needs one group"),
        (BASE + "metric: Loss\nmode: min\npattern: (?P<loss>.*)", 5, "Did you mean 'loss'?"),
        (BASE + 'pattern: "(\\S+)"', 3, "single quotes"),
        (BASE + "env:\n\tA: 1", 4, "tabs"),
        (BASE + "name: !!python/name:os.system x", 3, "not supported"),
        ("command: echo\nspace:\n  lr: {logunifrom: [1, 2]}", 3, "Did you mean 'loguniform'?"),
        ("command: echo\nspace:\n  lr: {loguniform: [0, 1]}", 3, "above 0"),
        ("command: echo\nspace:\n  lr: {uniform: [0]}", 3, "takes lower, upper"),
        ("command: echo\nspace:\n  lr: [1, 2]", 3, "bare list"),
        ("command: echo\nspace:\n  lr: {min: 1, max: 2}", 3, "needs a distribution"),
        ("command: echo\nspace:\n  lr: uniform(1, 2)", 3, "distribution such as"),
        ("command: echo\nspace:\n  lr: {choice: [0,01, 0,1]}", 3, "leading zero"),
        ("command: echo\nspace:\n  x: {choice: [(64, 64), (128, 128)]}", 3, "[[64, 64], [128, 128]]"),
        ("command: echo\nspace:\n  x:\n    choice:\n    - (64, 64)", 5, "no tuples"),
        ("command: echo\nspace:\n  lr: interval(0, 1)", 3, "{uniform: [0, 1]}"),
        ("command: echo\nspace:\n  lr: tag(log, interval(0.1, 1))", 3, "{uniform: [0, 1]}"),
        ("command: echo\nspace:\n  lr: np.logspace(0, 1)", 3, "{uniform: [0, 1]}"),
        ("command: echo\nspace:\n  lr: {low: 0.001, high: 0.1}", 3, "{loguniform: [1e-4, 1]}"),
        ("command: echo\nspace:\n  lr: {type: float, lower: 1, upper: 2, log: true}", 3, "`lr.type`"),
        ("command: echo\nspace:\n  lr: !!int 0.5", 3, "is no !!int"),
        ("command: echo\nspace:\n  x: {choice: [true, false]}", 1, "when_false: {x: --no-x}"),
        (BASE + "when_false: {y: --no-y}", 3, "unknown key 'y'"),
        ("command: echo\nspace: &a {x: *a}", 2, "alias"),
        ("command: echo ${widht}\nspace: {width: 1}", 1, "Did you mean 'width'?"),
        ("command: echo a | cat\nspace: {}", 1, "no shell"),
        ("command: A=1 echo\nspace: {}", 1, "under `env`"),
        ("command: absent.py\nspace: {}", 1, "no script 'absent.py'"),
        ("command: ./absent\nspace: {}", 1, "no program './absent'"),
        ("space: {}", 1, "needs `command`"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, text, line, problem):
    with pytest.raises(tune.TuneError) as caught:
        read(text)
    assert str(caught.value).startswith(f"sweep.yaml, line {line}: ") and problem in str(caught.value)


def test_only_this_interpreter_starts_warm(read, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    (tmp_path / "a.py").touch()
    (tmp_path / "python").symlink_to(sys.executable)
    commands = ["a.py", "python -u a.py", "python -m a", "python -O a.py", "./python a.py"]
    scripts = [read(f"command: {command}\nspace: {{}}").command.script for command in commands]
    assert scripts == [["a.py"], ["a.py"], ["-m", "a"], None, None]


def test_parameters_become_flags_assignments_or_variables():
    config = {"a": -1e-5, "b": True, "c": False, "d": None, "e": [1, 2], "f": {"g": "x y"}, "h": "${a}"}

    def fill(pass_as):
        return CommandLine(["run", "${h}/${trial_id}", "$${h}"], {}, pass_as).fill(config, "00007", "")

    start = ["run", "${a}/00007", "${h}"]
    assert fill("flags") == ([*start, "--a=-1e-05", "--b", "--e", "1", "2", "--f.g", "x y"], {})
    assert fill("equals")[0] == [*start, "--a=-1e-05", "--b", "--e=[1,2]", "--f.g=x y"]
    assert fill("assignments")[0] == [*start, "a=-1e-05", "b=true", "c=false", "d=null", "e=[1,2]", "f.g=x y"]
    assert fill("variables") == (
        start,
        {"a": "-1e-05", "b": "true", "c": "false", "e": "[1,2]", "f.g": "x y"},
    )


def results_in(output, metric, patterns):
    lines, finder = Lines(), ResultFinder([metric], patterns)
    chunks = [output[index : index + 3] for index in range(0, len(output), 3)]
    found = (finder.read(line) for chunk in [*chunks, b""] for line in lines.feed(chunk))
    return [result for result in found if result is not None]


def test_json_lines_are_iterations_when_they_hold_the_metric():
    output = b'hello\n{broken\n{"lr": 1}\n\xff\n{"val": {"loss": 2}}\r\n[1]\n{"val/loss": 1e-4}'
    assert results_in(output, "val/loss", []) == [{"lr": 1, "val": {"loss": 2}}, {"val/loss": 1e-4}]


def test_patterns_read_lines_as_a_terminal_shows_them():
    output = b"epoch 1\nloss=9\rloss=\x1b[32m1e-3\x1b[0m\r\nepoch two\nloss=nan\n"
    first, second = results_in(output, "loss", [r"epoch (?P<epoch>\w+)", r"loss=(\S+)"])
    assert first == {"epoch": 1, "loss": 0.001}
    assert second["epoch"] == "two" and math.isnan(second["loss"])


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("a=1 b=5 a=2 b=6", [(1, 5), (2, 6)]),
        ("b=5 a=1 a=2 a=3", [(1, 5), (2, 5), (3, 5)]),
        ("a=1 a=2 b=5", [(1, None), (2, 5)]),
    ],
)
def test_objectives_may_be_printed_apart_and_at_different_rates(printed, expected):
    finder = ResultFinder(["a", "b"], [r"a=(?P<a>.)", r"b=(?P<b>.)"])
    results = filter(None, [*map(finder.read, printed.split()), finder.finish()])
    assert [(result["a"], result.get("b")) for result in results] == expected


@pytest.mark.parametrize(
    ("stderr", "expected"),
    [
        (['  File "a.py", line 1', "    f()", "KeyError: 1", "more", *["wandb: x"] * 30], "KeyError: 1"),
        (
            ["Could not override 'x'.", "    full_key: x", "Set the environment variable HYDRA_FULL_ERROR=1"],
            "Could not override 'x'.",
        ),
        (["usage: a.py", "a.py: error: no --x"], "a.py: error: no --x"),
    ],
)
def test_a_failure_is_led_by_its_cause(stderr, expected):
    failure = FailureLine()
    for line in stderr:
        failure.add(line)
    assert failure.find() == expected


def test_a_number_is_found_inside_its_punctuation():
    def found(text):
        return ResultFinder(["accuracy"], [r"accuracy (\S+)"]).read(f"accuracy {text} new record")["accuracy"]

    numbers = [
        "0.9,",
        "0.9.",
        "(0.9)",
        "0.9%;",
        "9e-1,",
        "tensor(0.9000,",
        "tensor([0.9])",
        "np.float64(0.9)",
    ]
    assert [found(text) for text in numbers] == [0.9] * len(numbers)
    texts = ["1,234", "0,9", "[0.9,", "improved,", "9/10"]
    assert [found(text) for text in texts] == texts


def test_other_commands_do_not_import_the_sweep_code():
    source = "import sys, actorrt.cli.main; sys.exit('actorrt.tune' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0
