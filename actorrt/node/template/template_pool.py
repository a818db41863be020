"""The daemon's side of warm starts: which template forks a worker, and when none may."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from actorrt.node import protocol
from actorrt.node.child_processes import Channels, ChildProcesses, Started
from actorrt.node.env import assignments, guesses, keep_warm, thread_pools
from actorrt.node.imports import is_library, package_of
from actorrt.node.logs.capture import Capture
from actorrt.node.reaper import describe_exit, send_signal
from actorrt.node.template.import_cache import ImportCache
from actorrt.resources.gpus import MASK
from actorrt.resources.offer import Offer
from actorrt.wire.codec import Message, encode
from actorrt.wire.frames import unpack
from actorrt.wire.schemas import ActorSpec, Profile

IDLE_S_MAX = 300.0
IDLE_TEMPLATES_MAX = 4  # For each session.
IDLE_GPU_TEMPLATES_MAX = 8  # Besides those, as each GPU may have one.
_RANK_MODULE = "actorrt.gang.rank.process"  # By name, since it belongs to a higher layer.


class Forkable(Protocol):
    """A worker, as its template sees it."""

    id: str
    kind: str
    setup: protocol.WorkerSetup

    def on_started(self, pid: int) -> None: ...
    def on_exit(self, wait_status: int, template_end: str | None = None) -> None: ...
    def start_over(self, cold_reason: str | None) -> None: ...


class LeftOut(NamedTuple):
    """The modules that some workers must import themselves, if they need them."""

    modules: frozenset[str] = frozenset()
    reason: str | None = None


_NOTHING_LEFT_OUT = LeftOut()


class _Key(NamedTuple):
    profile: bytes
    pinned: tuple[tuple[str, str], ...]
    left_out: frozenset[str]


_GUESS = _Key(b"", (), frozenset())


class TemplateProcess:
    def __init__(
        self, pool: "TemplatePool", profile: Profile, left_out: frozenset[str], guess: Started | None = None
    ) -> None:
        """A `guess` is running, and has its profile already."""
        self.is_unused = True
        self._left_out = left_out
        self.retired = False
        self.sees_gpus = bool(profile["env"].get(MASK, pool.has_gpus))
        self.idle_since_s = time.monotonic()
        self._pool = pool
        self._import_cache = pool.import_cache_for(profile)
        self._sent_counts: dict[str, int] = {}
        self._unforked: dict[str, Forkable] = {}
        self._forked: dict[str, Forkable] = {}
        is_kept = bool(keep_warm.seconds(profile["env"]))
        started = guess or (None if is_kept else pool.children.take_started())
        self._channels = Channels(Capture(pool.on_output), self._on_message, started)
        self._link = None
        try:
            if guess:
                self.pid = pool.children.adopt(guess.pid, self._on_exit)
                self.is_unused = False
            elif is_kept:
                from actorrt.node.kept.link import KeptLink

                self._link = KeptLink(
                    pool.children, profile, left_out, self._channels, self._on_exit, pool.refusers
                )
                self.is_unused = False  # It is kept for the variables that it has now.
            else:
                self.pid = pool.children.start(profile, self._channels, self._on_exit, worker_env=None)
        except OSError:
            self._channels.close()
            raise

    @property
    def is_idle(self) -> bool:
        return not (self._unforked or self._forked)

    def fork(self, worker: Forkable, spec: ActorSpec, worker_env: dict[str, str], fds: list[int]) -> None:
        self.send_cached_imports(worker.kind)
        self.is_unused = False
        self._unforked[worker.id] = worker
        preload = [*self._allowed(spec["preload"]), *self._import_cache.assignments_of(worker.kind)]
        request = protocol.Fork(worker.id, worker.kind, spec["is_task"], preload, worker_env, fds)
        self._channels.control.write_fds(encode(request)[:-1], fds)

    def preload(self, kind: str, modules: list[str]) -> None:
        self.send_cached_imports(kind)
        self._send_preload(kind, modules)

    def send_cached_imports(self, kind: str) -> None:
        modules, sent_count = self._import_cache.of(kind), self._sent_counts.get(kind, 0)
        if len(modules) > sent_count:
            self._sent_counts[kind] = len(modules)
            self._send_preload(kind, modules[sent_count:])

    def set_variables(self, variables: dict[str, str]) -> None:
        self._channels.send(protocol.SetVariables(variables))

    def _send_preload(self, kind: str, entries: list[str]) -> None:
        if modules := assignments.modules_of(self._allowed(entries)):
            self.is_unused = False
            self._channels.send(protocol.Preload(kind, modules))

    def _allowed(self, entries: list[str]) -> Iterable[str]:
        if not (left_out := self._left_out):
            return entries
        return [it for it in entries if it not in left_out and it.partition(".")[0] not in left_out]

    def withdraw(self, worker: Forkable) -> None:
        """Forget a worker's request. Its channels are closed, so a fork that still happens ends at once."""
        self._unforked.pop(worker.id, None)
        self._end_if_done()

    def retire(self) -> None:
        self.retired = True
        self._end_if_done()

    def _end_if_done(self) -> None:
        if self.is_idle:
            self.idle_since_s = time.monotonic()
            if self.retired and not self._channels.control.closed:
                self._link.release() if self._link else send_signal(self.pid, signal.SIGTERM)

    def _on_message(self, message: Message) -> None:
        match message:
            case protocol.Forked(worker_id, pid) if worker_id in self._unforked:
                self._forked[worker_id] = self._unforked.pop(worker_id)
                self._forked[worker_id].on_started(pid)
            case protocol.Forked(_, pid):
                send_signal(pid, signal.SIGKILL)
            case protocol.Exited(worker_id, wait_status) if worker_id in self._forked:
                self._forked.pop(worker_id).on_exit(wait_status)
            case protocol.Declined(worker_id, reason) if worker_id in self._unforked:
                self._unforked.pop(worker_id).start_over(reason)
            case protocol.Mismatched(worker_id, variables) if worker_id in self._unforked:
                self._pool.pinned_variables.update(variables)
                self._unforked.pop(worker_id).start_over(None)
            case protocol.Unsuitable(worker_id, reason, modules) if worker_id in self._unforked:
                worker = self._unforked.pop(worker_id)
                self._pool.leave_out(worker.kind, worker.setup.spec["preload"], modules, reason)
                # If it has them although they were left out, another template would too.
                worker.start_over(reason if self._left_out.issuperset(modules) else None)
            case protocol.Unusable(kind, reason):
                if kind is not None:
                    (self._pool.cold_gpu_kinds if self.sees_gpus else self._pool.cold_kinds)[kind] = reason
                self._give_back_unforked(None)
            case _ if self._link:
                self._link.on_message(message)
        self._end_if_done()

    def _give_back_unforked(self, cold_reason: str | None) -> None:
        self.retired = True
        workers, self._unforked = self._unforked, {}
        for worker in workers.values():
            worker.start_over(cold_reason)

    def _on_exit(self, wait_status: int) -> None:
        self.retired = True
        self._pool.running.discard(self)
        self._channels.close()
        how, signal_number, _ = describe_exit(wait_status)
        if signal_number == signal.SIGKILL:
            how += self._pool.children.oom_kills.explain_kill(0.0, time.monotonic())
        self._give_back_unforked(None if self._link and self._link.was_refused else f"its template {how}")
        workers, self._forked = self._forked, {}
        for worker in workers.values():
            worker.on_exit(signal.SIGKILL, how)


