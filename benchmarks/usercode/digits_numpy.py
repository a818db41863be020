"""A network on the digits data in plain numpy, for a workload that counts thousands of epochs."""

from collections.abc import Iterator

import numpy as np

_BATCH_ROWS = 64
_MOMENTUM = 0.9


def train(
    config: dict[str, float], *, epochs: int, rows: np.ndarray, labels: np.ndarray, held_out: int
) -> Iterator[dict[str, float]]:
    """Yields the accuracy on the first `held_out` rows after each epoch of SGD on the others."""
    rng, width = np.random.default_rng(int(config["seed"])), int(config["width"])
    shapes = [((64, width), (2 / 64) ** 0.5), (width, 0), ((width, 10), width**-0.5), (10, 0)]
    weights = [rng.normal(0, sd, shape).astype(np.float32) for shape, sd in shapes]
    velocities = [np.zeros_like(weight) for weight in weights]
    first, first_bias, second, second_bias = weights
    wanted = np.eye(10, dtype=np.float32)[labels]
    np.seterr(all="ignore")  # Some learning rates diverge.
    for _ in range(epochs):
        order = held_out + rng.permutation(len(rows) - held_out)
        for start in range(0, len(order), _BATCH_ROWS):
            batch = order[start : start + _BATCH_ROWS]
            inputs = rows[batch]
            hidden = np.maximum(inputs @ first + first_bias, 0)
            logits = hidden @ second + second_bias
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            error = (odds / odds.sum(axis=1, keepdims=True) - wanted[batch]) / len(batch)
            back = (error @ second.T) * (hidden > 0)
            gradients = inputs.T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)
            for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
                velocity *= _MOMENTUM
                velocity += gradient + config["decay"] * weight
                weight -= config["lr"] * velocity
        guesses = (np.maximum(rows[:held_out] @ first + first_bias, 0) @ second + second_bias).argmax(axis=1)
        yield {"score": float((guesses == labels[:held_out]).mean())}
