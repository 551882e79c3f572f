"""Tensors that a statement of the user's own fills in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError
from treadle.ir.defining import call_definition
from treadle.ir.node import node
from treadle.ir.traverse import substitute
from treadle.te.declare import effective_tag, tensor_shape
from treadle.te.tensor import Operation, Tensor, as_list


@node
class ExternOp(Operation):
    name: str
    tag: str
    attrs: Mapping[str, Any]
    inputs: Sequence[Tensor]
    input_placeholders: Sequence[ir.Buffer]
    output_placeholders: Sequence[ir.Buffer]
    body: ir.Stmt

    @property
    def num_outputs(self) -> int:
        return len(self.output_placeholders)

    @property
    def input_tensors(self) -> list[Tensor]:
        return list({tensor.identity: tensor for tensor in self.inputs}.values())

    def output_shape(self, index: int) -> Sequence[ir.Expr]:
        return self.output_placeholders[index].shape

    def output_dtype(self, index: int) -> str:
        return self.output_placeholders[index].dtype

    def as_block(self, buffer_of: Callable[[Tensor], ir.Buffer]) -> ir.BlockRealize:
        """The body, working on the tensors' real buffers."""
        reads, writes = list(map(buffer_of, self.inputs)), list(map(buffer_of, self.outputs()))
        swapped, values = dict(zip((*self.input_placeholders, *self.output_placeholders), (*reads, *writes))), {}
        for stand_in, real in swapped.items():
            if real.strides and not stand_in.strides:
                raise ArgumentError(
                    f"{self.name} expects {stand_in.name} to be compact; give its buffer symbolic strides"
                )
            layouts = zip((stand_in.elem_offset, *stand_in.strides), (real.elem_offset, *real.actual_strides()))
            values.update({own: actual.astype(own.dtype) for own, actual in layouts if isinstance(own, ir.Var)})
        read, written = (list(map(ir.BufferRegion.whole, dict.fromkeys(buffers))) for buffers in (reads, writes))
        block = ir.Block((), read, written, self.name, substitute(self.body, values, swapped), annotations=self.attrs)
        return ir.BlockRealize((), ir.TRUE, block)


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[ir.Buffer], list[ir.Buffer]], Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A tensor, or for a list of shapes a list of them, filled by the statement `fcompute(ins, outs)`."""
    is_several = isinstance(shape, list | tuple) and any(isinstance(item, list | tuple) for item in shape)
    shapes = [tensor_shape(item, name) for item in (shape if is_several else [shape])]
    if not all(isinstance(tensor, Tensor) for tensor in inputs):
        raise ArgumentError(f"the inputs of {name} must be tensors, got {inputs!r}")
    ins = [ir.decl_buffer(t.shape, t.dtype, t.name) for t in inputs] if in_buffers is None else as_list(in_buffers)
    if out_buffers is None:
        dtypes = as_list(dtype) if dtype is not None else list({tensor.dtype for tensor in inputs})
        if len(dtypes) != 1 and (dtype is None or len(dtypes) != len(shapes)):
            raise ArgumentError(f"{name} needs dtype=, one type for all its outputs or one for each")
        out_buffers = [ir.decl_buffer(own, kind, name) for own, kind in zip(shapes, dtypes * len(shapes))]
    outs = as_list(out_buffers)
    if (len(ins), len(outs)) != (len(inputs), len(shapes)):
        raise ArgumentError(f"{name} needs one buffer for each of its {len(inputs)} inputs and {len(shapes)} outputs")
    body = call_definition(fcompute, ins, outs)
    if not isinstance(body, ir.Stmt | ir.Expr):
        raise ArgumentError(f"the function of {name} must return a statement or an expression, got {body!r}")
    made = ExternOp(
        name,
        effective_tag(tag),
        ir.convert(dict(attrs or {})),
        tuple(inputs),
        tuple(ins),
        tuple(outs),
        ir.stmt_seq(body),
    )
    return made.outputs() if len(outs) > 1 else made.output(0)


def call_function(function: str, inputs: Sequence[Any], shape: Any, dtype: Any = None, name: str | None = None) -> Any:
    """The result of another function of the module, which takes `inputs` and then that result.

    `inputs` are tensors and scalars. As with `extern`, a list of shapes gives a list of results.
    """
    if not isinstance(function, str) or not isinstance(inputs, list | tuple):
        raise ArgumentError(f"call_function takes a function's name and a list of inputs, got {function!r}, {inputs!r}")

    def array(buffer: ir.Buffer, is_written: bool) -> ir.Expr:
        return ir.Call("handle", "tir.array", [buffer.data, buffer.dtype, is_written, *buffer.shape])

    def call(ins: list[ir.Buffer], outs: list[ir.Buffer]) -> ir.Expr:
        buffers = iter(ins)
        given = [array(next(buffers), False) if isinstance(item, Tensor) else item for item in inputs]
        return ir.Call("int32", "tir.call_function", [function, *given, *(array(out, True) for out in outs)])

    return extern(shape, [item for item in inputs if isinstance(item, Tensor)], call, name or function, dtype)
