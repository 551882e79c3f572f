"""`lower` and `build`."""

from treadle.driver.build_module import build, lower

__all__ = [
    "build", "lower",
]  # fmt: skip
