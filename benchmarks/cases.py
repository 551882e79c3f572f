"""Every case of the benchmark."""

import matmuls
import operator_cases

CASES = [*matmuls.CASES, *operator_cases.CASES]
