"""A MkDocs hook that adds a page for each public module, made from the docstrings of its public names."""

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from tests.docs.surface import import_paths


def on_config(config: MkDocsConfig) -> None:
    config.nav.append({"Python API": [f"api/{module}.md" for module in import_paths()]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    for module, paths in import_paths().items():
        text = "\n\n".join([f"# {module}", *(f"::: {path}" for path in paths)])
        files.append(File.generated(config, f"api/{module}.md", content=text))
