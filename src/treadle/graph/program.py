"""A network as a list of calls of distinct kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle import ir, te
from treadle.arith.linear import Linear
from treadle.graph.grouping import Group, group_stages, is_product
from treadle.graph.layout import choose_layouts
from treadle.graph.network import Network, bytes_of, is_view, shape_of, simplifier_in, with_reads
from treadle.graph.normalize import normalize
from treadle.graph.scales import fold_scales
from treadle.graph.widening import widen
from treadle.ir.serialize import fingerprint
from treadle.ir.traverse import substitute
from treadle.target.math_mode import Math


class Definition(NamedTuple):
    """A kernel's constants, then its other inputs, then its result. Equal groups get equal names."""

    tensors: list[te.Tensor]
    constants: int


class Use(NamedTuple):
    kernel: int
    constants: list[np.ndarray]
    #: The arrays that it reads, and last the one that it writes.
    arrays: list[int]
    label: str


class Program(NamedTuple):
    kernels: list[Definition]
    uses: list[Use]
    #: The bytes of each array. The network's inputs come first, then its outputs.
    sizes: list[int]


def _renames_bytes(op: Any) -> bool:
    """Whether the stage is a view that leaves every element where it is in memory."""
    if not is_view(op) or bytes_of(op) != bytes_of(op.body[0].producer.op):
        return False
    load, context = op.body[0], simplifier_in(op)

    def flat(indices: Sequence[Any], shape: Sequence[int]) -> Linear:
        terms = (i.astype("int64") * math.prod(shape[at + 1 :]) for at, i in enumerate(indices) if shape[at] != 1)
        return context.linear(sum(terms, ir.const(0, "int64")))

    own = flat([axis.var for axis in op.axis], shape_of(op.output(0)))
    return (own - flat(load.indices, shape_of(load.producer))).value == 0


def _aliases(network: Network) -> dict[te.Operation, te.Operation]:
    """For each stage that needs no copy, the tensor whose memory it is. Inputs and outputs each keep their own."""
    bases: dict[te.Operation, te.Operation] = {}
    final = {tensor.op for tensor in network.outputs}
    taken = {tensor.op for tensor in network.inputs.values()}
    for op in filter(_renames_bytes, network.stages()):
        base = bases.get(source := op.input_tensors[0].op, source)
        if base not in network.constants and not (op in final and base in taken):
            bases[op] = base
            if op in final:
                taken.add(base)
    return bases


def _renamed(op: te.ComputeOp, name: str) -> te.ComputeOp:
    body: Any = op.body[0]
    own = [*op.axis, *op.reduce_axis]
    axes = [axis.replace(var=ir.Var(f"i{at}", axis.var.dtype)) for at, axis in enumerate(own)]
    values = {old.var: new.var for old, new in zip(own, axes)}
    if type(body) is ir.Reduce:
        body = body.replace(axis=axes[len(op.axis) :], source=[substitute(body.source[0], values)])
    return te.ComputeOp(name, "", {}, axes[: len(op.axis)], [substitute(body, values)])


def _defined(network: Network, group: Group) -> tuple[Definition, list[te.Operation]]:
    """The group standing alone, and what its inputs stand for."""
    members = set(group)
    sources = list({tensor.op: None for op in group for tensor in op.input_tensors if tensor.op not in members})
    sources.sort(key=lambda op: op not in network.constants)
    new = {op: te.placeholder(op.output_shape(0), op.output_dtype(0), f"x{at}") for at, op in enumerate(sources)}
    for at, op in enumerate(group):
        new[op] = _renamed(with_reads(op, lambda load: new[load.producer.op](*load.indices)), f"t{at}").output(0)
    count = sum(op in network.constants for op in sources)
    return Definition([new[op] for op in (*sources, group[-1])], count), sources


def _label(group: Group) -> str:
    """The kinds of its operators, and the name of the chief one."""
    kinds = dict.fromkeys(op.name.partition(" ")[0] for op in group)
    chief = next(filter(is_product, group), group[-1])
    return f"{'+'.join(kinds)} {chief.name.partition(' ')[2]}".strip()


def program_of(network: Network, mode: Math) -> Program:
    """Rewrites the network in place."""
    widen(network)
    normalize(network)
    if mode > Math.STRICT:
        fold_scales(network, mode == Math.FAST)
    choose_layouts(network)
    bases = _aliases(network)
    ports = [tensor.op for tensor in (*network.inputs.values(), *network.outputs)]
    numbers, sizes = {bases.get(op, op): at for at, op in enumerate(ports)}, list(map(bytes_of, ports))
    program, known = Program([], [], sizes), dict[str, int]()
    for group in group_stages([op for op in network.stages() if op not in bases], {*bases.values(), *ports}):
        if numbers.setdefault(group[-1], len(sizes)) == len(sizes):
            sizes.append(bytes_of(group[-1]))
        definition, sources = _defined(network, group)
        if (kernel := known.setdefault(fingerprint(definition), len(known))) == len(program.kernels):
            program.kernels.append(definition)
        constants = [network.constants[op] for op in sources[: definition.constants]]
        arrays = [numbers[bases.get(op, op)] for op in (*sources[definition.constants :], group[-1])]
        program.uses.append(Use(kernel, constants, arrays, _label(group)))
    return program
