"""The one record of a request: what to compute, for which machine, and under which options."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.analysis.strides import DEFAULT_SIZE
from treadle.ir.node import dependencies
from treadle.ir.serialize import fingerprint
from treadle.ir.traverse import variables
from treadle.target.gpu import Gpu
from treadle.target.machine import Machine
from treadle.target.math_mode import Math
from treadle.target.target import Target
from treadle.te.tensor import Tensor

Hints = Mapping[ir.Var, int]


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """It keys the cache, the log and the winners, and it is what workers get."""

    #: The constants, then the other inputs, then the results. A variable is a scalar input.
    arguments: Sequence[Tensor | ir.Var]
    target: Target
    threads: int
    #: How many of the first arguments are constants.
    constants: int = 0
    #: Typical values of symbolic sizes.
    hints: Hints = dataclasses.field(default_factory=dict)
    math: Math = Math.DEFAULT
    check_bounds: bool = True
    #: In a model, the bytes of all its constants, which push this kernel's own out of the caches between calls.
    cycled_bytes: int = 0
    #: The arguments in the caller's order, if that is another. Version 1 of winners and logs was keyed by it.
    as_given: Sequence[Tensor | ir.Var] = ()

    @functools.cached_property
    def tensors(self) -> list[Tensor]:
        return [item for item in self.arguments if isinstance(item, Tensor)]

    @functools.cached_property
    def machine(self) -> Machine:
        return self.target.machine

    @functools.cached_property
    def gpu(self) -> Gpu | None:
        """The GPU that runs the loops, if the CPU does not."""
        return self.target.gpu

    @functools.cached_property
    def digest(self) -> str:
        """Of the definition and the hints, whatever their names."""
        nodes = dependencies(self.arguments) if self.hints else []
        hints = {node: self.hints[node] for node in nodes if isinstance(node, ir.Var) and node in self.hints}
        return fingerprint([self.arguments, hints], with_names=False)

    @functools.cached_property
    def named_digest(self) -> str:
        """One that depends on names, and on the order of dictionaries."""
        return fingerprint([self.as_given or self.arguments, self.hints])

    @functools.cached_property
    def sizes(self) -> dict[ir.Var, int]:
        """The value of every symbolic size and scalar argument, for measuring."""
        symbolic = variables(*(extent for tensor in self.tensors for extent in tensor.shape))
        scalars = [item for item in self.arguments if isinstance(item, ir.Var)]
        return {**dict.fromkeys(scalars, 1), **dict.fromkeys(symbolic, DEFAULT_SIZE), **self.hints}

    @functools.cached_property
    def _portable(self) -> tuple[object, ...]:
        # Naming the architecture keeps the workers that only build from asking the driver for it.
        target = f"{self.target} -arch={self.gpu.arch}" if self.gpu else str(self.target)
        definition = ir.save_json([self.arguments, dict(self.hints)])
        return definition, target, self.threads, self.constants, self.math, self.check_bounds, self.cycled_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, self._portable


@functools.lru_cache(maxsize=16)
def _received(
    definition: str, target: str, threads: int, constants: int, math: Math, check_bounds: bool, cycled_bytes: int
) -> Spec:
    """A worker that is sent a spec again gets the same object, so it can keep what it has worked out for it."""
    arguments, hints = ir.load_json(definition)
    return Spec(arguments, Target(target), threads, constants, hints, math, check_bounds, cycled_bytes)
