engine: slurm
idle_timeout: 1200
options:
  partition: gpu
  time: 12:30:00
  exclusive: true
node_types:
  small:
    resources:
      CPU: 2.5
    labels:
      region: us
    node_config:
      mem: 4096
    min_workers: 1
    max_workers: 4
