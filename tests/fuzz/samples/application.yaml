name: pi
roles:
  - name: sampler
    entrypoint: pi.py
    args: [sample, "${app_id}", --seed, 3]
    env:
      PLACE: café
    num_replicas: 2
    max_retries: 1
    retry_policy: REPLICA
    container:
      image: .
      resources:
        cpu: 0.5
        memMB: 4096
      port_map:
        board: 8080
