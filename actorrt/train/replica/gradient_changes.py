"""Notices a program that clears or clips gradients while they are only one rank's share of a step."""

from collections.abc import Sequence

from actorrt.train.exchange.buckets import Tensor, local


def stamp(parameter: Tensor) -> tuple[int, ...] | None:
    """A value that changes when the parameter's gradient does."""
    gradient = parameter.grad
    return None if gradient is None else (id(gradient), gradient._version, local(gradient)._version)


class GradientWatch:
    """For one loop over parts. Clearing and clipping touch every gradient, so it watches only the last."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.saw_change = False
        self._parameter: Tensor = next((it for it in reversed(parameters) if it.requires_grad), None)
        self._earlier: Tensor = None  # What the earlier parts have left, which a backward pass adds to.
        self._stamp: object = None  # After this part's latest backward pass.

    def __enter__(self) -> None:
        if self._parameter is not None:
            self._hook = self._parameter.register_post_accumulate_grad_hook(self._on_gradient)

    def __exit__(self, *_: object) -> None:
        self._earlier = None
        if self._parameter is not None:
            self._hook.remove()

    def end_part(self) -> None:
        if self._stamp is not None:
            self.saw_change |= self._stamp != stamp(self._parameter)
            self._earlier, self._stamp = self._parameter.grad, None

    def _on_gradient(self, parameter: Tensor) -> None:
        # With create_graph=True, a backward pass makes a new tensor.
        if self._earlier is not None and not parameter.grad.requires_grad:
            self.saw_change |= parameter.grad is not self._earlier
        self._earlier, self._stamp = None, stamp(parameter)
