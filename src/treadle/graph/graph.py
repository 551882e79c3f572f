"""A graph: stages over named inputs and constants, whose sizes are expressions over the inputs' dimensions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from treadle import ir, te
from treadle.graph import folding
from treadle.ir.traverse import variables
from treadle.te.assumptions import Assumptions
from treadle.te.reducer import summed_factors
from treadle.te.sizes import Size
from treadle.te.tensor import producers_first

#: Gives a constant's data. It is called each time that is needed, so a large one need not stay in memory.
Loader = Callable[[], np.ndarray]
#: The size to plan for where nothing says more.
TYPICAL_SIZE = 128
ALMOST_NOTHING, LONGEST_GUESS = 4, 1 << 18


class Measure(NamedTuple):
    """A tensor that gives sizes their values, and so runs before all that is defined after it."""

    tensor: te.Tensor
    #: By flat position. A branch or a loop has none, since it sets its sizes itself, and nor has an update.
    sizes: dict[int, ir.Var]


@dataclass
class Graph:
    inputs: dict[str, te.Tensor] = field(default_factory=dict)
    outputs: list[te.Tensor] = field(default_factory=list)
    #: One for each output. A name may be listed twice.
    output_names: list[str] = field(default_factory=list)
    constants: dict[te.Operation, Loader] = field(default_factory=dict)
    #: What the user knows each stage by. A rewrite keeps that as the stage's name.
    labels: dict[te.Operation, str] = field(default_factory=dict)
    assumptions: Assumptions = field(default_factory=Assumptions)
    measures: list[Measure] = field(default_factory=list)
    #: The elements of the small tensors that depend only on sizes.
    symbolic: dict[te.Operation, list[ir.Expr]] = field(default_factory=dict)
    #: In a branch or a loop, the input that stands for each tensor from outside.
    captures: dict[te.Tensor, te.Tensor] = field(default_factory=dict)
    #: What random numbers are drawn from, by name: sizes that each call gives a value.
    entropy: dict[str, ir.Var] = field(default_factory=dict)
    is_inner: bool = False
    #: The counters of the loops around it.
    counters: tuple[ir.Var, ...] = ()
    _fixed: dict[te.Operation, bool] = field(default_factory=dict)
    _measured: dict[te.Tensor, Measure] = field(default_factory=dict)

    def copy(self) -> Graph:
        """One that rewrites can change without changing this."""
        return replace(self, outputs=list(self.outputs), constants=dict(self.constants), _fixed=dict(self._fixed))

    def inner(self) -> Graph:
        """An empty graph for a branch or a loop, which may use this one's constants and sizes."""
        own: dict[str, Any] = {"inputs": {}, "outputs": [], "measures": [], "captures": {}, "_measured": {}}
        return replace(self, assumptions=self.assumptions.inner(), is_inner=True, **own)

    def captured(self, tensor: te.Tensor) -> te.Tensor:
        """A tensor of the graph around this one, for use in here."""
        if self.is_fixed(tensor) or tensor.op in self.symbolic:
            return tensor
        if tensor not in self.captures:
            own = te.placeholder(tensor.shape, tensor.dtype, tensor.name)
            self.captures[tensor] = self.inputs[str(len(self.inputs))] = own
        return self.captures[tensor]

    @property
    def sizes(self) -> dict[ir.Var, int]:
        """Each symbolic size, with a typical value."""
        return self.assumptions.variables.typical

    @property
    def now(self) -> int:
        """A time after that of every size so far."""
        return len(self.sizes) + 1

    @property
    def roots(self) -> list[te.Tensor]:
        return [*(own.tensor for own in self.measures), *self.outputs]

    def stages(self) -> list[te.Operation]:
        """Those that the outputs need, producers first."""
        return [op for op in producers_first(t.op for t in self.roots) if not isinstance(op, te.PlaceholderOp)]

    def readers(self) -> defaultdict[te.Operation, list[te.Operation]]:
        found: defaultdict[te.Operation, list[te.Operation]] = defaultdict(list)
        for op in self.stages():
            for source in dict.fromkeys(tensor.op for tensor in op.input_tensors):
                found[source].append(op)
        return found

    def size(self, name: str, typical: int) -> ir.Var:
        """One that the shapes of the inputs give."""
        return self.assumptions.variables.new(name, typical)

    def measure(self, tensor: te.Tensor, position: int = 0, is_count: bool = False) -> ir.Var:
        """A size whose value is an element of an integer tensor."""
        if tensor not in self._measured:
            self.measures.append(own := Measure(tensor if tensor.dtype == "int64" else tensor.astype("int64"), {}))
            self._measured[tensor] = own
        found = self._measured[tensor].sizes
        if position not in found:
            source = tensor.name if tensor in set(self.inputs.values()) else self.labels.get(tensor.op)
            name = f"{source or self.assumptions.label}{f'[{position}]' if tensor.ndim else ''}"
            time = min((self.assumptions.variables.times[var] for var in found.values()), default=self.now)
            found[position] = self.assumptions.variables.new(name, TYPICAL_SIZE, time, not is_count)
        return found[position]

    def count(self, tensor: te.Tensor) -> ir.Var:
        """The measure of one integer that is not negative."""
        return self.measure(tensor, is_count=True)

    def random_key(self, seed: int | None) -> list[Size]:
        """What makes one operator's random numbers differ at each call and step. With no seed, from all others' too."""
        for name in ("seed", "draw"):
            self.entropy[name] = self.entropy[name] if name in self.entropy else self.size(name, 1)
        own = [self.entropy["seed"], len(self.labels)] if seed is None else [seed]
        return [*own, self.entropy["draw"], *self.counters]

    def typical(self, size: Size) -> int:
        return self.assumptions.variables.at_typical(size)

    def lengthen(self, guessed: Collection[ir.Var]) -> None:
        """Raise the typical value of each size that strides cut down to almost nothing, such as a sound's."""
        extents = {self.assumptions.form(n).key: n for op in self.stages() for n in op.output_shape(0)}.values()
        for var in guessed:
            forms = (self.assumptions.form(n) for n in extents)
            cut = [x.to_expr("int64") for x in forms if x.variables == {var} and any(a.lower > 1 for a in x.terms)]
            if min(map(self.typical, cut), default=TYPICAL_SIZE) < ALMOST_NOTHING:
                while min(map(self.typical, cut)) < TYPICAL_SIZE // 2 and self.sizes[var] < LONGEST_GUESS:
                    self.sizes[var] *= 2

    def constant(self, array: np.ndarray) -> te.Tensor:
        return self.deferred(array.shape, array.dtype.name, lambda: array)

    def deferred(self, shape: Any, dtype: str, load: Loader) -> te.Tensor:
        tensor = te.placeholder(shape, dtype, "constant")
        self.constants[tensor.op] = load
        return tensor

    def is_fixed(self, tensor: te.Tensor) -> bool:
        """Whether it depends on no input and no size, and `value` can work it out."""
        todo = [tensor.op]
        while todo:
            if (op := todo[-1]) in self._fixed:
                todo.pop()
            elif waiting := [own.op for own in op.input_tensors if own.op not in self._fixed]:
                todo += waiting
            elif isinstance(op, te.ComputeOp | te.SerialOp) and all(self._fixed[own.op] for own in op.input_tensors):
                is_sized = self.sizes and not self.sizes.keys().isdisjoint(variables(*op.axis, *op.body))
                self._fixed[op] = not is_sized and folding.can_evaluate(op)
            else:
                self._fixed[op] = op in self.constants
        return self._fixed[tensor.op]

    def loader(self, tensor: te.Tensor) -> Loader:
        """For a tensor that is fixed."""
        sources = {op: self.constants[op] for op in producers_first([tensor.op]) if op in self.constants}
        return sources.get(tensor.op) or (lambda: folding.evaluate(tensor, sources))

    def value(self, tensor: te.Tensor) -> np.ndarray:
        return self.loader(tensor)()

    def weights_of(self, op: te.Operation) -> Any:
        """The load of something fixed, if the stage sums its products with something else."""
        factors: Any = (summed_factors(op) if isinstance(op, te.ComputeOp) else None) or ()
        reads = (x.value if type(x) is ir.Cast else x for x in factors)
        return next((x for x in reads if type(x) is ir.ProducerLoad and self.is_fixed(x.producer)), None)  # type: ignore[arg-type]

    def redirect(self, new: Mapping[te.Operation, te.Operation]) -> None:
        """Let the ports be what has replaced them, and forget the constants that nothing reads any more."""
        self.outputs = [replaced(tensor, new) for tensor in self.outputs]
        self.measures = [own._replace(tensor=replaced(own.tensor, new)) for own in self.measures]
        self.inputs = {name: replaced(tensor, new) for name, tensor in self.inputs.items()}
        needed = producers_first(tensor.op for tensor in self.roots)
        self.constants = {op: self.constants[op] for op in needed if op in self.constants}
        self.labels, self._fixed = {}, {}


def replaced(tensor: Any, new: Mapping[te.Operation, te.Operation]) -> te.Tensor:
    return new[tensor.op].output(tensor.value_index) if tensor.op in new else tensor


class NeedsValues(Exception):
    """The graph's shapes depend on the values of these inputs, so it cannot be defined without them."""

    def __init__(self, inputs: dict[str, te.Tensor]) -> None:
        super().__init__(", ".join(inputs))
        self.inputs = inputs
