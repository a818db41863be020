"""Files as people save, paste and type them mean what the clean one does, or the message names the cause."""

import json
import re

import pytest
import yaml

from actorrt._util.config_file import FileKind, parse_yaml, to_yaml
from actorrt.engines.kubernetes.options import settings_of
from actorrt.engines.slurm.options import as_flags, read_options
from actorrt.tune import TuneError
from tests.fuzz.readers import READERS, SAMPLES

YAML = ["labels.yaml", "sweep.yaml", "application.yaml", "cluster.yaml"]
JSON = "application.json"

SAVED = {
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 3).encode(),
    "notepad": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n   \n\n")).encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "indented as a whole": lambda text: re.sub("(?m)^", "    ", text).encode(),
}
RETYPED_YAML = {
    "document marks": lambda text: f"---\n{text}...\n",
    "comments": lambda text: text.replace("\n", "  # naïve: yes\n"),
    "spaces around colons": lambda text: re.sub(r"(?m)^( *\w+): ", r"\1 :   ", text),
    "capitals": lambda text: re.sub(r"(?m)(?<=^mode: )\w+|(?<=^engine: )\w+", lambda it: it[0].upper(), text),
    "quoted keys": lambda text: re.sub(r"(?m)^( *)(\w+):", r'\1"\2":', text),
}
RETYPED_JSON = {
    "one line": lambda tree: json.dumps(tree, separators=(",", ":")),
    "tabs": lambda tree: json.dumps(tree, indent="\t"),
    "a line end before each colon": lambda tree: json.dumps(tree, separators=(",", "\n:")),
    "sorted": lambda tree: json.dumps(tree, sort_keys=True),
    "unescaped": lambda tree: json.dumps(tree, ensure_ascii=False),
    "exponent": lambda tree: json.dumps(tree).replace("0.5", "5E-1"),
}
# What is replaced, in each place in turn, and words that a refusal has to hold.
SLIPS = {
    "tab for an indent": (r"(?m)^  ", "\t", r"character '\\t'"),
    "tab at the end": (r"\n", "\t\n", r"character '\\t'"),
    "tab after a colon": (r"(?<=:) ", "\t", r"character '\\t'"),
    "no-break space after a colon": (r"(?<=:) ", "\xa0", "ordinary space"),
    "no-break space in an indent": (r"(?m)^ ", "\xa0", "ordinary spaces"),
    "no-break space at the end": (r"(?m)(?<=\w)$", "\xa0", "ordinary spaces|no-break"),
    "zero-width space": (r"(?m)(?<=\w)$", "\u200b", "invisible"),
    "repeated line": (r"(?m)^ *\w+: .*\n", r"\g<0>\g<0>", "given twice"),
    "no space after a colon": (r"(?<=:) ", "", "space after|follow a colon"),
    "quoted number": (r"(?m)(?<=: )(?<!warmup: )([\d.]+)$", r'"\1"', "number"),
    "decimal comma": (r"(?m)(?<!warmup: \d)(?<=: \d)\.(?=\d+$)", ",", r"'\d,\d+'"),
}


