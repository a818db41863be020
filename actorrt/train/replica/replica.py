"""The public class."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from actorrt.gang.rank.member import Member
from actorrt.runs.arguments import whole_number
from actorrt.train.errors import TrainError


class Replica:
    """Trains a torch model on all live ranks of a run, to a result that does not depend on what fails.

        replica = train.Replica(model, optimizer, state={"schedule": schedule})
        while replica.step < 1000:
            for part in replica.parts(16):
                loss_of(model, batch(replica.step, part)).backward()
            if replica.commit():
                schedule.step()

    It starts with the run's current state: a live peer's, else the last checkpoint's, else the first rank's.
    Outside a run it is plain gradient accumulation.

    `state` names the other things that training needs, each with `state_dict` and `load_state_dict`. `seed`
    decides the random numbers of each part. With `sync_every` or `outer_optimizer` this is DiLoCo: the
    replica groups meet only after that many steps, and that optimizer applies their mean change.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Any,
        *,
        state: Mapping[str, Any] | None = None,
        seed: int = 0,
        sync_every: int = 1,
        outer_optimizer: Any = None,
    ) -> None:
        import torch

        from actorrt.train.replica.diloco import DilocoStepper
        from actorrt.train.replica.state import TrainingState
        from actorrt.train.replica.stepper import Stepper

        if not isinstance(model, torch.nn.Module):
            raise TypeError(
                f"model must be a torch.nn.Module, not a {type(model).__name__}. Several go into a "
                "ModuleDict."
            )
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(
                f"optimizer must be one torch optimizer, not a {type(optimizer).__name__}. Pass any other "
                "in state=, and step it in commit(before_step=...)."
            )
        if not isinstance(state, Mapping | None):
            raise TypeError(f'state must be a dict, such as {{"schedule": scheduler}}, not {state!r}.')
        seed, sync_every = whole_number("seed", seed), whole_number("sync_every", sync_every, 1)
        self._state = TrainingState(model, optimizer, state or {})
        if sync_every == 1 and outer_optimizer is None:
            self._stepper = Stepper(self._state, seed)
        else:
            self._stepper = DilocoStepper(self._state, seed, sync_every, outer_optimizer)
        with _ending_the_run():
            self._stepper.start()

    @property
    def step(self) -> int:
        """How many steps have been committed."""
        return self._state.step

    def state_dict(self) -> dict[str, Any]:
        """All that a checkpoint needs, for `actorrt.report(metrics, state=...)`."""
        return self._state.state_dict()

    def parts(self, n: int) -> Iterator[int]:
        """Clear the gradients, and yield this rank's share of the numbers of the step's `n` parts.

        Each part starts with the generators of torch, numpy and `random` seeded from the seed, the step and
        the part.
        """
        return self._stepper.parts(whole_number("n", n, 1))

    def commit(self, *, before_step: Callable[[], object] | None = None) -> bool:
        """Set each gradient to its mean over all parts, call `before_step`, and step the optimizer.

        Returns False, on every live rank, if a peer was lost. Nothing has changed then, so do the step again.
        """
        with _ending_the_run():
            return self._stepper.commit(before_step)


@contextlib.contextmanager
def _ending_the_run() -> Iterator[None]:
    """A restart does not mend a mistake in the program, and could hide it."""
    try:
        yield
    except TrainError:
        if Member.current is not None:
            Member.current.client.ask("no_retry")
        raise
