# actorrt tune examples/script_sweep/sweep.yaml
command: train.py --epochs 27
space:
  lr: {loguniform: [1e-4, 0.1]}
  width: {choice: [32, 64, 128]}
  activation: {choice: [relu, tanh]}
pattern: 'loss (?P<loss>\S+), accuracy (?P<accuracy>\S+)'
metric: accuracy
mode: max
num_samples: 24
seed: 1
scheduler:
  ASHA: {max_t: 27, reduction_factor: 3}
