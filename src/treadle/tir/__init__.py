"""The loop-level IR as users see it: its nodes, and the functions that build expressions."""

from treadle.ir import (
    EQ, GE, GT, LE, LT, NE, Add, Allocate, And, AssertStmt, AttrStmt, Block, BlockRealize, Broadcast, Buffer,
    BufferLoad, BufferRealize, BufferRegion, BufferStore, Call, Cast, CommReducer, Div, Evaluate, FloatImm,
    FloorDiv, FloorMod, For, ForKind, IfThenElse, IntImm, IterVar, Let, LetStmt, Load, MatchBufferRegion, Max,
    Min, Mod, Mul, Not, Or, PrimExpr, PrimFunc, ProducerLoad, Ramp, Reduce, Select, SeqStmt, Shuffle, SizeVar,
    Stmt, Store, StringImm, Sub, Var, While, const, decl_buffer, stmt_list, stmt_seq,
)
from treadle.ir.intrinsics import (
    abs, acos, acosh, asin, asinh, atan, atan2, atanh, call_extern, call_intrin, call_pure_extern, ceil, clz,
    copysign, cos, cosh, erf, exp, exp2, exp10, floor, fmod, hypot, isfinite, isinf, isnan, ldexp,
    log, log1p, log2, log10, max_value, min_value, nearbyint, nextafter, popcount, power, round, rsqrt, sigmoid, sin, sinh, sqrt,
    tan, tanh, trunc,
)
from treadle.ir.op import all_of as all
from treadle.ir.op import any_of as any
from treadle.ir.op import div, floordiv, floormod, if_then_else, likely, truncdiv, truncmod
from treadle.ir.op import floordiv as indexdiv
from treadle.ir.op import floormod as indexmod
from treadle.te.reducer import comm_reducer, max, min, sum

__all__ = [
    "Add", "Allocate", "And", "AssertStmt", "AttrStmt", "Block", "BlockRealize", "Broadcast", "Buffer",
    "BufferLoad", "BufferRealize", "BufferRegion", "BufferStore", "Call", "Cast", "CommReducer", "Div",
    "EQ", "Evaluate", "FloatImm", "FloorDiv", "FloorMod", "For", "ForKind", "GE", "GT", "IfThenElse",
    "IntImm", "IterVar", "LE", "LT", "Let", "LetStmt", "Load", "MatchBufferRegion", "Max", "Min", "Mod",
    "Mul", "NE", "Not", "Or", "PrimExpr", "PrimFunc", "ProducerLoad", "Ramp", "Reduce", "Select",
    "SeqStmt", "Shuffle", "SizeVar", "Stmt", "Store", "StringImm", "Sub", "Var", "While", "abs", "acos",
    "acosh", "all", "any", "asin", "asinh", "atan", "atan2", "atanh", "call_extern", "call_intrin",
    "call_pure_extern", "ceil", "clz", "comm_reducer", "const", "copysign", "cos", "cosh", "decl_buffer",
    "div", "erf", "exp", "exp10", "exp2", "floor", "floordiv", "floormod", "fmod", "hypot",
    "if_then_else", "indexdiv", "indexmod", "isfinite", "isinf", "isnan", "ldexp", "likely", "log",
    "log10", "log1p", "log2", "max", "max_value", "min", "min_value", "nearbyint", "nextafter",
    "popcount", "power", "round", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "stmt_list", "stmt_seq",
    "sum", "tan", "tanh", "trunc", "truncdiv", "truncmod",
]  # fmt: skip
