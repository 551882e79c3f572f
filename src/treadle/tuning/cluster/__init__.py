"""Trials on the nodes of a Ray cluster. Only `connection` knows of Ray."""
