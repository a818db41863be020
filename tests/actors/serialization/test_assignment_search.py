"""Which assignments to environment variables are foreseen, from bytecode that differs between Pythons."""

import pytest

from actorrt.actors.serialization import assignment_search


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("os.environ['A'] = '1'", ["A=1"]),
        ("environ['A'] = '1'", ["A=1"]),
        ("os.environ['A'] = str(x)", ["A="]),
        ("os.environ['A'] = '1' if x else '2'", ["A="]),
        ("os.environ['A'] = x or '2'", ["A="]),
        ("os.environ['A'] += ':b'", ["A="]),
        ("os.environ['A'] = os.environ['B'] = x", ["A=", "B="]),
        ("os.environ['A'] = os.environ['B']", ["A="]),
        ("del os.environ['A']", ["A="]),
        ("os.environ.pop('A', None)", ["A="]),
        ("os.environ.setdefault('A', x)", ["A?="]),
        ("os.putenv('A', x)", ["A="]),
        ("os.environ.update(A=x, B=str(x))", ["A=", "B="]),
        ("os.environ.update({'A': x,\n 'B': '1'})", ["A=", "B="]),
        ("os.environ.update(x)", ["*="]),
        ("os.environ.update(x['env'])", ["*="]),
        ("os.environ.update({'A': x, **x})", ["*="]),
        ("os.environ[x] = '1'", ["*="]),
        ("os.environ[f'A_{x}'] = '1'", ["*="]),
        ("alias = os.environ", ["*="]),
        ("dotenv.load_dotenv()", ["*="]),
        ("x = os.environ['A'], os.environ.get('B'), 'C' in os.environ, os.environ[x]", []),
        ("x = os.environ['A']", []),
        ("x = dict(os.environ, A='1'); x = {**os.environ}; x = os.environ.copy()", []),
    ],
)
def test_the_ways_to_set_a_variable(tmp_path, statement, expected, in_function):
    (tmp_path / "it.py").write_text(f"def main(x): {statement}\nmain(1)" if in_function else statement)
    assert assignment_search.in_script([str(tmp_path / "it.py")]) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import json\nimport setter\nimport csv", ["json", "os", "A=1"]),
        (
            "import json\nfrom tools import env\nimport csv\nenv.prepare()\nimport re",
            ["json", "os", "csv", "B=2"],
        ),
        ("if x:\n    import json\nimport setter", ["os", "A=1"]),
        ("import tools.env", ["os"]),
        ("import broken, absent", ["absent"]),
    ],
)
def test_a_script_is_followed_into_its_own_modules(tmp_path, monkeypatch, source, expected):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/env.py").write_text("import os\ndef prepare(): os.environ['B'] = '2'")
    (tmp_path / "setter.py").write_text("import os\nos.environ['A'] = '1'")
    (tmp_path / "broken.py").write_text("def")
    (tmp_path / "it.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    assert assignment_search.in_script(["it.py"]) == assignment_search.in_script(["-m", "it"]) == expected
