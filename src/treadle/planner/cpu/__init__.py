"""The CPU search space: dataflow rules, one tile structure, and the machine model that ranks its decisions."""
