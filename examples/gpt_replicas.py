"""Trains a small GPT on three replica groups, kills one of them, and gets the same model as one process does.

The text is the source of a module of Python itself, so nothing is downloaded.
"""

import argparse
import os
import signal
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

import actorrt
from actorrt import train

TEXT = torch.tensor(list(Path(argparse.__file__).read_text().encode("ascii", "ignore")))
VOCABULARY, CONTEXT = 128, 32
PARTS, PART_SIZE = 12, 2  # A step is 12 micro-batches of 2 sequences, however many ranks are alive.


class Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        h = self.norm(x)
        x = x + self.dropout(self.attention(h, h, h, attn_mask=future, need_weights=False)[0])
        return x + self.dropout(self.mlp(x))


class GPT(nn.Module):
    def __init__(self, width=64, layers=2, heads=4, dropout=0.1):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.head(self.norm(self.blocks(x)))


def loss_of(model, sequences):
    return F.cross_entropy(model(sequences[:, :-1]).flatten(0, 1), sequences[:, 1:].flatten())


def random_batch():
    """Draw a micro-batch. `replica.parts` seeds torch by step and part, so any rank draws the same one."""
    windows = TEXT[:-1024].unfold(0, CONTEXT + 1, 1)
    return windows[torch.randint(len(windows), (PART_SIZE,))]


@torch.no_grad()
def validate(model):
    model.eval()
    loss = loss_of(model, TEXT[-1024:].unfold(0, CONTEXT + 1, CONTEXT))
    model.train()
    return loss.item()


def warm_up_and_decay(step):
    return min((step + 1) / 10, (10 / (step + 1)) ** 0.5)


def make_optimizer(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, warm_up_and_decay)


def fit(config):
    torch.set_num_threads(1)  # More would only slow a model this small.
    torch.manual_seed(0)
    model = GPT()
    optimizer, schedule = make_optimizer(model)
    replica = train.Replica(model, optimizer, state={"schedule": schedule})
    context = actorrt.context()
    if context.generation:
        print(f"Back at step {replica.step}, with the others' model.")

    while replica.step < config["steps"]:
        for _ in replica.parts(PARTS):
            loss_of(model, random_batch()).backward()
            if (context.replica_group, context.generation, replica.step) == (1, 0, 5):
                os.kill(os.getpid(), signal.SIGKILL)  # This stands for a real failure.
        if replica.commit(before_step=lambda: nn.utils.clip_grad_norm_(model.parameters(), 1.0)):
            schedule.step()
            if replica.step % 50 == 0:
                actorrt.report({"loss": validate(model)}, step=replica.step, state=replica.state_dict())
    return {"loss": validate(model)}


async def main(config):
    async with actorrt.init(num_cpus=3):
        result = await train.run(fit, config, num_workers=1, replica_groups=3, max_failures=-1)
    print(f"Loss after {result.restarts} restart: {result.metrics['loss']:.5f}")
    print(f"Loss in one process:  {fit(config)['loss']:.5f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    actorrt.block(main(vars(parser.parse_args())))
