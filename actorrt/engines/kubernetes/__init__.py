"""Nodes from Kubernetes. See docs/kubernetes.md."""

from actorrt.engines.kubernetes.engine import KubernetesEngine

__all__ = ["KubernetesEngine"]
