"""The back end of `torch.compile`, and operators of your own for PyTorch. Needs the extra `torch`."""

from treadle.torch.compiler import Explanation, backend, explain
from treadle.torch.custom import operator

__all__ = ["Explanation", "backend", "explain", "operator"]
