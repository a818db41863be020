"""Packs a function or class for a worker together with the program's state."""

import functools
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from actorrt.actors.serialization import pickling
from actorrt.actors.serialization.definitions import Call
from actorrt.actors.state import aliases, module_usage, receiving, sources, values
from actorrt.actors.state.history import Step, history
from actorrt.actors.state.receiving import Arrival, ProgramState
from actorrt.actors.state.replay import PackedStep
from actorrt.actors.state.settings import patches, seeds, warning_filters
from actorrt.actors.state.snapshots import Change
from actorrt.actors.state.values import ATTRIBUTE
from actorrt.wire.references import Hold

OPTIONAL_BYTES_MAX = 16 << 20  # Of a value that a worker can make itself, or that it is unlikely to use.


class Packer:
    """Pickles what one worker or run is given, and notes what that uses."""

    def __init__(self, holds: list[Hold] | None = None) -> None:
        self._holds = holds
        self._modules: dict[str, None] = {}
        self._codes: list[CodeType] = []

    def dumps(
        self, value: Any, what: str = "the value", parts: Iterable[tuple[str, Any]] | None = None
    ) -> tuple[bytes, list[str]]:
        """The pickle, and the installed modules that loading it will import."""
        named: dict[str, None] = {}
        dumped = pickling.dumps_with_imports(value, what, parts, named, self._on_function, self._holds)
        self._modules.update(named)
        return dumped

    def _on_function(self, function: FunctionType, variables: dict[str, Any]) -> None:
        self._codes.append(function.__code__)
        if function.__globals__.get("__name__") == "__main__":
            self._modules.update(dict.fromkeys(aliases.replace_in(variables)))

    def note_types(self, objects: Iterable[object]) -> None:
        """Note the modules of values that are pickled elsewhere."""
        if new := {type(it).__module__ for it in objects} - self._modules.keys():
            self._modules.update(dict.fromkeys(sorted(new)))
            vars(self).pop("used", None)

    @functools.cached_property
    def used(self) -> set[str]:
        """The user's modules that the worker may import."""
        return module_usage.used_modules(self._modules, self._codes)

    def capture(self, *, with_seeds: bool = True, for_any_function: bool = False) -> bytes | None:
        """The program's state now, for `Arrival`. None if a worker has it all anyway."""
        with history.lock:
            if any(map(history.needs_check, self.used)) or (
                not history.checked.issuperset(history.early_modules) and self._may_import_by_name()
            ):
                from actorrt.actors.state import early_imports  # Few programs need it.

                early_imports.find_changes(self.used, self._may_import_by_name())
            steps = history.steps_until_now(receiving.replay.settings_made() if receiving.replay else None)
            time, import_times = history.time + 1, dict(history.import_times)
        for library, made_by, path, value in patches.capture(["__main__", *history.import_times]):
            steps.append(Step(time, library, made_by, "patch", [(path, value)]))
        packed = [*(receiving.replay.packed_steps if receiving.replay else ()), *map(self._pack, steps)]
        seeded, may_spawn = capture_seeds() if with_seeds else [], not for_any_function and self._may_spawn()
        state = ProgramState(
            time, import_times if packed else {}, packed, warning_filters.capture(), seeded, may_spawn
        )
        return pickle.dumps(state, 5) if any(state[1:]) else None

    def capture_libraries(self) -> bytes | None:
        """The libraries' part of the state, for comparing. None if this code may reach the user's modules."""
        if (
            self.used
            or self._may_import_by_name()
            or any(patches.capture(["__main__", *history.import_times]))
        ):
            return None
        with history.lock:
            inherited = receiving.replay.settings_made() if receiving.replay else None
            steps = history.steps_until_now(inherited, with_modules=False)
        return pickle.dumps(([*map(self._pack, steps)], warning_filters.capture()), 5)

    def _may_spawn(self) -> bool:
        """A wrong no costs only time: that worker then finds its changes as a notebook does."""
        texts = map(module_usage.source_of, self.used)
        return "spawn" in module_usage.names_in(self._codes) or any(map(module_usage.calls_spawn, texts))

    def _may_import_by_name(self) -> bool:
        texts = [" ".join(module_usage.names_in(self._codes)), *map(module_usage.source_of, self.used)]
        return any(module_usage.imports_by_name(text.encode()) for text in texts)

    def _pack(self, step: Step) -> PackedStep:
        """Pickle all of a step's changes together, so that values which share parts go on doing so."""
        try:
            buffers = pickling.dump_buffers(step.changes)
        except Exception:
            buffers = []
        if not buffers or sum(map(len, buffers)) > OPTIONAL_BYTES_MAX:
            buffers = pickling.dump_buffers(list(self._checked(step)))
        return PackedStep(step.time, step.module, step.made_by, step.kind, list(map(bytes, buffers)))

    def _checked(self, step: Step) -> Iterator[Change]:
        """The changes, of which those that cannot travel are refused, now or when a worker uses them."""
        from actorrt.actors.state import refusals

        for key, value in step.changes:
            if step.kind == "module":
                name = values.describe(step.module, key)
            else:
                name = f"{step.module}.{'.'.join(key)}" if step.kind == "patch" else f"{key[0]}'s {key[1]}"
            try:
                size, fault = sum(map(len, pickling.dump_buffers(value))), None
            except Exception as error:
                size, fault = (
                    0,
                    f"The program has changed {name}. {pickling.unpicklable([(name, value)], error)}",
                )
            if step.kind != "module":
                if fault:
                    raise TypeError(fault)
                yield key, value
                continue
            attribute = next(it for way, it in reversed(key) if way == ATTRIBUTE)
            if (fault or size > OPTIONAL_BYTES_MAX) and refusals.is_filled_on_demand(step.module, attribute):
                continue
            if size > OPTIONAL_BYTES_MAX and step.module not in self.used:
                fault = (
                    f"The program has changed {name}, which takes {size >> 20} MiB and was not sent, because "
                    f"nothing that this worker runs seemed to use it. Import {step.module} in that code."
                )
            is_sure = key[-1] == (ATTRIBUTE, attribute) and step.module in self.used
            if fault and is_sure and refusals.is_only_read(attribute, self._codes):
                raise TypeError(fault)
            yield key, refusals.Missing(fault) if fault else value


