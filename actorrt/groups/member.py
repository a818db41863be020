"""A member's start: it meets the other ranks, and then runs its constructor."""

import queue
from typing import Any

from actorrt.actors import cuda, worker_state
from actorrt.actors.client import session
from actorrt.actors.serialization import pickling
from actorrt.actors.worker.warm_start import report_imports
from actorrt.gang.rank import process_group
from actorrt.wire import messages as m
from actorrt.wire.sockets import split_address

_store: Any = None  # Rank 0 serves it for as long as it lives.


def construct(pickled_call: bytes, backend: str | None) -> Any:
    setup = worker_state.setup
    assert setup is not None
    cls, args, kwargs = (pickling.load_stored if setup.spec["detached"] else pickling.loads)(pickled_call)
    if cuda.needs_gpus_for_torch(is_rank=bool(backend)):
        cuda.check_installation()
    _rendezvous(backend)
    return cls(*args, **kwargs)


def own_item(values: list[Any]) -> Any:
    """What a `scatter` among the constructor's arguments unpickles as."""
    assert worker_state.setup is not None
    return values[worker_state.setup.spec["context"]["rank"]]


def seed_stream() -> tuple[int, ...]:
    """Tells apart the random numbers of the members, and of their generations, as a run does for ranks."""
    assert worker_state.setup is not None
    return worker_state.setup.incarnation, worker_state.setup.spec["context"]["rank"]


def _rendezvous(backend: str | None) -> None:
    global _store
    setup, head = worker_state.setup, session.current().head
    assert setup is not None
    host = split_address(setup.node_address)[0] if setup.node_address else "127.0.0.1"
    process_group.choose_interface(host)
    report_imports()
    if setup.spec["context"]["rank"] == 0:
        offer, _store = process_group.offer_port(host, backend)
        head.ask(m.Rendezvous(setup.actor_id, setup.incarnation, offer))
    else:
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        head.ask(m.Rendezvous(setup.actor_id, setup.incarnation, None), lambda *answer: answers.put(answer))
        offer, error = answers.get()
        if error:
            raise error
    process_group.join(offer, _store, backend, has_gpu_each=setup.spec["has_gpu_each"])
