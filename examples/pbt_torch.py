"""Population-based training of a small torch network on handwritten digits.

The population starts with learning rates that are mostly far too low. Every second epoch the worst trials
take the weights of the best, and go on with a changed learning rate and momentum.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import actorrt
from actorrt import tune

EPOCHS = 12


def make_model():
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def accuracy(model, rows):
    x, y = map(torch.tensor, rows)
    with torch.no_grad():
        return (model(x).argmax(1) == y).float().mean().item()


class Digits(tune.Trainable):
    def setup(self, config, train, validation):
        torch.manual_seed(0)
        self.x, self.y = map(torch.tensor, train)
        self.validation = validation
        self.model = make_model()
        self.optimizer = torch.optim.SGD(self.model.parameters(), **config)

    def step(self):
        torch.manual_seed(self.iteration)
        for batch in torch.randperm(len(self.x)).split(32):
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(self.x[batch]), self.y[batch]).backward()
            self.optimizer.step()
        return {"accuracy": accuracy(self.model, self.validation), "lr": self.config["lr"]}

    def save_checkpoint(self, folder):
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(state, folder / "state.pt")

    def load_checkpoint(self, folder):
        state = torch.load(folder / "state.pt")
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        # The checkpoint may be another trial's, and brings back that trial's learning rate and momentum.
        self.optimizer.param_groups[0].update(self.config)


images, labels = load_digits(return_X_y=True)
order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
train, validation, test = [
    ((images[part] / 16).astype("float32"), labels[part]) for part in order.split([1077, 360, 360])
]

results = actorrt.block(
    tune.run(
        Digits,
        {"lr": tune.grid_search([0.0001, 0.001, 0.003, 0.05]), "momentum": 0.9},
        data={"train": train, "validation": validation},
        metric="accuracy",
        mode="max",
        scheduler=tune.PopulationBasedTraining(
            interval=2, mutations={"lr": tune.loguniform(1e-4, 0.3), "momentum": [0.5, 0.8, 0.9]}
        ),
        stop={"training_iteration": EPOCHS},
        checkpoints=actorrt.CheckpointConfig(num_to_keep=1),
        seed=0,
    )
)

print()
for trial in results:
    for step in trial.lineage:
        print(f"Trial {trial.id} took the weights of {step['donor']} at epoch {step['donor_iteration']}")

best = results.best
model = make_model()
model.load_state_dict(torch.load(best.checkpoint / "state.pt")["model"])
print("Learning rate by epoch:", *(f"{result['lr']:.3g}" for result in best.history))
print(f"Test accuracy: {accuracy(model, test):.3f} on {len(test[1])} held-out rows")
