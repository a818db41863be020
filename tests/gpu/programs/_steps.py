"""A torchrun script that trains until it is killed, or a file `stop` exists. It notes its first step."""

import os
import pathlib
import time

import torch
from _common import DEVICE, ON_GPU


def train(config=None):
    torch.distributed.init_process_group("nccl" if ON_GPU else "gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1).to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    note, parent = pathlib.Path(f"stepped-{os.getpid()}"), os.getppid()
    while not os.path.exists("stop") and os.getppid() == parent:
        optimizer.zero_grad()
        model(torch.ones(8, 64, device=DEVICE)).square().mean().backward()
        optimizer.step()
        model.module.bias.item()  # Waits for the device.
        if not note.exists():
            note.touch()
        time.sleep(0.01)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    train()
