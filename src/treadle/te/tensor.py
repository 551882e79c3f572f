"""Tensors and the operations that define them."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle import ir
from treadle.analysis.conditions import Conditions
from treadle.analysis.region import guarded_loads
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.defining import is_defining
from treadle.ir.expr import Equality, Expr, IterVar, Operand
from treadle.ir.node import Node, node
from treadle.ir.op import equal, not_equal
from treadle.ir.printer import brief
from treadle.ir.traverse import find, pre_order

#: Attributes of a compute operation. The cast that ends its body only gives the type to store it in.
STORAGE = "treadle.storage"
#: Conditions on sizes that each call must meet, each followed by what to say if it does not.
#: There, {} stands for the name of its first input.
REQUIRES = "treadle.requires"
#: It is a step of a batch norm, which a model may fold into the weights before it.
FOLDABLE = "treadle.foldable"
#: It is a cache up to the place that its first test names, and from there on it has this many new steps.
APPENDS = "treadle.appends"
#: It is a part of attention, which need not read what its mask hides.
ATTENDS = "treadle.attends"
#: Its reduction stands under a condition that seldom holds.
SELDOM = "treadle.seldom"


class Operation(Node):
    """What produces one or more tensors of one shape."""

    __slots__ = ("_read",)
    #: The tensors that its body reads, once they have been asked for. No part of the IR.
    _read: list[Tensor]
    name: str
    tag: str
    attrs: Mapping[str, Any]

    @property
    def num_outputs(self) -> int:
        return 1

    @property
    def input_tensors(self) -> list[Tensor]:
        return []

    def _tensors_in(self, bodies: Sequence[Expr]) -> list[Tensor]:
        if not hasattr(self, "_read"):
            read = (load.producer for body in bodies for load in find(body, ir.ProducerLoad))
            self._read = list({own.identity: own for own in read}.values())
        return list(self._read)

    def output_shape(self, index: int) -> Sequence[Expr]:
        raise NotImplementedError

    def output_dtype(self, index: int) -> str:
        raise NotImplementedError

    def output(self, index: int) -> Tensor:
        if not 0 <= index < self.num_outputs:
            raise ArgumentError(f"{self.name} has {self.num_outputs} outputs, so there is no output {index}")
        return Tensor(self, index)

    def outputs(self) -> list[Tensor]:
        return [Tensor(self, index) for index in range(self.num_outputs)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


@node
class PlaceholderOp(Operation):
    name: str
    tag: str
    attrs: Mapping[str, Any]
    shape: Sequence[Expr]
    dtype: str

    def output_shape(self, index: int) -> Sequence[Expr]:
        return self.shape

    def output_dtype(self, index: int) -> str:
        return self.dtype


@node
class ComputeOp(Operation):
    """Each element is `body` at the point `axis`. All `Reduce` nodes in the body are one reduction."""

    name: str
    tag: str
    attrs: Mapping[str, Any]
    axis: Sequence[IterVar]
    body: Sequence[Expr]

    def __post_init__(self) -> None:
        self.axis, self.body = tuple(self.axis), tuple(self.body)

    @property
    def reduction(self) -> ir.Reduce | None:
        return next((part for part in pre_order(self.body[0]) if type(part) is ir.Reduce), None)

    @property
    def reduce_axis(self) -> Sequence[IterVar]:
        found = self.reduction
        return () if found is None else found.axis

    @property
    def num_outputs(self) -> int:
        return len(self.body)

    def loads(self) -> list[tuple[Any, Conditions]]:
        """Every read, with the conditions under which it happens."""
        shared = type(self.body[0]) is ir.Reduce
        return [found for body in (self.body[:1] if shared else self.body) for found in guarded_loads(body)]

    @property
    def input_tensors(self) -> list[Tensor]:
        return self._tensors_in(self.body)

    def map_body(self, change: Callable[[Expr], Expr]) -> list[Expr]:
        """`change` applied to the body. The elements of a tuple reduction stay one reduction."""
        if type(self.body[0]) is not ir.Reduce:
            return list(map(change, self.body))
        first = change(self.body[0])
        return [first.replace(value_index=part.value_index) for part in self.body]  # type: ignore[attr-defined]

    def output_shape(self, index: int) -> Sequence[Expr]:
        return tuple(axis.range.extent for axis in self.axis)

    def output_dtype(self, index: int) -> str:
        return self.body[index].dtype


def _broadcasting(name: str, combine: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        from treadle.te.broadcast import arithmetic, true_divide  # which declare new tensors

        operands = (other, self) if reflected else (self, other)
        return true_divide(*operands) if name == "divide" else arithmetic(f"T_{name}", combine, *operands)

    return method


def _arrays() -> Any:
    from treadle.te.arrays import methods  # which declares new tensors

    return methods


def _delegated(name: str, reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **options: Any) -> Tensor:
        return getattr(_arrays(), name)(*((*args, self) if reflected else (self, *args)), **options)

    return method


def _is_basic(indices: Sequence[Any]) -> bool:
    """Whether they ask for a view. Inside a definition, plain slices are for a tensor intrinsic."""
    return any(own is None or own is ... or (isinstance(own, slice) and not is_defining()) for own in indices)


_equal, _not_equal = _broadcasting("equal", equal), _broadcasting("not_equal", not_equal)
#: The tag of a view by leading integers. Further indices go to its source, so `T[0][i]` is `T[0, i]`.
_ROW = "injective,row"
_NUMBERS = (int, float, np.number, np.bool_, ir.IntImm, ir.FloatImm)


@node
class Tensor(ir.Producer):
    """One output of an operation. Index it to read an element; arithmetic on it broadcasts."""

    op: Operation
    value_index: int

    __array_ufunc__ = None
    __add__, __radd__ = _broadcasting("add", operator.add), _broadcasting("add", operator.add, True)
    __sub__, __rsub__ = _broadcasting("subtract", operator.sub), _broadcasting("subtract", operator.sub, True)
    __mul__, __rmul__ = _broadcasting("multiply", operator.mul), _broadcasting("multiply", operator.mul, True)
    __truediv__ = _broadcasting("divide", operator.truediv)
    __rtruediv__ = _broadcasting("divide", operator.truediv, True)
    __lt__, __le__ = _broadcasting("less", operator.lt), _broadcasting("less_equal", operator.le)
    __gt__, __ge__ = _broadcasting("greater", operator.gt), _broadcasting("greater_equal", operator.ge)

    __and__, __rand__ = _broadcasting("and", operator.and_), _broadcasting("and", operator.and_, True)
    __or__, __ror__ = _broadcasting("or", operator.or_), _broadcasting("or", operator.or_, True)
    __xor__, __rxor__ = _broadcasting("xor", operator.xor), _broadcasting("xor", operator.xor, True)
    __lshift__, __rlshift__ = _broadcasting("shift", operator.lshift), _broadcasting("shift", operator.lshift, True)
    __rshift__, __rrshift__ = _broadcasting("shift", operator.rshift), _broadcasting("shift", operator.rshift, True)
    __floordiv__, __rfloordiv__ = _delegated("floor_divide"), _delegated("floor_divide", True)
    __mod__, __rmod__ = _delegated("remainder"), _delegated("remainder", True)
    __pow__, __rpow__ = _delegated("power"), _delegated("power", True)
    __matmul__, __rmatmul__ = _delegated("matmul"), _delegated("matmul", True)
    __abs__, __invert__, __pos__ = _delegated("absolute"), _delegated("invert"), _delegated("positive")
    reshape, transpose, T = _delegated("reshape"), _delegated("transpose"), property(_delegated("transpose"))
    flatten = ravel = _delegated("flatten")
    sum, mean, max, min = map(_delegated, ("sum", "mean", "max", "min"))

    @property
    def name(self) -> str:
        return self.op.name if self.op.num_outputs == 1 else f"{self.op.name}.v{self.value_index}"

    @property
    def dtype(self) -> str:
        return self.op.output_dtype(self.value_index)

    @property
    def shape(self) -> Sequence[Expr]:
        return self.op.output_shape(self.value_index)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def identity(self) -> Hashable:
        return id(self.op), self.value_index

    def astype(self, dtype: str) -> Tensor:
        from treadle.te.broadcast import elementwise

        return elementwise("T_cast", lambda value: value.astype(dtype), self)

    def __neg__(self) -> Tensor:
        return self * ir.const(-1).astype(self.dtype)

    def __call__(self, *indices: Any) -> ir.ProducerLoad:
        return ir.ProducerLoad(self, indices)

    def __getitem__(self, indices: Any) -> Any:
        """An element, or with slices, None or `...` a view. Outside a definition, so is a row such as `T[0]`."""
        given = tuple(indices) if isinstance(indices, tuple | list) else (indices,)
        if any(isinstance(own, Tensor) and own.ndim for own in given):
            raise ArgumentTypeError(f"{self.name} cannot be indexed by a whole tensor; use ops.take or ops.where")
        if not is_defining() and len(given) <= self.ndim and all(type(own) is int for own in given):
            if 0 < len(given) < self.ndim:
                return _arrays().indexed(self, given).op.replace(tag=_ROW).output(0)
            given = tuple(extent + own if own < 0 else own for own, extent in zip(given, self.shape))
        if self.op.tag == _ROW and not _is_basic(given) and isinstance(self.op, ComputeOp):
            if isinstance(read := self.op.body[0], ir.ProducerLoad) and isinstance(read.producer, Tensor):
                return read.producer[(*read.indices[: -self.ndim], *given)]
        return TensorSlice(self, ())[given]

    def __iter__(self) -> Any:
        raise ArgumentTypeError(f"tensor {self.name} cannot be iterated; to pass it as a list, write [{self.name}]")

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, _NUMBERS):
            return _equal(self, other)
        if not isinstance(other, Tensor):
            return Equality(other, self, True) if isinstance(other, Operand) else False
        if self.ndim == other.ndim == 0 and not self.same_as(other):
            raise ArgumentError(f"`==` on the scalars {self.name} and {other.name} is ambiguous; use same_as or equal")
        return self.same_as(other)

    def __ne__(self, other: object) -> Any:
        if isinstance(other, _NUMBERS):
            return _not_equal(self, other)
        return Equality(other, self, False) if isinstance(other, Operand) else not self == other

    def __bool__(self) -> bool:
        is_mask = isinstance(self.op, ComputeOp) and isinstance(self.op.body[0], ir.Compare)
        if is_mask or (is_defining() and not self.ndim):
            raise ArgumentError(
                f"the tensor {self.name} has no truth value until the kernel runs; write topi.where, "
                "topi.logical_and or te.if_then_else in place of Python's `if`, `and` or `or`"
            )
        return True

    def __repr__(self) -> str:
        return f"Tensor(shape=[{', '.join(map(brief, self.shape))}], op.name={self.op.name})"


class TensorSlice(Operand):
    """`T[i]`, which may still get more indices."""

    __slots__ = ("tensor", "indices")

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.tensor, self.indices = tensor, indices

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    def __getitem__(self, indices: Any) -> Any:
        more = indices if isinstance(indices, tuple | list) else (indices,)
        if len(self.indices) + len(more) > self.tensor.ndim and any(isinstance(own, slice) for own in self.indices):
            return _arrays().indexed(self.tensor, self.indices)[indices]
        whole = (*self.indices, *more)
        return _arrays().indexed(self.tensor, whole) if _is_basic(more) else TensorSlice(self.tensor, whole)

    def __iter__(self) -> Any:
        raise ArgumentTypeError(f"an element of {self.tensor.name} cannot be iterated")

    def asobject(self) -> Expr:
        return self.tensor(*self.indices)

    def __repr__(self) -> str:
        return f"{self.tensor.name}[{', '.join(map(repr, self.indices))}]"


def __getattr__(name: str) -> Any:
    """The other kinds of operation, whose modules build on this one."""
    homes = {"ExternOp": "extern", "ScanOp": "scan", "TensorComputeOp": "intrin"}
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"treadle.te.{homes[name]}"), name)


def producers_first(outputs: Iterable[Operation]) -> list[Operation]:
    """All operations that the outputs need: a depth-first post-order, inputs in order of first use."""
    order: list[Operation] = []
    seen: set[Operation] = set()
    todo = [(op, False) for op in reversed(list(outputs))]
    while todo:
        op, finished = todo.pop()
        if finished:
            order.append(op)
        elif op not in seen:
            seen.add(op)
            todo.append((op, True))
            todo.extend((tensor.op, False) for tensor in reversed(op.input_tensors))
    return order


def requirements_of(op: Operation) -> list[ir.Stmt]:
    given = op.attrs.get(REQUIRES, ())
    problems = (problem.replace("{}", op.input_tensors[0].name) for problem in given[1::2])
    return [ir.AssertStmt(test, ir.StringImm(problem), ir.NO_OP) for test, problem in zip(given[::2], problems)]


def as_list(items: Any) -> list[Any]:
    """The classic API takes one item wherever it takes a list."""
    return list(items) if isinstance(items, list | tuple) else [items]
