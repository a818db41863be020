"""Where the launcher's flags end and the script's begin."""

import pytest

from actorrt.launch.flags import parse_flags


@pytest.mark.parametrize("ours", ["", "--nnod 2", "--standal", "--no_python", "-m", "-mr 3", "-t3 --role=a"])
def test_everything_after_the_script_is_the_scripts(ours):
    theirs = ["--r=16", "--n", "--", "-m", "--help"]
    flags = parse_flags([*ours.split(), "train.py", *theirs])
    assert (flags.script, flags.arguments) == ("train.py", theirs)