class TemplatePool:
    """The templates of one session, one for each profile.

    An import may start CUDA, so a template sees either no GPU or exactly those of the workers that it forks.
    """

    def __init__(
        self, children: ChildProcesses, on_output: Callable[[int, bytes], None], offer: Offer
    ) -> None:
        self.has_gpus = bool(offer["real_gpus"]) or offer["has_unmanaged_gpus"]
        self.children = children
        self.on_output = on_output
        self.cold_kinds: dict[str, str] = {}
        self.cold_gpu_kinds: dict[str, str] = {}  # Their workers without GPUs stay warm.
        self.all_cold: str | None = None
        self.running: set[TemplateProcess] = set()
        self.refusers: set[int] = set()  # The pids of kept templates that gave no clone.
        # Per-worker ones that some import reads after all. The driver reads the mask where we cannot see it.
        self.pinned_variables: set[str] = {MASK} if self.has_gpus else set()
        self._current: dict[_Key, TemplateProcess] = {}
        self._guessed: tuple[Profile, list[str]] | None = None
        self._left_out: dict[tuple[str, ...], LeftOut] = {}
        self._caches: dict[tuple[str, str], ImportCache] = {}

    @property
    def has_guess(self) -> bool:
        return self._guessed is not None

    def adopt_guess(self, packed_profile: bytes, modules: list[str]) -> None:
        """Take over the template that the program has started for its first ranks."""
        profile: Profile = unpack(packed_profile)
        self._guessed = profile, modules
        self._current[_GUESS] = TemplateProcess(self, profile, frozenset(), self.children.take_started(1))
        self.running.add(self._current[_GUESS])

    def import_cache_for(self, profile: Profile) -> ImportCache:
        key = profile["executable"], profile["program"]
        if key not in self._caches:
            self._caches[key] = ImportCache(*key)
        return self._caches[key]

    def left_out(self, kind: str, preload: Sequence[str]) -> LeftOut:
        return self._left_out.get((kind, *preload), _NOTHING_LEFT_OUT)

    def leave_out(self, kind: str, preload: Sequence[str], modules: list[str], reason: str) -> None:
        known = self.left_out(kind, preload)
        self._left_out[kind, *preload] = LeftOut(known.modules.union(modules), known.reason or reason)

    def choose(
        self,
        packed_profile: bytes,
        kind: str,
        worker_env: dict[str, str],
        preload: Sequence[str],
        *,
        is_actor: bool = False,
    ) -> TemplateProcess | str:
        """The template to fork from, started if need be, or the reason to start cold."""
        if reason := self.all_cold or self.cold_kinds.get(kind):
            return reason
        if kind in self.cold_gpu_kinds and worker_env.get(MASK) != "":
            return self.cold_gpu_kinds[kind]
        values = {MASK: ""} if MASK in worker_env else {}
        values.update({name: worker_env[name] for name in self.pinned_variables & worker_env.keys()})
        pinned = tuple(sorted(values.items()))
        key = _Key(packed_profile, pinned, self.left_out(kind, preload).modules)
        template = self._current.get(key)
        if template is None or template.retired:
            profile: Profile = unpack(packed_profile)
            if "cold" in (profile["env"].get("ACTORRT_START"), os.environ.get("ACTORRT_START")):
                return "ACTORRT_START is cold"
            self.tidy()
            template = self._take_unused(key, profile) if is_actor else None
            profile["env"].update(pinned)
            if not (is_actor or key.left_out):
                template = self._take_guess(profile, kind, preload)
            if template is None:
                template = TemplateProcess(self, profile, key.left_out)
                self.running.add(template)
            self._current[key] = template
        return template

    def _take_guess(self, profile: Profile, kind: str, preload: Sequence[str]) -> TemplateProcess | None:
        """The guess if it fits. It is ended otherwise, and the program's next guess will be better."""
        # A run's controller needs a template too, if the variables have changed since `init`.
        if self._guessed is None or _RANK_MODULE not in preload:
            return None
        (guessed, imported), self._guessed = self._guessed, None
        cache = self.import_cache_for(profile)
        cache.replace(guesses.KIND, wanted := assignments.modules_of([*preload, *cache.of(kind)]))
        if (template := self._current.pop(_GUESS, None)) is None or template.retired:
            return None
        variables = guesses.missing_variables(guessed, profile)
        # A library that they do not need would make each fork slower.
        if variables is None or set(map(package_of, filter(is_library, imported))) - set(
            map(package_of, wanted)
        ):
            template.retire()
            return None
        if variables:
            template.set_variables(variables)
        return template

    def _take_unused(self, wanted: _Key, profile: Profile) -> TemplateProcess | None:
        """The template that `init` started can still take the thread counts of a first actor with CPUs.

        A run's ranks leave it for their controller.
        """
        for key, template in self._current.items():
            is_free = template.is_unused and not template.retired and key[1:] == wanted[1:]
            if is_free and (limits := thread_pools.added_limits(unpack(key.profile), profile)):
                template.set_variables(limits)
                return self._current.pop(key)
        return None

    def record_imports(
        self,
        packed_profile: bytes,
        kind: str,
        modules: list[str],
        template: TemplateProcess | None,
        *,
        keeps_gpus: bool,
    ) -> None:
        """Cache what a worker has imported, and have its template import that.

        A template that sees GPUs does so at once only if the run keeps them, or else for the next worker.
        """
        if kind not in self.cold_kinds:
            self.import_cache_for(unpack(packed_profile)).add(kind, modules)
            if template and not template.retired and (keeps_gpus or not template.sees_gpus):
                template.send_cached_imports(kind)

    def tidy(self, *, session_ended: bool = False) -> None:
        """Save the import caches, and end the templates that are no longer worth their memory."""
        for cache in self._caches.values():
            cache.save()
        idle = sorted((t for t in self._current.values() if t.is_idle), key=lambda t: -t.idle_since_s)
        for sees_gpus, most in ((False, IDLE_TEMPLATES_MAX), (True, IDLE_GPU_TEMPLATES_MAX)):
            for rank, template in enumerate(t for t in idle if t.sees_gpus == sees_gpus):
                if session_ended or rank >= most or time.monotonic() - template.idle_since_s > IDLE_S_MAX:
                    template.retire()
        self._current = {key: template for key, template in self._current.items() if not template.retired}
