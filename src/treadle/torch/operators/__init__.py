"""The ATen operators that compile. PyTorch's decompositions bring most others down to these."""

from treadle.torch.call import Operator
from treadle.torch.operators import indexing, layers, pointwise, reductions, views

OPERATORS: dict[str, Operator] = {
    name: own for family in (indexing, layers, pointwise, reductions, views) for name, own in family.OPERATORS.items()
}
