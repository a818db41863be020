"""The elastic launcher: `actorrt launch`, or `python -m actorrt.launch`, in place of torchrun."""
