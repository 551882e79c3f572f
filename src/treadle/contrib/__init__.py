"""Small helpers that classic programs import: temporary folders, system compilers, an extern matmul."""
