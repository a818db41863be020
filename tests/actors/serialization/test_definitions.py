"""A class that travels by value, and is sent again after a change."""

import abc
import dataclasses
import enum
import gc
import weakref

import numpy as np
import pytest

import actorrt
from tests.workers import Plain

pytestmark = pytest.mark.usefixtures("shared_cluster")

RATE, CALLS, SEEN, TABLE = 1, 0, [], np.zeros(100_000)


class Keeping(Plain):
    """A received class that nothing refers to is garbage. Once collected, it would arrive afresh."""

    def __init__(self):
        gc.disable()


def rate():
    return RATE


def public(cls):
    return {name: value for name, value in vars(cls).items() if not name.startswith("_")}


def new_config():
    class Config:
        lr, layers, old = 0.1, [1], True

    return Config


async def test_changed_added_and_deleted_attributes_arrive():
    actor, config = await actorrt.spawn(Keeping), new_config()
    await actor.apply(lambda self, kept: setattr(self, "kept", kept), config())
    config.lr, config.name = 0.5, "wide"
    config.layers.append(2)
    del config.old
    assert await actor.run(public, config) == {"lr": 0.5, "layers": [1, 2], "name": "wide"}
    assert await actor.apply(lambda self: self.kept.lr) == 0.5
    config.lr, config.old = 0.1, False
    assert await actor.run(lambda obj: (obj.lr, obj.old), config()) == (0.1, False)


async def test_the_workers_own_change_is_kept_until_the_sender_changes_that_attribute():
    def change(cls):
        cls.lr, cls.device = 7, "mine"
        cls.layers.append("mine")

    actor, config = await actorrt.spawn(Keeping), new_config()
    await actor.run(change, config)
    config.old = False
    assert await actor.run(public, config) == {"lr": 7, "layers": [1, "mine"], "old": False, "device": "mine"}
    config.lr = 0.2
    assert await actor.run(lambda cls: (cls.lr, cls.layers), config) == (0.2, [1, "mine"])


async def test_a_copy_that_comes_back_changes_nothing():
    def change(cls):
        cls.lr, cls.extra = 7, 1
        del cls.old
        return cls()

    actor, config = await actorrt.spawn(Keeping), new_config()
    layers = config.layers
    assert type(await actor.run(change, config)) is config
    assert public(config) == {"lr": 0.1, "layers": [1], "old": True}
    assert config.layers is layers


async def forward(self, peer, function, *args):
    return await peer.run(function, self.kept, *args)


def keep(self, cls):
    self.kept = cls


class Relay:
    async def apply(self, function, *args):
        result = function(self, *args)
        return await result if hasattr(result, "__await__") else result


async def test_a_stale_copy_from_another_worker_reverts_nothing():
    relay, actor, config = await actorrt.spawn(Relay), await actorrt.spawn(Keeping), new_config()
    await relay.apply(keep, config)
    await relay.apply(lambda self: setattr(self.kept, "lr", "the relay's"))
    config.lr = 0.5
    del config.old
    await actor.run(public, config)
    assert await relay.apply(forward, actor, public) == {"lr": 0.5, "layers": [1]}


async def test_a_worker_that_calls_another_passes_on_its_own_changes_and_no_others():
    relay, actor, config = await actorrt.spawn(Relay), await actorrt.spawn(Keeping), new_config()
    config.names, config.table = set("abcdef"), np.zeros(100_000)
    await relay.apply(keep, config)
    await actor.run(lambda cls: (cls.names.clear(), cls.table.fill(3)), config)
    for lr in (2, 3):
        await relay.apply(lambda self, lr: (setattr(self.kept, "lr", lr), self.kept.layers.append(lr)), lr)
        seen = await relay.apply(
            forward, actor, lambda cls: (cls.lr, cls.layers[-1], cls.names, cls.table[0])
        )
        assert seen == (lr, lr, set(), 3)


async def test_a_copy_that_comes_back_to_a_worker_changes_nothing_there():
    relay, actor = await actorrt.spawn(Relay), await actorrt.spawn(Keeping)
    await relay.apply(keep, new_config())
    await relay.apply(forward, actor, lambda cls: setattr(cls, "lr", 7) or cls)
    assert await relay.apply(lambda self: self.kept.lr) == 0.1


async def test_changed_globals_arrive_and_the_workers_own_stay(monkeypatch):
    class Model:
        def step(self):
            global CALLS
            CALLS += 1
            SEEN.append(rate())
            return CALLS, SEEN, TABLE[-1]

    monkeypatch.setitem(globals(), "TABLE", np.zeros(100_000))
    actor = await actorrt.spawn(Keeping)
    assert await actor.run(lambda model: model.step(), Model()) == (1, [1], 0)
    monkeypatch.setitem(globals(), "RATE", 2)
    TABLE[-1] = 5
    assert await actor.run(lambda model: model.step(), Model()) == (2, [1, 2], 5)
    monkeypatch.setitem(globals(), "rate", lambda: -RATE)
    assert await actor.run(lambda model: model.step(), Model()) == (3, [1, 2, -2], 5)


async def test_a_replaced_method_shares_the_globals_of_the_others():
    class Model:
        def step(self):
            global CALLS
            CALLS += 1

        def show(self):
            return None

    actor = await actorrt.spawn(Keeping)
    await actor.run(lambda model: model.step(), Model())
    Model.show = lambda self: (CALLS, rate())
    assert await actor.run(lambda model: model.step() or model.show(), Model()) == (2, 1)


async def test_a_changed_variable_of_a_closure_arrives():
    class Model:
        @property
        def width(self):
            return width

    actor = await actorrt.spawn(Keeping)
    for width in (1, 2):
        assert await actor.run(lambda model: model.width, Model()) == width


async def test_bases_dataclasses_enums_and_abstract_classes_follow():
    class Base(abc.ABC):
        scale = 1

        @abc.abstractmethod
        def size(self): ...

    class Kind(enum.Enum):
        SMALL = 1

    @dataclasses.dataclass
    class Model(Base):
        kind: Kind
        scale = 1

        def size(self):
            return self.scale, Base.scale, self.kind.value

    actor = await actorrt.spawn(Keeping)
    assert await actor.run(lambda model: model.size(), Model(Kind.SMALL)) == (1, 1, 1)
    Base.scale, Kind.label = 2, lambda self: self.name.lower()
    seen = await actor.run(lambda model: (model.size(), model.kind.label()), Model(Kind.SMALL))
    assert seen == ((1, 2, 1), "small")


async def test_a_class_registers_with_its_base_once_and_under_its_own_name():
    class Base:
        name, known = "base", {}

        def __init_subclass__(cls):
            cls.known[cls.name] = cls

    actor = await actorrt.spawn(Keeping)
    await actor.run(id, Base)

    class Wide(Base):
        name = "wide"

    for _ in range(2):
        assert await actor.run(lambda cls: cls.known == {"wide": cls}, Wide)


async def test_a_class_that_a_worker_defined_follows_that_worker():
    def make(self, lr):
        self.config = getattr(self, "config", None) or new_config()
        self.config.lr = lr
        return self.config()

    actor = await actorrt.spawn(Keeping)
    assert [(await actor.apply(make, lr)).lr for lr in (1, 2)] == [1, 2]


async def test_a_received_class_can_be_collected():
    def is_collected(self):
        gc.collect()
        return self.ref() is None

    class Model:
        def step(self):
            return super().__repr__(), rate()

    actor = await actorrt.spawn(Keeping)
    await actor.apply(lambda self, cls: setattr(self, "ref", weakref.ref(cls)), Model)
    assert await actor.apply(is_collected)
