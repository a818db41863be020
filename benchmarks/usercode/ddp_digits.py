"""An ordinary torchrun script: DDP on the digits data, with its own checkpoint. It logs lines of JSON."""

import argparse
import hashlib
import json
import os
import sys
import time

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

BATCH_ROWS = 64
HELD_OUT_ROWS = 360


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--steps-per-checkpoint", type=int, required=True)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    rows, labels = torch.tensor(digits.data / 16).float()[order], torch.tensor(digits.target)[order]

    network = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.003)
    step = 0
    if os.path.exists(options.checkpoint):
        weights, moments, step = torch.load(options.checkpoint)
        network.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    model = torch.nn.parallel.DistributedDataParallel(network)
    log("began", step, network)

    while step < options.steps:
        draw = torch.Generator().manual_seed(step * world_size + rank)
        batch = torch.randint(HELD_OUT_ROWS, len(rows), (BATCH_ROWS,), generator=draw)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(rows[batch]), labels[batch]).backward()
        optimizer.step()
        step += 1
        log("stepped", step, network)
        if rank == 0 and step % options.steps_per_checkpoint == 0:
            torch.save((network.state_dict(), optimizer.state_dict(), step), f"{options.checkpoint}.new")
            os.replace(f"{options.checkpoint}.new", options.checkpoint)

    hits = network(rows[:HELD_OUT_ROWS]).argmax(dim=1) == labels[:HELD_OUT_ROWS]
    log("ended", step, network, accuracy=hits.float().mean().item())
    dist.barrier()
    dist.destroy_process_group()


def log(event: str, step: int, network: torch.nn.Module, **extra: float) -> None:
    weights = torch.nn.utils.parameters_to_vector(network.parameters()).detach().numpy()
    line = {
        "event": event,
        "at": time.monotonic(),
        "restarts": int(os.environ["TORCHELASTIC_RESTART_COUNT"]),
        "rank": dist.get_rank(),
        "pid": os.getpid(),
        "step": step,
        "weights": hashlib.sha256(weights).hexdigest(),
    }
    # One write, so that the ranks' lines neither mix nor are cut by a kill.
    sys.stdout.write(json.dumps(line | extra) + "\n")


if __name__ == "__main__":
    main()
