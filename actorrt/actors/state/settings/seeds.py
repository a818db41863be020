"""The global random generators of a program that has seeded them.

The first worker goes on from the caller's state, as a plain call would. Each later one gets a stream that is
derived from that state, so the program repeats from run to run and no two workers draw the same numbers.
"""

import marshal
import sys
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from actorrt.node.import_hooks import when_imported
from actorrt.node.imports import spec_of


class Generator(NamedTuple):
    """Each function takes the generator's module."""

    is_seeded: Callable[[Any], bool]
    marker: Callable[[Any], object]  # It changes when the generator is seeded, if not more often.
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    seed: Callable[[Any, int], object]


def _numpy_state(random: Any) -> tuple[Any, ...]:
    name, key, *rest = random.get_state()
    return name, key.tobytes(), *rest


def _set_torch_state(torch: Any, state: tuple[int, bytes]) -> None:
    torch.manual_seed(state[0])  # For the generators of its GPUs.
    torch.set_rng_state(torch.frombuffer(bytearray(state[1]), dtype=torch.uint8))


_GENERATORS = {
    "random": Generator(
        lambda _: False,  # It does not tell.
        lambda random: hash(random.getstate()),
        lambda random: random.getstate(),
        lambda random, state: random.setstate(state),
        lambda random, seed: random.seed(seed),
    ),
    "numpy.random": Generator(
        lambda random: getattr(random.mtrand._rand._bit_generator, "_seed_seq", True) is None,
        lambda random: hash(_numpy_state(random)),
        _numpy_state,
        lambda random, state: random.set_state(
            (state[0], memoryview(state[1]).cast("I").tolist(), *state[2:])
        ),
        lambda random, seed: random.seed(seed),
    ),
    "torch": Generator(
        lambda torch: torch.initial_seed() < 1 << 32,  # The system gives 53 bits or more.
        lambda torch: torch.initial_seed(),
        lambda torch: (torch.initial_seed(), bytes(torch.get_rng_state().tolist())),
        _set_torch_state,
        lambda torch, seed: torch.manual_seed(seed),
    ),
}


class Seeded(NamedTuple):
    module: str
    state: Any  # Only for its first use.
    checksum: int
    use_count: int  # How many actors and runs have started from this very state.
    seeded_by: str | None  # One of the user's modules, on import. A worker that imports it has its own seed.


_markers: dict[str, tuple[object, str | None]] = {}
_uses: dict[str, tuple[int, int]] = {}
_restorers: dict[str, Callable[[Any], None]] = {}  # By a module that has yet to be imported.


def _loaded() -> dict[str, Any]:
    """Neither half imported, nor a stand-in of that name."""
    modules = {name: sys.modules.get(name) for name in _GENERATORS}
    return {
        name: it
        for name, it in modules.items()
        if "seed" in getattr(it, "__dict__", ()) and not getattr(spec_of(name), "_initializing", False)
    }


def note_changes(made_by: str | None) -> None:
    for name, module in _loaded().items():
        marker = _GENERATORS[name].marker(module)
        if marker != _markers.get(name, (None,))[0]:
            _markers[name] = marker, made_by


def capture(mentions_seed: Callable[[], bool]) -> list[Seeded]:
    modules = _loaded()
    names = [name for name, module in modules.items() if _GENERATORS[name].is_seeded(module)]
    if "random" in modules and (names or mentions_seed()):
        names.append("random")
    if names:
        note_changes(None)
    found = []
    for name in names:
        state = _GENERATORS[name].read(modules[name])
        checksum = zlib.crc32(marshal.dumps(state, 2))
        last_checksum, count = _uses.get(name, (None, 0))
        _uses[name] = checksum, (count := count + 1 if last_checksum == checksum else 0)
        found.append(Seeded(name, None if count else state, checksum, count, _markers[name][1]))
    return found


def restore(seeded: Seeded, stream: tuple[int, ...]) -> None:
    """`stream` tells apart the workers of one run, and is all zeros for the first."""
    generator, stream = _GENERATORS[seeded.module], (seeded.use_count, *stream)

    def apply(module: Any) -> None:
        if any(stream):
            generator.seed(module, derive(seeded.checksum, stream))
        else:
            generator.write(module, seeded.state)

    if seeded.seeded_by in sys.modules:
        return
    is_waiting = seeded.module in _restorers  # A worker for tasks restores many times.
    _restorers[seeded.module] = apply
    if not is_waiting:
        when_imported(seeded.module, lambda module: _restorers.pop(seeded.module)(module))


def start_from(seed: int, stream: tuple[int, ...]) -> None:
    """Seed every generator, each once it is imported, with a stream that is derived from `seed` alone."""
    for name in _GENERATORS:
        restore(Seeded(name, None, zlib.crc32(f"{name} {seed}".encode()), 1, None), stream)


def derive(checksum: int, stream: tuple[int, ...]) -> int:
    """A seed of 32 bits, as numpy takes no more."""
    return zlib.crc32(repr(stream).encode(), checksum)
