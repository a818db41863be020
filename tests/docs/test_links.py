"""What the manual points to exists."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, code_spans_of, prose_of


def links_of(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)) if "://" not in link]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert [link for link in links_of(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", readme.read_text(), re.MULTILINE)
    assert sorted(listed) == [str(page.relative_to(ROOT / "docs")) for page in others]


def test_the_map_of_the_code_names_every_package_and_only_files_that_exist():
    text = (ROOT / "docs" / "internals" / "contributing.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", text, re.MULTILINE))
    assert set(rows) == {path.parent.name for path in (ROOT / "actorrt").glob("*/__init__.py")}
    for package, row in rows.items():
        for name in re.findall(r"`([\w/]+\.(?:py|js))`", row):
            assert (ROOT / "actorrt" / package / name).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_files_that_are_named_exist(page):
    for span in code_spans_of(page):
        if re.fullmatch(r"\w+(/\w+)+\.py", span):
            folders = [ROOT, ROOT / "benchmarks", ROOT / "tests", *(ROOT / "actorrt").glob("**/")]
            assert any((folder / span).exists() for folder in folders), span
