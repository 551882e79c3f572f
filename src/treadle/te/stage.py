"""A stage: the record of how one operation's loops are to be arranged."""

from __future__ import annotations

import copy
import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ArgumentTypeError, ScheduleError
from treadle.ir import IterVar
from treadle.ir.node import Object
from treadle.te.intrin import TensorComputeOp, TensorIntrin
from treadle.te.reducer import allows_factoring, allows_reordering
from treadle.te.relations import Fuse, Relation, Singleton, Split, leaves_below
from treadle.te.scan import ScanOp
from treadle.te.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, as_list

TAIL_POLICIES = ("peel", "guard")


class Attach(enum.IntEnum):
    ROOT = 1
    INLINE = 2
    INLINED = 3
    AT_AXIS = 4
    SCAN_UPDATE = 5


@dataclass(eq=False)
class IterVarAttr(Object):
    iter_type: int = IterVar.DataPar
    bind_thread: IterVar | None = None
    pragma_keys: tuple[ir.StringImm, ...] = ()
    pragma_values: tuple[ir.Expr, ...] = ()
    dim_align: tuple[int, int] | None = None
    tail: str = "peel"
    tensor_intrin: TensorIntrin | None = None
    pipeline: int = 0
    storage_rank: int = 0


@dataclass(eq=False)
class Accumulator:
    across: IterVar
    partial: tuple[IterVar, ...]
    is_compensated: bool = False


@dataclass(eq=False)
class Pack:
    tensor: Tensor
    at: IterVar | None
    layout: tuple[IterVar, ...] | None
    read: int | None
    once: bool = False


class Prefetch(NamedTuple):
    tensor: Tensor
    loop: IterVar
    offset: ir.Expr


class Sibling(NamedTuple):
    host: Stage
    loop: IterVar


