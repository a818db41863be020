# Run with: actorrt submit examples/application/app.yaml
name: pi
roles:
  - name: sampler
    entrypoint: pi.py
    args: [sample, "${app_id}", --seed, "${replica_id}"]
    num_replicas: 2
    max_retries: 1
    retry_policy: REPLICA
    container:
      image: .
      resources: {cpu: 0.5, memMB: 128}
  - name: reporter
    entrypoint: pi.py
    args: [report, "${app_id}", --samplers, 2]
    container:
      image: .
      resources: {cpu: 0.25}
