"""What the C and CUDA back ends share. Each subclasses the printer and its helpers to add its differences."""
