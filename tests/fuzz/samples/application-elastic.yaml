version: 1
name: train
roles:
  - &first
    name: a
    entrypoint: train.py
    elastic: {nnodes: "1:2", module: yes, launcher: other.launch}
    container: {image: ., resources: {default: {cpu: 1}, slurm: {gpu: 2}}}
  - {<<: *first, name: b}
