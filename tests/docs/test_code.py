"""The manual's Python and YAML blocks."""

import re

import pytest

from actorrt import jobs
from actorrt.tune.files.sweep_file import enter_sweep_file
from tests.docs.pages import PAGES, ROOT, TUTORIALS, blocks_of, run_page

PRINTS = {
    "jobs.md": [r"Rank 1 has \['--lr', '0.1'\]", "shard 0", "SUCCEEDED"],
    "replicas.md": ["Error: 0.000", "Loss: 0.000"],
    "resources.md": [r"\['\S+'\]"],
    "objectives.md": [r"The smallest: \{.lr.: ", r"\{'width': [01]\."],
    "resuming.md": [r"\[32, 64, 16\]"],
    "search.md": [r"\{'name': 'adam'\}", "Stopped at 1000\n"],
    "storage.md": [r"10\.0\n"],
    "sweeps.md": ["'training_iteration': 27", "\n9\n", r"(<TrialStatus.TERMINATED\S* \S+ ){4}\{"],
    "training.md": ["Weight: 2.0", "Last step: 99", "'worker 1 of 2'"],
}
RUN_BY = {
    ("frameworks.md", "lightning"): "engines/test_manual.py",
    ("frameworks.md", "tensorflow"): "engines/test_manual.py",
    ("frameworks.md", "transformers"): "engines/test_manual.py",
    ("spark.md", "spark"): "engines/test_spark.py",
    ("storage.md", "s3"): "network/test_s3.py",
    ("tracking.md", "mlflow"): "engines/test_manual.py",
}
PLAIN = [
    page
    for page in PAGES
    if page not in TUTORIALS and any(block.needs is None for block in blocks_of(page, "python"))
]


@pytest.mark.examples
@pytest.mark.parametrize("page", PLAIN, ids=lambda page: page.name)
def test_a_pages_python_runs(page, tmp_path):
    for block in blocks_of(page, "python"):
        elsewhere = re.search(r"://|\d+\.\d+\.\d+\.\d+|engine=|actorrt\.engines|MLflow|init\(\"", block.text)
        assert block.needs or not elsewhere, f"Line {block.line} may leave this host: mark what it needs."
    if page.name == "README.md":
        return  # `tests/platforms` runs it.
    printed = run_page(page, tmp_path)
    assert [pattern for pattern in PRINTS.get(page.name, []) if not re.search(pattern, printed)] == []


def test_every_block_that_needs_an_engine_has_a_test_there():
    marked = {(page.name, block.needs) for page in PAGES for block in blocks_of(page) if block.needs}
    assert marked == set(RUN_BY)
    for (page, _), test in RUN_BY.items():
        assert f'"{page}"' in (ROOT / "tests" / test).read_text()


def test_every_block_is_in_a_language_that_is_checked():
    languages = {block.language for page in PAGES for block in blocks_of(page)}
    assert languages <= {"python", "sh", "console", "yaml", "text", ""}


def test_the_sweep_files_are_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").touch()
    whole, only_space, wandb = blocks_of(ROOT / "docs" / "guides" / "sweep-files.md", "yaml")
    completed = f"command: train.py\n{only_space.text}"
    monkeypatch.setattr("os.environ", {})  # A W&B file sets variables.
    for text, parameter in [(whole.text, "lr"), (completed, "optimizer"), (wandb.text, "width")]:
        (tmp_path / "sweep.yaml").write_text(text)
        assert parameter in enter_sweep_file("sweep.yaml").space


def test_the_application_file_is_read():
    [block] = blocks_of(ROOT / "docs" / "guides" / "jobs.md", "yaml")
    [role] = jobs.Application.from_yaml(block.text).roles
    assert (role.num_replicas, role.args[-3:]) == (2, ["1e-4", "--run", "${app_id}"])


def test_every_example_is_named_by_a_test():
    """Spark's is named by its page, whose command a test runs, and the demo by the target that CI checks."""
    paths = [*(ROOT / "tests").rglob("test_*.py"), ROOT / "docs" / "guides" / "spark.md", ROOT / "Makefile"]
    texts = [path.read_text() for path in paths]
    names = [path.name for path in (ROOT / "examples").iterdir() if path.name != "__pycache__"]
    assert [name for name in names if not any(re.search(f'["/]{name}', text) for text in texts)] == []
