defaults:
  - optimizer: adam
  - _self_

name: ${hydra:job.name}-${optimizer.lr}