def capture_seeds() -> list[seeds.Seeded]:
    texts = map(module_usage.source_of, ["__main__", *history.import_times])
    return seeds.capture(lambda: any(map(module_usage.seeds_random, texts)))


def arrival_for_child() -> Arrival:
    """The state for a fresh interpreter that a worker starts, without seeds, which its user sets."""
    has_script = hasattr(sys.modules["__main__"], "__file__")  # Then it runs that again, changes and all.
    state = None if has_script else Packer().capture(with_seeds=False)
    return Arrival.of(state, sources.pinned_sources(whole=True))


def pack_actor(
    call: tuple[type, Any, Any],
    parts: Iterable[tuple[str, Any]],
    *,
    may_restart: bool,
    is_detached: bool,
    holds: list[Hold] | None = None,
    seed_stream: Any = (),
) -> tuple[bytes, list[str]]:
    """The pickle of a class and its arguments, and the installed modules that loading it will import."""
    if call[0].__module__.startswith("actorrt."):  # Its run's program brings the state.
        return pickling.dumps_with_imports(call, parts=parts, holds=holds)
    packer = Packer(holds)
    pickled, imports = packer.dumps(call, parts=parts)
    pinned = None if is_detached else sources.pinned_sources()  # A detached actor may outlive the archive.
    if may_restart and pinned is None and packer.used:
        from actorrt.actors.state import source_collector

        pinned = source_collector.for_actor(packer.used)
    state = packer.capture()
    if state or pinned:
        imports.insert(0, receiving.__name__)
        arrival = Arrival.of(state, pinned)._replace(stream=seed_stream)
        pickled = pickle.dumps(Call(receiving.load_call, arrival, pickled), 5)
    return pickled, imports
