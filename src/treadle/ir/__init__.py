"""The one IR: its nodes, and their traversal, comparison and printing.

Every node class is importable from here for the compiler's own use; users find them in `treadle.tir`.
"""

from treadle.ir.buffer import Buffer, BufferRegion, MatchBufferRegion, decl_buffer
from treadle.ir.expr import Producer, Expr, PrimType, PointerType, Op, Var, SizeVar, IntImm, FloatImm, StringImm, Cast, BinaryOp, Add, Sub, Mul, Div, Mod, FloorDiv, FloorMod, Min, Max, And, Or, Compare, EQ, NE, LT, LE, GT, GE, Not, Select, Let, Load, BufferLoad, ProducerLoad, Ramp, Broadcast, Shuffle, Call, Range, IterVar, CommReducer, Reduce, TRUE, FALSE, ZERO, ONE, as_expr, const, convert, is_call, is_const
from treadle.ir.stmt import Stmt, ForKind, For, While, IfThenElse, LetStmt, AssertStmt, AttrStmt, Store, BufferStore, Allocate, BufferRealize, SeqStmt, Evaluate, Block, BlockRealize, NO_OP, guarded, is_no_op, scope_block, sequence, stmt_list, stmt_seq
from treadle.ir.function import GlobalVar, IRModule, PrimFunc
from treadle.ir.node import Node, Span
from treadle.ir.serialize import load_json, save_json
from treadle.ir.structural import assert_structural_equal, structural_equal, structural_hash

PrimExpr = Expr

__all__ = ['GlobalVar', 'IRModule', 'Node', 'Op', 'PointerType', 'PrimExpr', 'PrimType', 'Range', 'Span', 'assert_structural_equal', 'load_json', 'save_json', 'structural_equal', 'structural_hash']
