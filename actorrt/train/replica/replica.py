"""The public class."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from actorrt.gang.rank.member import Member
from actorrt.runs.arguments import whole_number
from actorrt.train.errors import TrainError


class Replica:
    """Trains a torch model on all live ranks, so that failures do not change the result.

    Each step is a fixed number of micro-batches, called parts, which the live ranks share. A new `Replica`
    loads the run's current state from a live peer, or else from the last checkpoint, or else from the first
    rank. Outside a run, it does plain gradient accumulation.

    Args:
        model: A `torch.nn.Module`. It may be sharded with `fully_shard`, but not wrapped in
            `DistributedDataParallel`.
        optimizer: The model's optimizer.
        state: Other training state by name, such as a scheduler or a `GradScaler`. Each value needs
            `state_dict` and `load_state_dict`.
        seed: The seed from which each part's random numbers are derived.
        sync_every: With more than 1, replica groups train alone and synchronize after this many steps, as
            in DiLoCo. Failures then do change the result.
        outer_optimizer: For DiLoCo, the optimizer that applies the groups' mean change. The default is
            `torch.optim.SGD(model.parameters(), lr=0.7, momentum=0.9, nesterov=True)`.

    Example:
        ```python
        import torch

        model = torch.nn.Linear(8, 1)
        replica = train.Replica(model, torch.optim.SGD(model.parameters(), lr=0.1))
        while replica.step < 10:
            for part in replica.parts(4):
                model(torch.randn(16, 8)).square().mean().backward()
            replica.commit()
        ```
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
                f"model must be a torch.nn.Module, not a {type(model).__name__}. Put several models "
                "into one torch.nn.ModuleDict."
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
        """The number of steps that have been committed."""
        return self._state.step

    def state_dict(self) -> dict[str, Any]:
        """Return the training state, to save with `actorrt.report(metrics, state=...)`."""
        return self._state.state_dict()

    def parts(self, n: int) -> Iterator[int]:
        """Clear the gradients, and yield the numbers of the parts that this rank must compute.

        Before each part, the global generators of torch, numpy and `random` are seeded from the seed, the
        step and the part. A slow rank gets fewer parts, and a rank may get none.

        Args:
            n: The number of parts in this step. It must be the same on every rank.
        """
        return self._stepper.parts(whole_number("n", n, 1))

    def commit(self, *, before_step: Callable[[], object] | None = None) -> bool:
        """Average the gradients over all parts, and step the optimizer.

        A parameter that no part has used keeps `grad = None`.

        Args:
            before_step: A function to call just before the optimizer's step, such as one that clips the
                gradients or steps a second optimizer.

        Returns:
            True if the step was taken. If a peer was lost, every live rank gets False and nothing has
                changed, so compute the step again.
        """
        with _ending_the_run():
            return self._stepper.commit(before_step)


@contextlib.contextmanager
def _ending_the_run() -> Iterator[None]:
    """Fail the run without a retry, because a restart cannot fix a mistake in the program."""
    try:
        yield
    except TrainError:
        if Member.current is not None:
            Member.current.client.ask("no_retry")
        raise
