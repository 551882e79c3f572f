"""Recurrences: tensors whose every step along the first dimension is computed from the earlier ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.node import node
from treadle.te.declare import effective_tag
from treadle.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, as_list


@node
class ScanOp(Operation):
    """Each result starts as its `init` and goes on as its `update`, which reads it through `state_placeholder`."""

    name: str
    tag: str
    attrs: Mapping[str, Any]
    scan_axis: ir.IterVar
    init: Sequence[Tensor]
    update: Sequence[Tensor]
    state_placeholder: Sequence[Tensor]
    inputs: Sequence[Tensor]

    @property
    def num_outputs(self) -> int:
        return len(self.update)

    @property
    def input_tensors(self) -> list[Tensor]:
        return list({tensor.identity: tensor for tensor in (*self.init, *self.update)}.values())

    def output_shape(self, index: int) -> Sequence[ir.Expr]:
        return self.state_placeholder[index].shape

    def output_dtype(self, index: int) -> str:
        return self.state_placeholder[index].dtype


def _tensors(name: str, role: str, given: Any) -> tuple[Tensor, ...]:
    tensors = tuple(as_list(given))
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise ArgumentTypeError(f"the {role} of {name} must be a tensor or a list of tensors, got {given!r}")
    return tensors


def _check_roles(name: str, updates: Sequence[Tensor], states: Sequence[Tensor]) -> None:
    listed = {tensor.identity for tensor in updates}
    if len(listed | {state.identity for state in states}) < 2 * len(states):
        raise ArgumentError(f"each state of {name} needs a placeholder and an update of its own")
    for update, state in zip(updates, states):
        if not isinstance(state.op, PlaceholderOp):
            raise ArgumentError(f"a state of {name} must be a te.placeholder, and {state.name} is computed")
        if not isinstance(update.op, ComputeOp) or any(t.identity not in listed for t in update.op.outputs()):
            raise ArgumentError(
                f"an update of {name} must be a te.compute whose outputs are all updates; "
                f"pass a te.compute that copies {update.name}"
            )


def _check_shapes(name: str, inits: Sequence[Tensor], updates: Sequence[Tensor], states: Sequence[Tensor]) -> None:
    context = Simplifier()
    for init, update, state in zip(inits, updates, states):
        found = ", ".join(f"{tensor.dtype} {tensor!r}" for tensor in (init, update, state))
        if not state.ndim or len({(tensor.dtype, tensor.ndim) for tensor in (init, update, state)}) > 1:
            raise ArgumentError(f"the init, update and state of {name} need one type and rank, time first: {found}")
        pairs = [*zip(init.shape[1:], state.shape[1:]), *zip(update.shape, state.shape)]
        if not all(context.equal(*pair) for pair in pairs):
            raise ArgumentError(f"in {name}, only the first extent of an init may differ from its state's: {found}")
        if not (context.equal(init.shape[0], inits[0].shape[0]) and context.equal(state.shape[0], states[0].shape[0])):
            raise ArgumentError(f"all states of {name} must start and end at the same steps, unlike {found}")
        if context.can_prove(init.shape[0] > state.shape[0]):
            raise ArgumentError(f"an init of {name} has more steps than its state: {found}")


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor whose first steps are `init` and whose later ones are `update`; for lists, a list of them.

    Time is dimension 0. `update` reads earlier steps of the result through `state_placeholder`. Stages between
    `inputs` and `update` are computed a step at a time, as are those that depend on a state.
    """
    inits, updates = _tensors(name, "init", init), _tensors(name, "update", update)
    states = _tensors(name, "state", state_placeholder)
    if not 0 < len(inits) == len(updates) == len(states):
        raise ArgumentError(
            f"{name} needs as many inits as updates and states, got {len(inits)}, {len(updates)} and {len(states)}"
        )
    _check_roles(name, updates, states)
    _check_shapes(name, inits, updates, states)
    axis = ir.IterVar(ir.Range(inits[0].shape[0], updates[0].shape[0]), f"{name}.idx", ir.IterVar.Ordered)  # type: ignore[arg-type]
    read = () if inputs is None else _tensors(name, "inputs", inputs)
    made = ScanOp(str(name), effective_tag(tag), ir.convert(dict(attrs or {})), axis, inits, updates, states, read)
    return made.outputs() if len(states) > 1 else made.output(0)
