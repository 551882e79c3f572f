"""What `torch.compile(backend="treadle")` calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from treadle.errors import ArgumentError
from treadle.target.math_mode import Math
from treadle.torch.decompositions import decompositions
from treadle.torch.partition import Partition, partitioned
from treadle.torch.parts import Options
from treadle.torch.saving import forward_and_backward

_OPTIONS = ("freeze", "strict", "fast_math")


def _compiler(options: Mapping[str, Any] | None, note: Callable[[Partition], object] = lambda _: None) -> Any:
    given = dict(options or {})
    if unknown := [name for name in given if name not in _OPTIONS]:
        raise ArgumentError(f"the back end has no option {unknown[0]!r}; its options are {', '.join(_OPTIONS)}")
    own = Options(bool(given.get("freeze")), Math.of(given.get("strict", False), given.get("fast_math", False)))

    def compiled(module: GraphModule, inputs: Sequence[Any], may_freeze: bool = False) -> Any:
        frozen, facts = set(), getattr(TracingContext.try_get(), "fw_metadata", None)
        if may_freeze and own.freeze and facts is not None:
            ports = module.graph.find_nodes(op="placeholder")
            frozen = {ports[at] for at in facts.static_input_indices if not facts.input_info[at].mutates_data}
        note(found := partitioned(module, frozen, own))
        return make_boxed_func(found.module.forward)

    return aot_autograd(
        fw_compiler=compiled,
        inference_compiler=functools.partial(compiled, may_freeze=True),
        decompositions=decompositions(),
        partition_fn=forward_and_backward,
    )


def backend(
    module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Any:
    """The options are `freeze`, and `strict` and `fast_math` as in `compile`. Inductor's modes change nothing."""
    return _compiler(options)(module, inputs)


class Explanation(NamedTuple):
    #: What each call of a kernel computes.
    kernels: list[str]
    #: Each operator that ran eagerly, with the reason.
    eager: list[tuple[str, str]]
    #: How many graphs PyTorch cut the program into.
    graphs: int

    def __repr__(self) -> str:
        counts = {own: self.eager.count(own) for own in self.eager}
        lines = [
            f"{len(self.kernels)} calls of kernels in {self.graphs} graph(s):",
            *(f"  {own}" for own in self.kernels),
        ]
        lines.append("Run eagerly:" if counts else "Nothing ran eagerly.")
        return "\n".join([*lines, *(f"  {name} ({count}×): {reason}" for (name, reason), count in counts.items())])


def explain(model: Callable[..., Any], *inputs: Any, **named: Any) -> Explanation:
    """Compile and run the model's forward pass once, and tell what became of it."""
    found = list[Partition]()
    torch.compile(model, backend=lambda module, given: _compiler(None, found.append)(module, given))(*inputs, **named)
    kernels = [label for own in found for part in own.parts for label in part.kernels()]
    return Explanation(kernels, [reason for own in found for reason in own.eager], len(found))
