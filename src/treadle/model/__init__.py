"""A graph as one callable: its kernels compiled, tuned, saved and exported together."""
