"""Compiling, loading and calling CUDA kernels. Nothing here imports NVIDIA's packages until it is used."""
