"""Whole networks of tensor expressions: rewrites across operators, and the cut into kernels."""
