"""The commands that the manual and the error messages give. Nothing here runs one."""

import re
import shlex
import tomllib

import click
import pytest

from actorrt.cli.main import main
from actorrt.launch.flags import parse_flags
from tests.docs.pages import PAGES, ROOT, blocks_of, code_spans_of
from tests.docs.surface import flags_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands_of(page):
    """The words of each command in its shell blocks."""
    for block in blocks_of(page, "sh", "console"):
        for line in block.text.replace("\\\n", " ").splitlines():
            if block.language == "sh" or line.startswith("$ "):
                words = shlex.split(line.removeprefix("$ "), comments=True)
                while words and re.fullmatch(r"exec|\w+=.*", words[0]):
                    words.pop(0)
                yield words[: min([words.index(end) for end in ("|", ">", "&&") if end in words] or [None])]


def check(name, words):
    if name == "launch":
        parse_flags(words)
    else:
        command = main.commands[name]
        _, left_over, _ = command.make_parser(click.Context(command, **command.context_settings)).parse_args(
            words
        )
        assert not left_over


@each_page
def test_the_real_parsers_take_the_shell_blocks(page):
    for words in commands_of(page):
        if words[:1] == ["actorrt"]:
            check(words[1], words[2:])
        for word in words:
            assert not word.startswith("examples/") or (ROOT / word).exists()


@pytest.mark.parametrize("line", ["status --jsno", "run --node 2 x.py", "show a b", "launch --procs 2 x.py"])
def test_a_wrong_command_would_be_noticed(line):
    name, *words = line.split()
    with pytest.raises((click.UsageError, SystemExit, AssertionError)):
        check(name, words)


@each_page
def test_the_commands_flags_and_targets_in_the_prose_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for words in [*map(str.split, code_spans_of(page)), *commands_of(page)]:
        match words:
            case ["make", target, *_]:
                assert target in targets
            case ["actorrt", name, *rest] if name in main.commands and not any(".py" in w for w in rest):
                known = {flag for spellings in flags_of(name) for flag in spellings.names}
                assert {word for word in rest if word.startswith("--")} <= {*known, "--help"}, words
            case ["actorrt", name, *_] if name != r"journal\n":  # That is how a journal begins.
                assert name in main.commands or name.startswith("--"), words


def test_no_install_command_could_fetch_a_strangers_package():
    """actorrt is not on PyPI, so it is installed by a path or a URL, and its extras by their own names."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [requirement for extra in project["optional-dependencies"].values() for requirement in extra]
    known = {re.match(r"[\w-]+", requirement)[0] for requirement in extras}
    known |= {
        "mlflow",
        "scikit-learn",
        "torch",
        "lightning",
        "transformers",
        ".",
        "dist/actorrt-*.whl",
        "git+URL",
    }
    for path in [*PAGES, *(ROOT / "actorrt").rglob("*.py"), *(ROOT / "examples").rglob("*.py")]:
        text = path.read_text()
        assert "actorrt[" not in text, path
        for wanted in re.findall(r"pip install\s+'?(\.|[\w/*+.-]*\w)", text):
            assert wanted in known, path
