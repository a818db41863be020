"""Where nodes come from: this host, Slurm, Kubernetes or Spark, and the autoscaler that asks for more."""
