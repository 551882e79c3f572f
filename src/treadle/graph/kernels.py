"""A group of stages as a kernel that stands alone, with names and size variables of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.arith.linear import Atom, Kind, Linear, constant, leaf
from treadle.graph.graph import Graph
from treadle.graph.merging import merge_axes
from treadle.graph.stages import Stage, with_reads, with_sizes
from treadle.ir.traverse import substitute
from treadle.te import sizes
from treadle.te.tensor import ATTENDS


class Definition(NamedTuple):
    """Equal groups get equal names."""

    #: Its constants, its other tensors, the sizes that are no extent of those, and last its results.
    arguments: list[te.Tensor | ir.Var]
    constants: int
    hints: dict[ir.Var, int]

    @property
    def extents(self) -> list[ir.Var]:
        """The variables that are no argument, in the order in which the packed convention takes them."""
        shapes = (own.shape for own in self.arguments if isinstance(own, te.Tensor))
        return list(dict.fromkeys(extent for shape in shapes for extent in shape if isinstance(extent, ir.Var)))


class _Sizes:
    """Gives a new variable to each size that does not follow from the earlier ones by sums and products."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.known = graph, dict[Atom, Linear]()
        #: What each variable is in the graph's sizes.
        self.values: dict[ir.Var, ir.Expr] = {}

    def _term(self, atom: Atom) -> Linear | None:
        if atom in self.known or atom.kind is not Kind.PRODUCT:
            return self.known.get(atom)
        factors = [self.known[factor.atom] for factor in atom.args if factor.atom in self.known]
        return math.prod(factors, start=constant(1)) if len(factors) == len(atom.args) else None

    def _variable(self, value: Linear, is_extent: bool) -> Linear:
        make = te.size_var if is_extent or sizes.holds(value.to_expr("int64") >= 0) else te.var
        self.values[var := make(f"n{len(self.values)}", "int64")] = value.to_expr("int64")
        return leaf(var)

    def own(self, size: sizes.Size, is_extent: bool = False) -> ir.Expr:
        form = self.graph.assumptions.form(size)
        unknown = sorted(
            (atom for atom in form.terms if self._term(atom) is None), key=lambda a: abs(form.terms[a]) == 1
        )
        for atom in unknown:
            if is_extent and atom is unknown[-1] and abs(sign := form.terms[atom]) == 1:
                rest = self._translated(form - Linear({atom: sign}))
                self.known[atom] = (self._variable(form, True) - rest) * sign
            else:
                self.known[atom] = self._variable(Linear({atom: 1}), False)
        return self._translated(form).to_expr("int64") if form.terms else ir.as_expr(form.const)

    def _translated(self, form: Linear) -> Linear:
        return Linear.total((self._term(atom), count) for atom, count in form.terms.items()) + form.const  # type: ignore[misc]


def _renamed(op: Stage, name: str) -> Stage:
    own, axes, values = [*op.axis, *op.reduce_axis], list[ir.IterVar](), dict[ir.Var, ir.Var]()
    for at, axis in enumerate(own):  # a range may depend on the axes before it
        axes.append(substitute(axis, values).replace(var=ir.Var(f"i{at}", axis.var.dtype)))
        values[axis.var] = axes[-1].var

    def changed(body: Any) -> ir.Expr:
        if type(body) is ir.Reduce:
            body = body.replace(axis=axes[len(op.axis) :], source=[substitute(part, values) for part in body.source])
        return substitute(body, values)

    attrs = {key: value for key, value in op.attrs.items() if key == ATTENDS}
    return op.replace(name=name, tag="", attrs=attrs, axis=axes[: len(op.axis)], body=op.map_body(changed))


def defined(graph: Graph, group: Sequence[Any]) -> tuple[Definition, list[te.Tensor], dict[ir.Var, ir.Expr]]:
    """The kernel, the tensors that its inputs stand for, and what its variables do."""
    group, originals = merge_axes(group)
    members, local, results = set(group), _Sizes(graph), group[-1].outputs()
    sources = list(dict.fromkeys(tensor for op in group for tensor in op.input_tensors if tensor.op not in members))
    sources.sort(key=lambda tensor: tensor.op not in graph.constants)
    extents = [extent for tensor in (*sources, *(op.output(0) for op in group)) for extent in tensor.shape]
    for extent in sorted(extents, key=lambda own: max((a.depth for a in graph.assumptions.form(own).terms), default=0)):
        local.own(extent, is_extent=True)
    new = {t: te.placeholder(list(map(local.own, t.shape)), t.dtype, f"x{at}") for at, t in enumerate(sources)}
    for at, op in enumerate(group):
        moved = with_reads(with_sizes(op, graph.sizes, local.own), lambda load: new[load.producer](*load.indices))
        new.update(zip(op.outputs(), _renamed(moved, f"t{at}").outputs()))
    inputs, outputs = ([new[tensor] for tensor in side] for side in (sources, results))
    bare = {extent for tensor in (*inputs, *outputs) for extent in tensor.shape if isinstance(extent, ir.Var)}
    hints = {var: max(1, graph.typical(value)) for var, value in local.values.items()}
    arguments: list[te.Tensor | ir.Var] = [*inputs, *(var for var in local.values if var not in bare), *outputs]
    constants = sum(tensor.op in graph.constants for tensor in sources)
    return Definition(arguments, constants, hints), [originals.get(own, own) for own in sources], local.values
