"""Nodes from Kubernetes. See docs/guides/kubernetes.md."""

from actorrt.engines.kubernetes.engine import KubernetesEngine

__all__ = ["KubernetesEngine"]
