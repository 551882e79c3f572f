"""Trials on the nodes of a Ray cluster. Only `connection` knows of Ray."""

from treadle.auto_scheduler.cluster.classic import Cluster

__all__ = ["Cluster"]
