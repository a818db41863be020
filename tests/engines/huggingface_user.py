"""A user's Hugging Face code. Its metrics also say how each attempt began."""

import time
from pathlib import Path

import torch
from torch.utils.data import StackDataset
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed

from actorrt.train.huggingface import ReportCallback, resume_path
from tests.engines.faults import strike

ROWS = 64  # In batches of 8, two ranks take 4 steps an epoch.


class Probe(TrainerCallback):
    def __init__(self, config):
        self.config, self.called_at = config, time.time()

    def on_train_begin(self, args, state, control, **_):
        self.first_step = state.global_step

    def on_step_begin(self, args, state, control, **_):
        strike(self.config, state.global_step + 1)

    def on_evaluate(self, args, state, control, metrics, **_):
        metrics.update(first_step=self.first_step, called_at=self.called_at, ranks=args.world_size)
        with Path(args.output_dir, "note").open("a") as note:
            note.write(f"{state.global_step} ")


def fit(config):
    probe = Probe(config)
    set_seed(0)
    tokens = (torch.randint(16, (ROWS, 1)) + torch.arange(8)) % 16
    rows = StackDataset(input_ids=tokens, labels=tokens)
    sizes = {"vocab_size": 16, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))  # With dropout.
    options = {
        "use_cpu": True,
        "num_train_epochs": 4,
        "learning_rate": 0.01,
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "disable_tqdm": True,
        **config.get("arguments", {}),
    }
    arguments = TrainingArguments(config["output_dir"], **options)
    trainer = Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[probe, ReportCallback()]
    )
    trainer.train(resume_from_checkpoint=resume_path())
    assert trainer.state.global_step == trainer.state.max_steps
    trainer.evaluate()  # After training, so it is not reported.
