"""Passes from block IR to the loop IR that back ends print. `pipeline` gives their order."""
