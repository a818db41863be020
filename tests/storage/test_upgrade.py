import pickle
import pkgutil
from pathlib import Path

import pytest

import actorrt
from actorrt import tune
from actorrt.storage import upgrade

STORED_NAMES = (Path(__file__).parents[1] / "fixtures/version-1/pickled-names.txt").read_text().split()


def load(name):
    module, qualified = name.split(":")
    return upgrade.loads(b"\x80\x05c" + f"{module}\n{qualified}\n.".encode())


def test_every_name_that_the_first_release_could_pickle_loads():
    """If this fails, a private name has moved. Give it a row in `upgrade.MOVED`."""
    assert all(callable(load(name)) for name in STORED_NAMES)


def test_every_row_is_needed_and_leads_somewhere():
    for old, new in upgrade.MOVED.items():
        assert old in STORED_NAMES and load(old) is pkgutil.resolve_name(new)
        with pytest.raises((ImportError, AttributeError)):
            pickle.loads(b"c" + old.replace(":", "\n").encode() + b"\n.")


def test_a_public_name_is_found_wherever_it_was():
    assert load("actorrt.actors.gone:put") is actorrt.put
    assert load("actorrt.tune.gone:Trainable.step") is tune.Trainable.step
    for lost in ("actorrt.actors.gone:private", "gone.tune:put"):
        with pytest.raises(ModuleNotFoundError, match="gone"):
            load(lost)
