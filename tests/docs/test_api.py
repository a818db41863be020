"""The public surface is what was promised, and the reference gives all of it."""

import re

import pytest

from tests.docs import surface
from tests.docs.pages import ROOT

REFERENCE = (ROOT / "docs" / "reference" / "api.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in re.split(r"^## ", REFERENCE, flags=re.MULTILINE)[1:])


def spans_under(heading):
    return set(re.findall(r"`([^`]+)`", SECTIONS[heading]))


def test_the_public_surface_is_the_snapshot():
    hint = "If you meant to add to it, run `make api` and describe that in docs/reference/api.md."
    assert surface.snapshot().splitlines() == surface.SNAPSHOT.read_text().splitlines(), hint


@pytest.mark.parametrize("module", [*surface.PACKAGES, *surface.ADAPTERS])
def test_the_reference_has_every_name_with_its_signature(module):
    wanted = set()
    for name in surface.python_names()[module]:
        arguments = re.findall(r"\w+", name.heading.partition("(")[2])
        wanted |= {member for member in name.members if "__" not in member and member not in arguments}
        if name.note != surface.NOT_IMPORTABLE:
            wanted.add(name.heading)
    assert wanted - spans_under(module) == set()


def test_the_reference_has_every_command_and_variable():
    assert spans_under("Commands") == {f"actorrt {command}" for command in surface.commands()}
    assert {span for span in spans_under("Variables") if span.isupper()} == set(surface.variables())
