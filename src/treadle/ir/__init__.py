"""The one IR: its nodes, and their traversal, comparison and printing.

Every node class is importable from here for the compiler's own use; users find them in `treadle.tir`.
"""

from treadle.ir import container, diagnostics, transform
from treadle.ir.buffer import Buffer, BufferRegion, MatchBufferRegion, decl_buffer
from treadle.ir.expr import (
    EQ,
    FALSE,
    GE,
    GT,
    LE,
    LT,
    NE,
    ONE,
    TRUE,
    ZERO,
    Add,
    And,
    BinaryOp,
    Broadcast,
    BufferLoad,
    Call,
    CallEffectKind,
    Cast,
    CommReducer,
    Compare,
    Div,
    Expr,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    IterVar,
    Let,
    Load,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Op,
    Or,
    PointerType,
    PrimType,
    Producer,
    ProducerLoad,
    Ramp,
    Range,
    Reduce,
    Select,
    Shuffle,
    SizeVar,
    StringImm,
    Sub,
    Var,
    as_expr,
    const,
    convert,
    is_call,
    is_const,
)
from treadle.ir.function import GlobalVar, IRModule, PrimFunc
from treadle.ir.node import Node, Span
from treadle.ir.op_rules import register_intrin_lowering, register_op_attr
from treadle.ir.serialize import load_json, save_json
from treadle.ir.stmt import (
    NO_OP,
    Allocate,
    AssertStmt,
    AttrStmt,
    Block,
    BlockRealize,
    BufferRealize,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    LetStmt,
    Prefetch,
    ProducerRealize,
    ProducerStore,
    SeqStmt,
    Stmt,
    Store,
    While,
    guarded,
    is_no_op,
    scope_block,
    sequence,
    stmt_list,
    stmt_seq,
)
from treadle.ir.structural import assert_structural_equal, structural_equal, structural_hash

PrimExpr = Expr

__all__ = [
    "GlobalVar", "IRModule", "Node", "Op", "PointerType", "PrimExpr", "PrimType", "Range", "Span",
    "assert_structural_equal", "container", "diagnostics", "load_json", "register_intrin_lowering",
    "register_op_attr", "save_json", "structural_equal", "structural_hash", "transform",
]  # fmt: skip