def clean(name):
    return (SAMPLES / name).read_text(encoding="utf-8")


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (path := tmp_path / "my runs (é)" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return READERS[path.stem](str(path))

    return read


def test_the_clean_files_mean_what_they_say(read):
    labels = {"region": "eu-west", "version": "1.10", "spot": "true", "example.com/rack": "7"}
    assert read("labels.yaml", clean("labels.yaml")) == labels
    app = read("application.yaml", clean("application.yaml"))
    assert (app.roles[0].env, app.roles[0].num_replicas) == ({"PLACE": "café"}, 2)
    assert read(JSON, clean(JSON)) == read("application.JSON", clean(JSON)) == app
    cluster = read("cluster.yaml", clean("cluster.yaml"))
    flags = as_flags(read_options(cluster.options, [cluster.types[0].group]).sbatch)
    assert flags == ["--partition=gpu", "--time=12:30:00", "--exclusive", "--mem=4096"]
    sweep = clean("sweep.yaml")
    for old, new in [("1e-4", "1e-5"), ("1280", "128"), ("max_t: 27", "max_t: 9"), ("café", "cafe")]:
        assert read("sweep.yaml", sweep) != read("sweep.yaml", sweep.replace(old, new))


@pytest.mark.parametrize("name", [*YAML, JSON])
def test_how_a_file_was_saved_makes_no_difference(read, name):
    text = clean(name)
    assert {way: read(name, save(text)) for way, save in SAVED.items()} == dict.fromkeys(
        SAVED, read(name, text)
    )


@pytest.mark.parametrize("name", [*YAML, JSON])
def test_how_a_file_was_laid_out_makes_no_difference(read, name):
    text = clean(name)
    ways, source = (RETYPED_JSON, json.loads(text)) if name == JSON else (RETYPED_YAML, text)
    assert {way: read(name, ways[way](source)) for way in ways} == dict.fromkeys(ways, read(name, text))


def meaning(result):
    """Engines take numbers as text too."""
    return repr(result).replace("'4096'", "4096") if hasattr(result, "engine") else result


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_on_any_line_is_harmless_or_named(read, slip):
    pattern, replacement, cause = SLIPS[slip]
    outcomes = {}
    for name in YAML:
        text = clean(name)
        expected = meaning(read(name, text))
        for place in re.finditer(pattern, text):
            changed = text[: place.start()] + place.expand(replacement) + text[place.end() :]
            try:
                outcome = "fine" if meaning(read(name, changed)) == expected else "misread"
            except (ValueError, TuneError) as error:
                outcome = "fine" if re.search(rf"{name}, line \d+: .*({cause})", str(error)) else str(error)
            outcomes[outcome] = name, text[: place.start()].count("\n") + 1
    assert list(outcomes) == ["fine"], outcomes


@pytest.mark.parametrize("name", [*YAML, JSON])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: f"```yaml\n{text}```\n", "line 1: .*(character '`'|Expecting value)"),
        (lambda text: f"{text}# é".encode("cp1252"), r"line \d+: this is not UTF-8"),
        (lambda text: "\x1b" + text, "character 1: control character 0x1b|line 1: .*Expecting value"),
        (lambda text: f"{text}---\n{text}", r"line \d+: .*(a single document|Extra data)"),
    ],
    ids=["fenced", "windows-1252", "a terminal's escape", "two documents"],
)
def test_what_cannot_be_read_is_named(read, name, spoil, cause):
    with pytest.raises((ValueError, TuneError), match=cause):
        read(name, spoil(clean(name)))


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("sweep.yaml", "mode: min", "mode: mini", "line 13: .*Did you mean 'min'"),
        ("sweep.yaml", "metric: loss", "metric: loss.", "'loss.'.*Did you mean 'loss'"),
        ("sweep.yaml", "2400", "2,400", "line 14: .*whole number, not '2,400'"),
        ("sweep.yaml", "0.1]", "0,01]", "line 3: 01 has a leading zero"),
        ("sweep.yaml", "--epochs", "\u2013epochs", "line 1: .*typographic dash"),
        ("sweep.yaml", "warmup: 0.5", "warmup:\n    steps:5", "line 8: 'steps:5' needs an ordinary space"),
        ("sweep.yaml", "3600", "1h", "line 16: .*number of seconds, not '1h'"),
        ("sweep.yaml", "3600", ">\n  \n   3600", "line 18: .*block scalar"),
        ("cluster.yaml", "engine", "%YAML 1.3\n---\nengine", "%YAML version out of range"),
        ("cluster.yaml", "slurm", "slrum", "line 1: .*'slrum'. Choose from: local, slurm"),
        ("application.yaml", "4096", "4 GB", "line 15: .*of MiB, such as 4096, not '4 GB'"),
        ("application.yaml", "REPLICA", "REPLICA.", "line 10: .*APPLICATION or REPLICA"),
        (JSON, '"REPLICA"', '"REPLICA",', r"line 3\d: .*trailing commas"),
        (JSON, "{", "// pi\n{", "line 1: .*no comments"),
        (JSON, "0.5", "NaN", r"\$\.roles\[0\]\.container\.resources\.default\.cpu: cpu must be a number"),
        (JSON, '"name"', '"name": "other", "name"', "'name' is given twice"),
    ],
)
def test_a_value_that_is_spelled_another_way_is_named(read, name, old, new, cause):
    with pytest.raises((ValueError, TuneError), match=cause):
        read(name, clean(name).replace(old, new, 1))


def test_written_yaml_means_the_same_to_a_reader_of_version_1_1():
    """kubectl is one."""
    document = {"texts": ["no", "on", "12:30", "1e5", "010", "1.10", "~", "", "é " * 200], "b": 1, "a": 0.5}
    text = to_yaml([document])
    assert list(yaml.safe_load(text).items()) == list(document.items()) and "%YAML" not in text
    assert parse_yaml(text, "It", FileKind("It", "", ValueError)).value() == document


@pytest.mark.parametrize("text", ["1.10", "1e5", "1_000", "+5", "2."])
def test_an_engines_option_keeps_its_spelling(read, text):
    types = f"node_types: {{a: {{resources: {{CPU: 1}}, max_workers: 1, node_config: {{%s: {text}}}}}}}"
    slurm = read("cluster.yaml", f"engine: slurm\noptions: {{comment: {text}}}\n" + types % "constraint")
    assert read_options(slurm.options, [slurm.types[0].group]).sbatch == {"comment": text, "constraint": text}
    pods = read("cluster.yaml", f"engine: kubernetes\noptions: {{env: {{A: {text}}}}}\n" + types % "image")
    settings = settings_of(pods.options, pods.types[0].node_config, {"env": f"{{B: {text}}}"})
    assert (settings.env, settings.image) == ({"A": text, "B": text}, text)
