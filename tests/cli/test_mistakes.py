import pytest
from click.testing import CliRunner

from actorrt.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    (tmp_path / "deep.yaml").write_text("[" * 5000)
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged/run.json").write_text("{")
    return lambda *words: CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.mark.parametrize("name", ["", *main.commands])
def test_every_command_has_help_with_an_example(name, run, monkeypatch):
    monkeypatch.setattr("actorrt.launch.main.fill_closed_streams", lambda: None)
    result = run(*name.split(), "--help")
    assert result.exit_code == 0
    assert f"  actorrt {name}" in result.output.partition("Example")[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("start --head --node-timeout nan", "nan is not a number of seconds"),
        ("drain node --grace nan", "nan is not a number of seconds"),
        ("start --head --autoscale absent.yaml", "absent.yaml: No such file or directory. Check the path"),
        ("tune deep.yaml", "deep.yaml, line 1: this is nested more than"),
        ("submit deep.yaml", "deep.yaml, line 1: this is nested more than"),
        ("logs absent", "There is no run named 'absent'"),
        ("logs absent --trial x", "not a valid integer"),
        ("logs ./damaged", "Restore it from a copy.\n"),
        ("logs absent --address nonsense", "Write it as host:port"),
        ("stacks", "give its head's --address"),
    ],
)
def test_a_mistake_is_a_short_message(run, words, message):
    result = run(*words.split())
    assert result.exit_code in (1, 2)
    assert message in result.output and len(result.output) < 600
