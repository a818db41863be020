"""Notices a second optimizer that is not in a `Replica`'s state, and so would start again after a failure."""

import weakref
from collections.abc import Sequence
from typing import Any

from torch.optim.optimizer import register_optimizer_step_pre_hook

from actorrt.train.errors import TrainError
from actorrt.train.exchange.buckets import Tensor
from actorrt.train.optimizer_settings import parameters_of
from actorrt.train.replica.state import TrainingState

_stepped: weakref.WeakSet[Any] = weakref.WeakSet()
register_optimizer_step_pre_hook(lambda optimizer, *_: _stepped.add(optimizer))


def forget_steps() -> None:
    _stepped.clear()


def check_steps(state: TrainingState, among: Sequence[Tensor] | None = None) -> None:
    """Refuse an optimizer that has stepped since the last check, and has parameters that no known one has.

    With `among`, only those parameters count, since a program may also train something else on the side.
    """
    known = [state.optimizer, *state.extra.values(), state.outer and state.outer.optimizer]
    others = [it for it in _stepped if not any(it is thing for thing in known)]
    forget_steps()
    if not others or state.may_hold_optimizer():
        return
    unknown = set(map(id, parameters_of(others))) - set(map(id, state.optimized()))
    if unknown if among is None else not unknown.isdisjoint(map(id, among)):
        raise TrainError(
            "A second optimizer has stepped, and a failure would reset its state. Pass it as "
            'state={"second": optimizer}, and call its step in commit(before_step=...).'
        )
