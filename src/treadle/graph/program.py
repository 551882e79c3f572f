"""A graph as a list of steps: calls of distinct kernels, and what settles the sizes between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.graph.chains import join_chains
from treadle.graph.choices import BULGES, Choices
from treadle.graph.control import ControlOp
from treadle.graph.graph import Graph, Loader
from treadle.graph.grouping import Group, group_stages, is_product
from treadle.graph.integers import multiply_codes
from treadle.graph.kernels import Definition, defined
from treadle.graph.layout import choose_layouts
from treadle.graph.normalize import normalize
from treadle.graph.scales import fold_scales
from treadle.graph.stages import bytes_of, ports_of, renames_bytes
from treadle.graph.widening import widen
from treadle.ir.serialize import fingerprint
from treadle.ir.traverse import find
from treadle.target.math_mode import Math
from treadle.te.assumptions import Guard
from treadle.te.serial import UpdateOp
from treadle.te.sizes import Size


class Use(NamedTuple):
    """A call of a kernel."""

    kernel: int
    constants: list[Loader]
    #: The arrays that it reads, and then those that it writes.
    arrays: list[int]
    #: The value of each of the kernel's scalar arguments, and then of each of its extents.
    sizes: list[ir.Expr]
    label: str
    #: For each stage that indexes by data, what the user knows it and that data by.
    lookups: dict[str, str]


class Copy(NamedTuple):
    #: From the first to the second.
    arrays: list[int]


class Read(NamedTuple):
    """Sizes take their values from one array of int64, by position."""

    arrays: list[int]
    sizes: dict[int, ir.Var]


class Control(NamedTuple):
    op: ControlOp
    #: The operation's inputs, and then its results.
    arrays: list[int]
    blocks: list[Block]


class Block(NamedTuple):
    """The steps of one graph. Each output has memory of its own."""

    inputs: list[int]
    outputs: list[int]
    steps: list[Use | Copy | Read | Control]
    guards: Sequence[Guard]


@dataclass
class Program:
    kernels: list[Definition] = field(default_factory=list)
    #: The bytes of each array.
    sizes: list[Size] = field(default_factory=list)
    main: Block = field(init=False)

    @property
    def uses(self) -> list[Use]:
        return list(_uses_in(self.main))


def _uses_in(block: Block) -> Iterator[Use]:
    for step in block.steps:
        if isinstance(step, Use):
            yield step
        elif isinstance(step, Control):
            yield from (use for inner in step.blocks for use in _uses_in(inner))


def _aliases(graph: Graph) -> dict[te.Tensor, te.Tensor]:
    """For each stage that needs no copy, the tensor whose memory it is. Inputs and outputs each keep their own."""
    bases: dict[te.Tensor, te.Tensor] = {}
    final, taken = set(graph.outputs), set(graph.inputs.values())
    for op in filter(renames_bytes, graph.stages()):
        view, base = op.output(0), bases.get(source := op.input_tensors[0], source)
        is_taken = base in taken or isinstance(base.op, ControlOp)
        if base.op not in graph.constants and not (view in final and is_taken):
            bases[view] = base
            if view in final:
                taken.add(base)
    return bases


def _label(group: Group) -> str:
    """The kinds of its operators, and the name of the chief one."""
    kinds = dict.fromkeys(op.name.partition(" ")[0] for op in group)
    chief = next(filter(is_product, group), group[-1])
    return f"{'+'.join(kinds)} {chief.name.partition(' ')[2]}".strip()


class _Cutter:
    def __init__(self, mode: Math, choices: Choices) -> None:
        self.mode, self.choices, self.program, self.known = mode, choices, Program(), dict[str, int]()
        #: The names of the model's inputs that each operation depends on.
        self.origins: dict[te.Operation, frozenset[str]] = {}

    def _behind(self, tensors: Sequence[te.Tensor]) -> frozenset[str]:
        return frozenset().union(*(self.origins.get(tensor.op, ()) for tensor in tensors))

    def _lookups(self, group: Group) -> dict[str, str]:
        found = {}
        for at, op in enumerate(group):
            indices = [index for load, _ in op.loads() for index in load.indices]
            indices += op.body[3:] if isinstance(op, te.SerialOp) else ()
            if data := [load.producer for index in indices for load in find(index, ir.ProducerLoad)]:
                names = " or ".join(map(repr, sorted(self._behind(data))))
                found[f"t{at}"] = f"in {op.name}, an index{f' from {names}' if names else ''}"
        return found

    def _use(self, graph: Graph, group: Group, numbers: dict[te.Tensor, int]) -> Use:
        joined, results = join_chains(group), group[-1].outputs()
        definition, sources, values = defined(graph, list(joined.values()))
        if (kernel := self.known.setdefault(fingerprint(definition), len(self.known))) == len(self.program.kernels):
            self.program.kernels.append(definition)
        constants = [graph.constants[tensor.op] for tensor in sources[: definition.constants]]
        arrays = [numbers[tensor] for tensor in (*sources[definition.constants :], *results)]
        passed = [*(own for own in definition.arguments if isinstance(own, ir.Var)), *definition.extents]
        return Use(
            kernel, constants, arrays, [values[var] for var in passed], _label(group), self._lookups(list(joined))
        )

    def _step(self, graph: Graph, group: Group, numbers: dict[te.Tensor, int]) -> Use | Copy | Control:
        last = group[-1]
        if isinstance(last, ControlOp):
            origins = ([self._behind([last.inputs[at]]) for at in passed] for passed in last.passed)
            blocks = list(map(self.block, last.bodies, origins))
            return Control(last, [numbers[tensor] for tensor in (*last.inputs, *last.outputs())], blocks)
        if len(group) == 1 and renames_bytes(last) and last.input_tensors[0].op not in graph.constants:
            return Copy([numbers[last.input_tensors[0]], numbers[last.output(0)]])
        return self._use(graph, group, numbers)

    def _cut(self, graph: Graph) -> Block:
        bases, sizes = _aliases(graph), self.program.sizes
        stages = [op for op in graph.stages() if op.output(0) not in bases]
        stored = {tensor.op for tensor in (*bases.values(), *ports_of(graph))}
        stored |= {op for op in stages if isinstance(op, ControlOp | UpdateOp)}
        groups = group_stages(graph, stages, stored, BULGES[self.choices.fusion])
        updates: list[Any] = [op for op in stages if isinstance(op, UpdateOp)]
        held = [*graph.inputs.values(), *(t for own in groups if own[-1] not in updates for t in own[-1].outputs())]
        numbers = {tensor: at for at, tensor in enumerate(held, len(sizes))}
        numbers |= {op.output(0): numbers[op.body[0].producer] for op in updates}
        numbers |= {view: numbers[base] for view, base in bases.items()}
        sizes += map(bytes_of, held)
        reads: dict[int, list[Read]] = {}
        for tensor, own in graph.measures:
            reads.setdefault(numbers[tensor], []).append(Read([numbers[tensor]], own))
        inputs, outputs = ([numbers[tensor] for tensor in side] for side in (graph.inputs.values(), graph.outputs))
        block = Block(inputs, outputs, [read for at in inputs for read in reads.get(at, ())], graph.assumptions.guards)
        for group in groups:
            block.steps.append(self._step(graph, group, numbers))
            block.steps.extend(read for tensor in group[-1].outputs() for read in reads.get(numbers[tensor], ()))
        return block

    def block(self, graph: Graph, origins: Sequence[frozenset[str]]) -> Block:
        graph = graph.copy()
        with graph.assumptions.in_force():
            widen(graph)
            multiply_codes(graph, self.mode == Math.STRICT)
            normalize(graph)
            if self.mode > Math.STRICT:
                fold_scales(graph, self.mode == Math.FAST)
            if self.choices.moves_axes:
                choose_layouts(graph)
            self.origins.update(zip((tensor.op for tensor in graph.inputs.values()), origins))
            self.origins.update((op, self._behind(op.input_tensors)) for op in graph.stages())
            return self._cut(graph)


def program_of(graph: Graph, mode: Math, choices: Choices = Choices()) -> Program:  # noqa: B008
    cutter = _Cutter(mode, choices)
    cutter.program.main = cutter.block(graph, [frozenset([name]) for name in graph.inputs])
    return cutter.program
