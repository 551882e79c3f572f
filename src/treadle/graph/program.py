"""A graph as a list of calls of distinct kernels."""

from __future__ import annotations

from typing import NamedTuple

from treadle import ir, te
from treadle.graph.graph import Graph, Loader
from treadle.graph.grouping import Group, group_stages, is_product
from treadle.graph.kernels import Definition, defined
from treadle.graph.layout import choose_layouts
from treadle.graph.normalize import normalize
from treadle.graph.scales import fold_scales
from treadle.graph.stages import bytes_of, computed, renames_bytes
from treadle.graph.widening import widen
from treadle.ir.serialize import fingerprint
from treadle.target.math_mode import Math
from treadle.te.sizes import Size


class Use(NamedTuple):
    kernel: int
    constants: list[Loader]
    #: The arrays that it reads, and then those that it writes.
    arrays: list[int]
    #: The value of each of the kernel's variables, in their order.
    sizes: list[ir.Expr]
    label: str


class Program(NamedTuple):
    kernels: list[Definition]
    uses: list[Use]
    #: The bytes of each array. The graph's inputs come first, then its outputs.
    sizes: list[Size]


def _aliases(graph: Graph) -> dict[te.Tensor, te.Tensor]:
    """For each stage that needs no copy, the tensor whose memory it is. Inputs and outputs each keep their own."""
    bases: dict[te.Tensor, te.Tensor] = {}
    final, taken = set(graph.outputs), set(graph.inputs.values())
    for op in filter(renames_bytes, graph.stages()):
        view, base = op.output(0), bases.get(source := op.input_tensors[0], source)
        if base.op not in graph.constants and not (view in final and base in taken):
            bases[view] = base
            if view in final:
                taken.add(base)
    return bases


def _label(group: Group) -> str:
    """The kinds of its operators, and the name of the chief one."""
    kinds = dict.fromkeys(op.name.partition(" ")[0] for op in group)
    chief = next(filter(is_product, group), group[-1])
    return f"{'+'.join(kinds)} {chief.name.partition(' ')[2]}".strip()


def _cut(graph: Graph) -> Program:
    bases, ports = _aliases(graph), [*graph.inputs.values(), *graph.outputs]
    numbers = {bases.get(tensor, tensor): at for at, tensor in enumerate(ports)}
    program, known = Program([], [], list(map(bytes_of, ports))), dict[str, int]()
    stages = [computed(op) for op in graph.stages() if op.output(0) not in bases]
    for group in group_stages(graph, stages, {tensor.op for tensor in (*bases.values(), *ports)}):
        results = group[-1].outputs()
        for tensor in (tensor for tensor in results if tensor not in numbers):
            numbers[tensor] = len(program.sizes)
            program.sizes.append(bytes_of(tensor))
        definition, sources, values = defined(graph, group, results)
        if (kernel := known.setdefault(fingerprint(definition), len(known))) == len(program.kernels):
            program.kernels.append(definition)
        constants = [graph.constants[tensor.op] for tensor in sources[: definition.constants]]
        arrays = [numbers[bases.get(tensor, tensor)] for tensor in (*sources[definition.constants :], *results)]
        program.uses.append(Use(kernel, constants, arrays, list(values.values()), _label(group)))
    return program


def program_of(graph: Graph, mode: Math) -> Program:
    graph = graph.copy()
    with graph.assumptions.in_force():
        widen(graph)
        normalize(graph)
        if mode > Math.STRICT:
            fold_scales(graph, mode == Math.FAST)
        choose_layouts(graph)
        return _cut(graph)
