engine: kubernetes
start_timeout: 60
options:
  image: trainer
  env: {A: 1}
  ports.board: 6006
  tolerations: "[{key: spot, operator: Exists}]"
  volumes: {/data: claim}
  pod: {hostNetwork: "true"}
node_types:
  gpu: {resources: {CPU: 8, GPU: 1}, node_config: {grace: 5}, max_workers: 2}
