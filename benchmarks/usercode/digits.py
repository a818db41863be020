"""A trial that trains a small network on the digits data."""

import os
import random
from collections.abc import Iterator

import numpy as np
import torch

_BATCH_ROWS = 64


def train(
    number: int, *, epochs: int, rows: np.ndarray, labels: np.ndarray, held_out: int
) -> Iterator[dict[str, float]]:
    """Yields the accuracy on the first `held_out` rows after each epoch on the others."""
    # The number fixes the configuration, so that every system is given the same trials.
    draw = random.Random(number)
    learning_rate, width = 10 ** draw.uniform(-4, -1), draw.choice([32, 64, 128])
    torch.set_num_threads(1)
    torch.manual_seed(number)

    inputs, targets = torch.tensor(rows), torch.tensor(labels)
    network = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10))
    optimizer = torch.optim.Adam(network.parameters(), lr=learning_rate)
    for _ in range(epochs):
        for batch in (held_out + torch.randperm(len(inputs) - held_out)).split(_BATCH_ROWS):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs[batch]), targets[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            hits = network(inputs[:held_out]).argmax(dim=1) == targets[:held_out]
        yield {"score": hits.float().mean().item(), "pid": os.getpid()}