class Stage(Object):
    """Found as `schedule[tensor]`. Its methods only take notes; `lower` and `build` act on them."""

    #: A stored schedule holds it only where it is set.
    skips_masked = False

    def __init__(self, op: Operation) -> None:
        self.origin_op = op
        self.attach_type = Attach.ROOT
        self.attach_stage: Stage | None = None
        self.attach_ivar: IterVar | None = None
        self.sibling: Sibling | None = None
        self.buffer_mates: tuple[Stage, ...] = ()
        self.scope = ""
        self.is_output = False
        self.group: Group | None = None
        self.num_child_stages = 0
        self.is_double_buffered = False
        self.launch_threads: tuple[IterVar, ...] = ()
        self.store_predicate: ir.Expr | None = None
        self.redefine(op)

    def redefine(self, op: Operation) -> None:
        """Compute `op` from now on, starting again from its plain loops."""
        self.op = op
        self.all_iter_vars: list[IterVar] = [*op.axis, *op.reduce_axis] if isinstance(op, ComputeOp) else []
        if isinstance(op, ScanOp):
            self.all_iter_vars = [op.scan_axis]
        #: The loops of an intrinsic that the operation calls. They come last, and cannot be scheduled.
        self.fixed_axes = tuple(op.inner_axes) if isinstance(op, TensorComputeOp) else ()
        self.leaf_iter_vars = sorted(self.all_iter_vars, key=set(self.fixed_axes).__contains__)
        self.relations: list[Relation] = []
        self.iter_var_attrs: dict[IterVar, IterVarAttr] = {}
        self.accumulator: Accumulator | None = None
        self.packs: list[Pack] = []
        self.prefetches: list[Prefetch] = []

    def copy(self) -> Stage:
        twin = copy.copy(self)
        for name in ("all_iter_vars", "leaf_iter_vars", "relations", "packs", "prefetches"):
            setattr(twin, name, list(getattr(self, name)))
        twin.iter_var_attrs = {axis: copy.copy(attr) for axis, attr in self.iter_var_attrs.items()}
        return twin

    def __repr__(self) -> str:
        return f"stage({self.origin_op.name}: {self._loop_names()})"

    @property
    def name(self) -> str:
        return self.op.name

    def enclosing(self) -> list[Group]:
        """The groups that the stage is in, innermost first."""
        return [] if self.group is None else [self.group, *self.group.enclosing()]

    def join(self, group: Group | None) -> None:
        """Become a direct member of `group`."""
        for changed, count in ((self.group, -1), (group, 1)):
            if changed is not None:
                changed.num_child_stages += count
        self.group = group

    def _loop_names(self) -> str:
        return ", ".join(axis.var.name for axis in self.leaf_iter_vars)

    def refuse(self, reason: str) -> ScheduleError:
        return ScheduleError(f"stage {self.name}: {reason}")

    def position(self, axis: Any) -> int:
        """Where a loop stands, from the outermost in."""
        if not isinstance(axis, IterVar):
            raise ArgumentTypeError(
                f"stage {self.name}: expected an axis, got {axis!r}; its loops are {self._loop_names()}"
            )
        if any(axis is fixed for fixed in self.fixed_axes):
            raise self.refuse(f"axis {axis.var.name} belongs to the intrinsic that it calls, so it cannot be scheduled")
        for at, leaf in enumerate(self.leaf_iter_vars):
            if leaf is axis:
                return at
        if any(known is axis for known in self.all_iter_vars):
            heirs = leaves_below(self.relations, [axis])
            names = ", ".join(leaf.var.name for leaf in self.leaf_iter_vars if leaf in heirs)
            raise self.refuse(f"axis {axis.var.name} has been split or fused; use {names}")
        raise self.refuse(f"axis {axis.var.name} is not one of its loops, which are {self._loop_names() or 'none'}")

    def depth_inside(self, axis: IterVar) -> int:
        """How many loops enclose the body of `axis`, following it through later splits and fusions."""
        for step in self.relations:
            if isinstance(step, Split) and step.parent is axis:
                axis = step.inner
            elif isinstance(step, Fuse) and step.inner is axis:
                axis = step.fused
        return self.position(axis) + 1

    def attr(self, axis: IterVar) -> IterVarAttr:
        """What has been said of a loop, without adding an entry for it."""
        return self.iter_var_attrs.get(axis) or IterVarAttr(axis.iter_type)

    def _note(self, axis: IterVar) -> IterVarAttr:
        self.position(axis)
        return self.iter_var_attrs.setdefault(axis, self.attr(axis))

    def _new_axis(self, name: str, iter_type: int, *like: IterVar) -> IterVar:
        dtype = "int64" if any(axis.var.dtype == "int64" for axis in like) else "int32"
        self.all_iter_vars.append(IterVar(None, ir.Var(name, dtype), iter_type))
        return self.all_iter_vars[-1]

    def _reducer(self) -> ir.CommReducer | None:
        found = self.op.reduction if isinstance(self.op, ComputeOp) else None
        return None if found is None else found.combiner

    @property
    def is_tensorized(self) -> bool:
        """Whether `tensorize` has been called on one of its loops."""
        return any(attr.tensor_intrin for attr in self.iter_var_attrs.values())

    @property
    def can_reorder(self) -> bool:
        reducer = self._reducer()
        return reducer is None or allows_reordering(reducer)

    @property
    def can_factor(self) -> bool:
        reducer = self._reducer()
        return reducer is None or allows_factoring(reducer)

    def require_factoring(self, request: str) -> None:
        if not self.can_factor:
            raise self.refuse(
                f"{request} combines partial results, which could change the result of its reducer; "
                "that is allowed for sums, products, min, max and bit operations with their usual identities"
            )

    def split(self, parent: IterVar, factor: Any = None, nparts: Any = None) -> tuple[IterVar, IterVar]:
        """Make two loops of one: the inner has `factor` steps, or the outer `nparts`. Neither need divide."""
        if (factor is None) == (nparts is None):
            raise ArgumentError(f"stage {self.name}: split takes either factor or nparts")
        at, size = self.position(parent), ir.as_expr(nparts if factor is None else factor)
        if size.dtype not in ("int32", "int64") or (isinstance(size, ir.IntImm) and size.value < 1):
            raise self.refuse(f"axis {parent.var.name} can only be split by a positive integer, got {size!r}")
        outer, inner = (
            self._new_axis(f"{parent.var.name}.{part}", parent.iter_type, parent) for part in ("outer", "inner")
        )
        self.relations.append(Split(parent, outer, inner, *((None, size) if factor is None else (size, None))))
        self.leaf_iter_vars[at : at + 1] = outer, inner
        return outer, inner

    def tile(self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any) -> tuple[IterVar, ...]:
        """Split two loops and put the two inner parts inside the two outer ones."""
        before = list(self.all_iter_vars), list(self.leaf_iter_vars), list(self.relations)
        try:
            (xo, xi), (yo, yi) = self.split(x_parent, x_factor), self.split(y_parent, y_factor)
            self.reorder(xo, yo, xi, yi)
        except Exception:
            self.all_iter_vars, self.leaf_iter_vars, self.relations = before
            raise
        return xo, yo, xi, yi

    def fuse(self, *axes: IterVar) -> IterVar:
        """Make one loop of adjacent ones."""
        if not axes:
            unit = self._new_axis("singleton", IterVar.DataPar)
            self.relations.append(Singleton(unit))
            self.leaf_iter_vars.insert(0, unit)
            return unit
        places = list(map(self.position, axes))
        for count in range(2, len(axes) + 1):
            if sorted(places[:count]) != list(range(min(places[:count]), min(places[:count]) + count)):
                names = ", ".join(axis.var.name for axis in axes)
                raise self.refuse(f"cannot fuse {names}, which are not adjacent in {self._loop_names()}; reorder first")
        return functools.reduce(self._fuse_pair, axes)

    def _fuse_pair(self, a: IterVar, b: IterVar) -> IterVar:
        at = min(self.position(a), self.position(b))
        outer, inner = self.leaf_iter_vars[at : at + 2]
        fused = self._new_axis(f"{outer.var.name}.{inner.var.name}.fused", max(a.iter_type, b.iter_type), a, b)
        self.relations.append(Fuse(outer, inner, fused))
        self.leaf_iter_vars[at : at + 2] = [fused]
        return fused

    def reorder(self, *axes: IterVar) -> None:
        """Put these loops in this order, in the places that they hold now."""
        places = list(map(self.position, axes))
        if len(set(places)) < len(places):
            twice = next(axis for axis, at in zip(axes, places) if places.count(at) > 1)
            raise self.refuse(f"axis {twice.var.name} is listed twice in reorder")
        if ordered := [axis.var.name for axis in axes if axis.iter_type == IterVar.Ordered]:
            raise self.refuse(f"cannot reorder the scan axis {ordered[0]}: its steps depend on one another")
        order = list(self.leaf_iter_vars)
        for at, axis in zip(sorted(places), axes):
            order[at] = axis
        old, new = ([a for a in loops if a.iter_type == IterVar.CommReduce] for loops in (self.leaf_iter_vars, order))
        if (moved := [a.var.name for a, b in zip(old, new) if a is not b]) and not self.can_reorder:
            raise self.refuse(
                f"reordering {', '.join(moved)} could change the result: its reducer is not known to commute"
            )
        self.leaf_iter_vars = order

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute, inside each iteration of `parent`'s loop `scope`, just the part that it reads."""
        if not isinstance(parent, Stage):
            raise ArgumentTypeError(f"compute_at takes a stage, as in s[T], got {parent!r}")
        parent.position(scope)
        around = [*parent.enclosing(), *(g for g in self.enclosing() if g.is_cell and g.attach_stage is parent)]
        if self.group is not None and self.group not in around:
            raise self.refuse(f"it must stay inside {self.group.name}, and {parent.name} is not part of that")
        self._place(Attach.AT_AXIS, parent, scope)

    def _place(self, kind: Attach, parent: Stage | None = None, scope: IterVar | None = None) -> None:
        if self.attach_type == Attach.SCAN_UPDATE:
            raise self.refuse("the update of a scan stays in its time loop; use cache_write, and move the cache")
        self.attach_type, self.attach_stage, self.attach_ivar, self.sibling = kind, parent, scope, None

    def _require_other(self, request: str, other: Any) -> None:
        if not isinstance(other, Stage):
            raise ArgumentTypeError(f"{request} takes a stage, as in s[T], got {other!r}")
        if other is self or isinstance(other, Group):
            raise self.refuse(f"{request} needs another stage")

    def compute_with(self, sibling: Stage, scope: IterVar) -> None:
        """Run inside `sibling`'s loops down to `scope`, just before it, in place of this stage's own first loops.

        Unlike with `compute_at`, the whole tensor is computed and `sibling` need not read it. The shared loops
        must match in extent and kind.
        """
        self._require_other("compute_with", sibling)
        sibling.position(scope)
        self._place(Attach.ROOT)
        self.sibling = Sibling(sibling, scope)

    def share_buffer_with(self, other: Stage) -> None:
        """Keep both stages' tensors in one buffer. The earlier must not be needed once the later overwrites it."""
        self._require_other("share_buffer_with", other)
        own, theirs = (stage.origin_op.output(0) for stage in (self, other))
        if any(isinstance(stage.op, PlaceholderOp) or stage.op.num_outputs > 1 for stage in (self, other)):
            raise self.refuse(f"it cannot share a buffer with {other.op.name}: both must compute exactly one tensor")
        if (own.dtype, own.ndim) != (theirs.dtype, theirs.ndim) or not all(
            map(Simplifier().equal, own.shape, theirs.shape)
        ):
            raise self.refuse(
                f"a buffer needs one type and shape, got {own.dtype} {own!r} and {theirs.dtype} {theirs!r}"
            )
        self.buffer_mates += (other,)

    def compute_inline(self) -> None:
        """Store nothing: work each element out where it is read."""
        self._place(Attach.INLINE)

    def compute_root(self) -> None:
        """Compute all of it before its readers start."""
        self._place(Attach.ROOT)

    def _require_independent(self, verb: str, axis: IterVar) -> None:
        self.position(axis)
        if axis.iter_type == IterVar.Ordered:
            raise self.refuse(f"cannot {verb} the scan axis {axis.var.name}: its steps depend on one another")
        if axis.iter_type != IterVar.DataPar:
            raise self.refuse(
                f"cannot {verb} the reduction axis {axis.var.name}: its steps depend on one another. "
                "Make it a spatial axis with rfactor first"
            )

    def vectorize(self, var: IterVar) -> None:
        """Run the loop's steps as the lanes of a vector."""
        if self.accumulator is None or not any(var is axis for axis in self.accumulator.partial):
            self._require_independent("vectorize", var)
        self._note(var).iter_type = IterVar.Vectorized

    def unroll(self, var: IterVar) -> None:
        """Write the loop's steps out one after another."""
        self._note(var).iter_type = IterVar.Unrolled

    def parallel(self, var: IterVar) -> None:
        """Share the loop's steps among threads."""
        self._require_independent("parallelize", var)
        self._note(var).iter_type = IterVar.Parallelized

    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Give the loop's steps to GPU threads."""
        if getattr(thread_ivar, "iter_type", None) != IterVar.ThreadIndex:
            raise self.refuse(f"bind needs a te.thread_axis, got {thread_ivar!r}")
        self._note(ivar).bind_thread = thread_ivar

    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Have an intrinsic compute what the loop `var` and those inside it do. Lowering checks that it can."""
        if not isinstance(tensor_intrin, TensorIntrin):
            raise ArgumentTypeError(f"tensorize takes what te.decl_tensor_intrin gives, got {tensor_intrin!r}")
        note = self._note(var)
        note.iter_type, note.tensor_intrin = IterVar.Tensorized, tensor_intrin

    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """In each iteration of `var`, start to fetch what the one `offset` later will read or write of `tensor`."""
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(f"prefetch takes a tensor, got {tensor!r}")
        self.position(var)
        self.prefetches.append(Prefetch(tensor, var, ir.as_expr(offset)))

    def skip_masked(self) -> None:
        """Leave out the steps of a reduction that a softmax's mask hides, along with any NaN that they would read."""
        self.skips_masked = True

    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Attach a hint to a loop, such as `auto_unroll_max_step`.

        On a GPU, `tensor_core` has a block of `pragma_value` warps work out this loop and those inside it, a
        product of two tiles in shared memory, on tensor cores.
        """
        if pragma_type in ("unroll", "vectorize"):
            getattr(self, pragma_type)(var)
            return
        value, note = ir.as_expr(1 if pragma_value is None else pragma_value), self._note(var)
        note.pragma_keys += (ir.StringImm(pragma_type),)
        note.pragma_values += (value,)

    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """Pad the stage's buffer so that the stride of `axis` is `offset` modulo `factor`."""
        if int(factor) < 1:
            raise self.refuse(f"storage_align needs a positive factor, got {factor}")
        self.iter_var_attrs.setdefault(axis, self.attr(axis)).dim_align = (int(factor), int(offset))

    def storage_order(self, axes: Sequence[IterVar]) -> None:
        """Lay the stage's buffer out with its spatial axes in this order, the last contiguous. No loop changes."""
        own = list(self.op.axis) if type(self.op) is ComputeOp else []
        if self.is_output or not own:
            raise self.refuse("storage_order is for an intermediate te.compute; an argument keeps its layout")
        if sorted(map(id, axes)) != sorted(map(id, own)):
            raise self.refuse(f"storage_order must list each of {', '.join(axis.var.name for axis in own)} once")
        for rank, axis in enumerate(axes):
            self.iter_var_attrs.setdefault(axis, self.attr(axis)).storage_rank = rank

    def pipeline(self, axis: IterVar, n: int) -> None:
        """On a GPU, keep `n` copies of the shared stages computed at this loop, and fetch `n - 1` steps ahead."""
        if int(n) < 1:
            raise self.refuse(f"pipeline needs at least one copy, got {n}")
        self._note(axis).pipeline = int(n)

    def set_scope(self, scope: str) -> None:
        self.scope = scope

    def double_buffer(self) -> None:
        """Allow the next part to be computed while this one is read. CPUs gain nothing by it, and keep one buffer."""
        if self.is_output:
            raise self.refuse("an output is the caller's array, so it cannot be double buffered")
        self.is_double_buffered = True

    def env_threads(self, threads: IterVar | Sequence[IterVar]) -> None:
        """Launch these GPU threads around the time loop of a scan."""
        axes = tuple(as_list(threads))
        if not isinstance(self.op, ScanOp) or self.launch_threads:
            raise self.refuse("env_threads is for the stage of a scan, and can be called only once")
        if any(getattr(axis, "iter_type", None) != IterVar.ThreadIndex for axis in axes):
            raise self.refuse(f"env_threads needs axes from te.thread_axis, got {threads!r}")
        self.launch_threads = axes

    def set_store_predicate(self, predicate: Any) -> None:
        """Say which of the GPU threads that hold the same result store it. On a CPU it must always be true."""
        condition = ir.as_expr(predicate)
        if condition.dtype != "bool":
            raise self.refuse(f"a store predicate must be a bool, got {condition.dtype}")
        self.store_predicate = condition

    def set_tail(self, var: IterVar, policy: str) -> None:
        """Say how a vectorised or unrolled loop deals with a last, partial tile.

        `"peel"` (the default) makes a copy of the code for it, so that whole tiles run with no test.
        `"guard"` keeps one copy, always masked: smaller, and slower.
        """
        if policy not in TAIL_POLICIES:
            raise ArgumentError(f"a tail policy is one of {TAIL_POLICIES}, got {policy!r}")
        self._note(var).tail = policy

    def accumulate(self, across: IterVar, partial: Sequence[IterVar] = (), compensated: bool = False) -> None:
        """Keep the running results in a small local array during the loop `across`, and store them after it.

        The array has one dimension for each spatial loop inside. It lives in registers if those loops are
        unrolled or vectorised. Each step of the reduction loops in `partial` gets a running result of its
        own, which allows them to be vectorised; they are combined at the end.

        If `compensated`, the reduction loops outside add these results up in scratch memory, and carry along
        what a float sum loses in rounding, so that its error does not grow with their length.
        """
        if self._reducer() is None:
            raise self.refuse("accumulate needs a reduction, and this stage has none")
        for axis in partial:
            if self.position(axis) < self.position(across) or axis.iter_type != IterVar.CommReduce:
                raise self.refuse(f"{axis.var.name} is not a reduction loop inside {across.var.name}")
        if partial or any(
            axis.iter_type == IterVar.CommReduce for axis in self.leaf_iter_vars[: self.position(across)]
        ):
            self.require_factoring(f"accumulating across {across.var.name}")
        self.accumulator = Accumulator(across, tuple(partial), bool(compensated))

    def pack(
        self,
        tensor: Tensor,
        at: IterVar | None = None,
        layout: Sequence[IterVar] | None = None,
        read: int | None = None,
        once: bool = False,
    ) -> None:
        """Copy what the loops inside `at` read of `tensor` into a dense panel, and read that instead.

        The panel has one dimension for each of those loops that the read depends on, in loop order or as
        `layout` lists them. Past a tail it holds zeros, so that reading it needs no mask. If the stage reads
        the tensor at several indices, `read` picks one of them by position; by default each gets a panel.

        With `once`, the panel serves all iterations of all loops, those of other stages too, and is filled at the
        root of the function. `compile` fills such a panel of a constant before the first call.
        """
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(f"pack takes a tensor, got {tensor!r}")
        if once and at is not None:
            raise ArgumentError(f"stage {self.name}: pack takes either at or once")
        for axis in (*(() if at is None else (at,)), *(layout or ())):
            self.position(axis)
        self.packs.append(Pack(tensor, at, None if layout is None else tuple(layout), read, once))


class Group(Stage):
    """Made by `Schedule.create_group`. It has no operation; `compute_at` moves its members that are at the root."""

    def __init__(self, label: str) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self.label = label
        #: Whether it holds the stages of one step of a scan.
        self.is_cell = False

    @property
    def name(self) -> str:
        return self.label

    def __repr__(self) -> str:
        return f"stage({self.label})"

    def _place(self, kind: Attach, parent: Stage | None = None, scope: IterVar | None = None) -> None:
        if self.is_cell:
            raise self.refuse("it stays in the time loop of its scan")
        if kind == Attach.INLINE:
            raise self.refuse("a group cannot be inlined; inline its members")
        super()._place(kind, parent, scope)

    def _require_other(self, request: str, other: Any) -> None:
        raise self.refuse(f"{request} is for single stages")
