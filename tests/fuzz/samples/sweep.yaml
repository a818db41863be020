command: echo --epochs 27
space:
  lr: {loguniform: [1e-4, 0.1]}
  width:
    choice: [32, 64, 1280]
  activation: {grid_search: [relu, tanh]}
  warmup: 0.5
  shuffle: true
env:
  DATA: café
pattern: 'loss (?P<loss>\S+)'
metric: loss
mode: min
num_samples: 2400
num_cpus: 0.5
time_budget: 3600
fail_fast: true
scheduler:
  ASHA:
    max_t: 27
    reduction_factor: 3
