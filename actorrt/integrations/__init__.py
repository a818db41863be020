"""Callbacks that copy sweeps and training runs to other tools. Each imports its library when it is made."""

from actorrt.integrations.mlflow import MLflowCallback
from actorrt.integrations.tensorboard import TensorBoardCallback

__all__ = ["MLflowCallback", "TensorBoardCallback"]
