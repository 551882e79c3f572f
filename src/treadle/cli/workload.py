"""What a command works on: an einsum with sizes, or a function in a file that returns tensors."""

from __future__ import annotations

import inspect
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir.dtype import canonical
from treadle.ir.traverse import variables
from treadle.kernel.einsum_kernels import Einsum, Operand
from treadle.ops.subscripts import ELLIPSIS, parse, split_terms
from treadle.te.tensor import producers_first


@dataclass
class Workload:
    tensors: list[te.Tensor]
    #: The values of symbolic sizes.
    sizes: dict[ir.Var, int] = field(default_factory=dict)
    #: NumPy's way to the same result, given the inputs and an array to write to.
    numpy: Callable[..., Any] | None = None

    @property
    def hints(self) -> dict[ir.Var, int]:
        return {var: max(size, 1) for var, size in self.sizes.items()}


def parse_sizes(options: Sequence[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for entry in filter(None, ",".join(options).replace(" ", "").split(",")):
        name, _, value = entry.partition("=")
        if not name.isidentifier() or not value.isdecimal() or sizes.get(name, int(value)) != int(value):
            raise ArgumentError(f"--size gives each name one whole number, as in m=1024,k=512; got {entry!r}")
        sizes[name] = int(value)
    return sizes


def require_sizes(sizes: dict[str, int], needed: list[str], optional: list[str]) -> None:
    if missing := [name for name in needed if name not in sizes]:
        raise ArgumentError(
            f"no size is given for {', '.join(missing)}; add --size {','.join(f'{n}=256' for n in missing)}"
        )
    if unused := [name for name in sizes if name not in (*needed, *optional)]:
        raise ArgumentError(
            f"--size names {unused[0]}, but the sizes here are: {', '.join((*needed, *optional)) or 'none'}"
        )


def _fastest_numpy(subscripts: str, terms: Any, output: Any) -> Callable[..., Any]:
    """`matmul` where the einsum is one, on transposed views if need be: it has the least overhead."""
    if len(terms) == 2 and len(output) >= 2 and all(len(set(term)) == len(term) == len(output) for term in terms):
        *batch, row, column = output
        inner = [label for label in terms[0] if label not in output]
        wanted = [(*batch, row, *inner), (*batch, *inner, column)]
        if len(inner) == 1 and all(set(term) == set(order) for term, order in zip(terms, wanted)):
            left, right = ([term.index(label) for label in order] for term, order in zip(terms, wanted))
            return lambda a, b, out: np.matmul(a.transpose(left), b.transpose(right), out=out)
    return lambda *arrays: np.einsum(subscripts, *arrays[:-1], out=arrays[-1], optimize=len(terms) > 1)


def _from_einsum(subscripts: str, sizes: dict[str, int], dtype: str) -> Workload:
    terms, _ = split_terms(subscripts)
    if any(ELLIPSIS in term for term in terms):
        raise ArgumentError("--size cannot say what an ellipsis stands for; give those axes letters")
    require_sizes(sizes, list(dict.fromkeys(label for term in terms for label in term)), [])
    shapes = [tuple(sizes[label] for label in term) for term in terms]
    contraction = parse(subscripts, shapes)
    operands = tuple(Operand(shape, dtype, tuple(range(len(shape)))) for shape in shapes)
    tensors = Einsum(subscripts, operands, dtype, dtype).definition({})
    return Workload(tensors, {}, _fastest_numpy(subscripts, contraction.inputs, contraction.output))


def _from_file(path: Path, name: str, sizes: dict[str, int]) -> Workload:
    if not path.is_file():
        raise ArgumentError(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))  # as for any script, its neighbours can be imported
    namespace = runpy.run_path(str(path))
    if not callable(function := namespace.get(name)):
        known = ", ".join(key for key, value in namespace.items() if inspect.isfunction(value)) or "none"
        raise ArgumentError(f"{path} has no function {name!r}; write {path}:FUNCTION with one of: {known}")
    parameters = [
        p for p in inspect.signature(function).parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    names = [p.name for p in parameters]
    require_sizes(sizes, [p.name for p in parameters if p.default is p.empty], list(sizes))
    returned = function(**{key: value for key, value in sizes.items() if key in names})
    tensors = list(returned) if isinstance(returned, list | tuple) else [returned]
    if not tensors or not all(isinstance(tensor, te.Tensor) for tensor in tensors):
        raise ArgumentError(f"{name} must return tensors, the inputs and then the results; got {returned!r}")
    if not any(isinstance(tensor.op, te.PlaceholderOp) for tensor in tensors):
        tensors[:0] = [
            op.output(0) for op in producers_first(t.op for t in tensors) if isinstance(op, te.PlaceholderOp)
        ]
    symbolic = sorted(variables(*(extent for tensor in tensors for extent in tensor.shape)), key=lambda var: var.name)
    require_sizes(sizes, [var.name for var in symbolic], names)
    return Workload(tensors, {var: sizes[var.name] for var in symbolic})


def load(spec: str, size_options: Sequence[str], dtype: str) -> Workload:
    sizes = parse_sizes(size_options)
    if ":" not in spec and not spec.lower().endswith(".py"):
        return _from_einsum(spec, sizes, canonical(dtype))
    path, _, name = spec.rpartition(":") if ":" in spec else (spec, "", "")
    return _from_file(Path(path), name, sizes)
