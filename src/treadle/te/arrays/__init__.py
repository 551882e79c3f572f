"""The maths behind a tensor's own operators and methods. `ops` offers it under NumPy's names."""
