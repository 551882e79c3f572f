"""A differential fuzzer: `python -m fuzz --help`, from the repository's root."""
