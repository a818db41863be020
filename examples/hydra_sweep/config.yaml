defaults:
  - _self_
  - override hydra/launcher: actorrt
  - override hydra/sweeper: actorrt

lr: 0.001
width: 32
epochs: 9

hydra:
  sweeper:
    metric: accuracy
    direction: maximize
    n_trials: 20
    sampler: {seed: 0}
    scheduler: {ASHA: {max_t: 9, reduction_factor: 3}}
    params:
      lr: tag(log, interval(1e-4, 1))
      width: choice(16, 32, 64)
