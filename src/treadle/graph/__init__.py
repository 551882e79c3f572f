"""Whole graphs of tensor expressions: rewrites across operators, and the cut into kernels."""
