import json

import pytest

import actorrt
from actorrt.resources.labels import default_labels, parse_labels, read_labels_file
from actorrt.resources.selectors import matches, parse_selectors
from tests.workers import Plain

NOT_A_PAIR = r"^Label string is not a key-value pair\. "
RESERVED = "^Label string is not a key-value pair that you may set.*reserved"


@pytest.fixture
def from_file(tmp_path):
    def read(content):
        (tmp_path / "labels.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labels_file(tmp_path / "labels.yaml")

    return read


@pytest.fixture(params=["pairs", "json", "file", "dict"])
def parse(request, from_file):
    return {
        "pairs": lambda pairs: parse_labels(",".join(f"{key}={value}" for key, value in pairs)),
        "json": lambda pairs: parse_labels("{" + ",".join(json.dumps({k: v})[1:-1] for k, v in pairs) + "}"),
        "file": lambda pairs: from_file("".join(f"{key}: {value}\n" for key, value in pairs)),
        "dict": lambda pairs: parse_labels(dict(pairs)),
    }[request.param]


def test_every_form_gives_the_same_strings(parse):
    labels = {
        "version": "1.10",
        "spot": "no",
        "agent": "007",
        "empty": "",
        "example.com/x": "null",
        "1": "1e3",
    }
    assert parse(labels.items()) == labels
    assert parse([]) == {}


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("actorrt.io/node-id", "111", RESERVED),
        ("Actorrt.IO/anything", "", RESERVED),
        ("bad key", "a", NOT_A_PAIR + ".*'bad key' is not valid"),
        ("key", "x" * 64, NOT_A_PAIR + ".*at most 63"),
        ("key", "two words", NOT_A_PAIR + ".*'two words'"),
    ],
)
def test_every_form_gives_the_same_refusal(parse, key, value, words):
    with pytest.raises(ValueError, match=words):
        parse([(key, value)])


def test_a_repeated_key_is_refused_wherever_it_can_be_written(from_file):
    for parse, text in [
        (parse_labels, "a=1,a=2"),
        (parse_labels, '{"a":"1","a":"2"}'),
        (from_file, "a: 1\na: 2"),
    ]:
        with pytest.raises(ValueError, match=NOT_A_PAIR + ".*'a' is given twice"):
            parse(text)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("xxx", "'xxx' needs exactly one '='"),
        ("a=b=c", "exactly one"),
        ('{"gpu_type":1}', "is 1, which is not a string"),
        ("{gpu_type:1}", "not valid JSON"),
        ('{"a":' * 5000, "not valid JSON"),
        ({"gpu_type": 1}, "is 1, which is not a string"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_real_cause_follows_the_refusal(labels, cause):
    with pytest.raises(ValueError, match=f"{NOT_A_PAIR}.*{cause}"):
        parse_labels(labels)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(from_file, encoding):
    text = "# é\r\n---\r\nversion: 1.10  # not 1.1\r\n\r\n'quoted': \"no\"\r\nempty:\r\n"
    assert from_file(text.encode(encoding)) == {"version": "1.10", "quoted": "no", "empty": ""}
    assert from_file("# nothing yet\r\n".encode(encoding)) == {}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a=b", "one `key: value` on each line"),
        ("- a\n- b", "one `key: value` on each line"),
        ("a: 1\nb:\n  c: d", "line 2: A label is one string"),
        ("a: 'open", "line 1: this is not valid YAML"),
        ("a: b\n---\nc: d", "single document"),
        ("a: " + "[" * 5000, "nested more than"),
        ("#" * 70_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_names_the_cause(from_file, content, cause):
    with pytest.raises(ValueError, match=cause):
        from_file(content)


def test_an_unusable_default_is_a_warning(caplog):
    assert default_labels({"ACTORRT_NODE_ZONE": "two words", "ACTORRT_NODE_REGION": ""}, None, False) == {}
    assert "ACTORRT_NODE_ZONE is ignored" in caplog.text


@pytest.mark.parametrize(
    ("expression", "matching"),
    [
        ("a", ["a"]),
        ("", [""]),
        ("!a", ["b", "c", "", None]),
        ("in(a,b)", ["a", "b"]),
        (" !in( a , b )", ["c", "", None]),
    ],
)
def test_selectors(expression, matching):
    [selector] = parse_selectors({"key": expression})
    nodes = ["a", "b", "c", "", None]
    assert [
        value for value in nodes if matches(selector, {} if value is None else {"key": value})
    ] == matching


@pytest.mark.parametrize("expression", ["in(a", "in()", "!!a", "a,b", "not in(a)"])
def test_a_malformed_selector_shows_the_forms(expression):
    with pytest.raises(ValueError, match=r"A selector is v, !v, in\(a,b\) or !in\(a,b\)"):
        parse_selectors({"key": expression})


async def test_a_private_node_has_exactly_its_labels_and_the_defaults(monkeypatch):
    defaults = {"MARKET_TYPE": "spot", "TYPE_NAME": "small", "REGION": "eu", "ZONE": "eu-1a"}
    for name, value in defaults.items():
        monkeypatch.setenv(f"ACTORRT_NODE_{name}", value)
    await actorrt.init(num_gpus=0, labels={"gpu_type": "A100"})
    [node] = await actorrt.nodes()
    assert node.labels == {
        "gpu_type": "A100",
        "actorrt.io/node-id": node.id,
        "actorrt.io/market-type": "spot",
        "actorrt.io/node-group": "small",
        "actorrt.io/availability-region": "eu",
        "actorrt.io/availability-zone": "eu-1a",
    }
    inside = await (await actorrt.spawn(Plain)).run(actorrt.context)
    assert inside.node_labels == actorrt.context().node_labels == node.labels


async def test_init_and_add_node_refuse_the_reserved_prefix(actorrt_cluster, monkeypatch):
    with pytest.raises(ValueError, match=RESERVED):
        await actorrt_cluster.add_node(labels={"actorrt.io/node-id": "1"})
    with monkeypatch.context() as patch, pytest.raises(ValueError, match=RESERVED):
        patch.delenv("ACTORRT_ADDRESS")
        await actorrt.init(labels={"actorrt.io/node-id": "1"})


@pytest.mark.parametrize("by_argument", [True, False])
@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"labels": {"a": "b"}}, "labels"),
        ({"resources": {"a": 1}}, "resources"),
        ({"num_cpus": 1}, "resources"),
    ],
)
async def test_joining_takes_no_labels_or_resources(monkeypatch, by_argument, given, words):
    if not by_argument:
        monkeypatch.setenv("ACTORRT_ADDRESS", "127.0.0.1:1")
    with pytest.raises(ValueError, match=f"{words} must not be provided"):
        await actorrt.init("127.0.0.1:1" if by_argument else None, **given)
