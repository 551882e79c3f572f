"""Products of float16 or bfloat16 tiles on tensor cores."""
