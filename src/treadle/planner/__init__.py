"""Chooses a kernel's schedule: a `Spec` goes in, and steps come out. `cpu` and `gpu` each have a model of costs."""
