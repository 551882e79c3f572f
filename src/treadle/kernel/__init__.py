"""The main job: from tensors, or an einsum, to a fast callable kernel."""
