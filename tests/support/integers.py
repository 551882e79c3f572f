"""Two meanings of integer expressions that share nothing with the compiler, and a check that every rule was tried."""

import ast
import contextlib
import inspect
import itertools
import operator
import sys

import numpy as np
import z3

from treadle import ir


def _truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


COMPARISONS = {getattr(ir, name): getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}
RING = {ir.Add: operator.add, ir.Sub: operator.sub, ir.Mul: operator.mul}
ARITHMETIC = {
    **RING,
    ir.FloorDiv: lambda a, b: a // b if b else 0,
    ir.FloorMod: lambda a, b: a % b if b else 0,
    ir.Div: _truncated,
    ir.Mod: lambda a, b: a - _truncated(a, b) * b if b else 0,
    ir.Min: min,
    ir.Max: max,
}
_CHOICES = (ir.Select, "tir.if_then_else")
_PLAIN = {
    **ARITHMETIC,
    **COMPARISONS,
    **dict.fromkeys((ir.And, "tir.bitwise_and"), operator.and_),
    **dict.fromkeys((ir.Or, "tir.bitwise_or"), operator.or_),
    **dict.fromkeys((ir.Cast, ir.Broadcast, "tir.likely"), lambda a: a),
    **dict.fromkeys(_CHOICES, lambda c, a, b: a if c else b),
    ir.Not: operator.not_,
    "tir.bitwise_xor": operator.xor,
    "tir.shift_left": lambda a, b: a << b if 0 <= b < 64 else 0,
    "tir.shift_right": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}


def _kind(x):
    return x.op.name if type(x) is ir.Call else type(x)


def grid(spans):
    """Every choice of a value for each variable, as a column of Python integers for each."""
    return dict(zip(spans, np.array(list(itertools.product(*spans.values())), object).T))


def values(x, points):
    """`x` at each point, in Python integers that wrap after each step. A tensor holds the column given for its name."""
    if isinstance(x, ir.Var | ir.ProducerLoad):
        return points[x if isinstance(x, ir.Var) else x.producer.name]
    if type(x) is ir.Let:
        return values(x.body, {**points, x.var: values(x.value, points)})
    if type(x) is ir.IntImm:
        return np.full(len(next(iter(points.values()))), x.value, object)
    if type(x) is ir.Ramp:
        return values(x.base, points) + values(x.stride, points) * points["lane"]
    parts = [values(child, points) for child in x.children()]
    exact = np.frompyfunc(_PLAIN[_kind(x)], len(parts), 1)(*parts)
    if x.dtype.startswith("bool"):
        return (exact != 0).astype(int).astype(object)
    if x.dtype.startswith("float"):  # of a small integer
        return exact
    limits = np.iinfo(x.dtype.split("x")[0])
    return (exact - limits.min) % 2**limits.bits + limits.min


def _floor(a, b):
    return z3.If(b == 0, 0, z3.If(b > 0, a / b, -a / -b))


def _toward_zero(a, b):
    return z3.If(a >= 0, 1, -1) * z3.If(b >= 0, 1, -1) * _floor(z3.Abs(a), z3.Abs(b))


_SYMBOLIC = {
    **RING,
    **COMPARISONS,
    **dict.fromkeys(_CHOICES, z3.If),
    **dict.fromkeys((ir.Cast, "tir.likely"), lambda a: a),
    ir.FloorDiv: _floor,
    ir.FloorMod: lambda a, b: z3.If(b == 0, 0, a - _floor(a, b) * b),
    ir.Div: _toward_zero,
    ir.Mod: lambda a, b: z3.If(b == 0, 0, a - _toward_zero(a, b) * b),
    ir.Min: lambda a, b: z3.If(a < b, a, b),
    ir.Max: lambda a, b: z3.If(a < b, b, a),
    ir.And: z3.And,
    ir.Or: z3.Or,
    ir.Not: z3.Not,
}


def formula(x):
    """`x` for z3, over integers that have no limits."""
    if isinstance(x, ir.Var):
        return z3.Int(x.name)
    if type(x) is ir.IntImm:
        return z3.BoolVal(bool(x.value)) if x.dtype == "bool" else z3.IntVal(x.value)
    return z3.simplify(_SYMBOLIC[_kind(x)](*map(formula, x.children())))


def _statements(source):
    """The first line of each statement inside a function."""
    tree = ast.parse(inspect.getsource(inspect.getmodule(source)))
    lines, start = inspect.getsourcelines(source)
    inside = (x for f in ast.walk(tree) if isinstance(f, ast.FunctionDef) for top in f.body for x in ast.walk(top))
    runs = (x for x in inside if isinstance(x, ast.stmt) and not isinstance(getattr(x, "value", None), ast.Constant))
    found = {x.lineno if isinstance(x, ast.Return | ast.Assign) else getattr(x, "test", x).lineno for x in runs}
    return {line: lines[line - max(start, 1)].strip() for line in found if start <= line < max(start, 1) + len(lines)}


@contextlib.contextmanager
def every_line_runs(*sources, but=()):
    """Fails unless each statement of these modules, classes or functions runs, but for those that hold a text of `but`.

    Rules here are code, so this is what makes a new rule fail the tests until one of them checks it.
    """
    waiting = {}
    for source in map(inspect.unwrap, sources):
        wanted = {n: text for n, text in _statements(source).items() if not any(part in text for part in but)}
        waiting.setdefault(inspect.getsourcefile(source), {}).update(wanted)
    spans, before = {}, sys.gettrace()

    def on_line(frame, *_):
        if waiting[frame.f_code.co_filename].pop(frame.f_lineno, None) and not any(waiting.values()):
            sys.settrace(before)
        return on_line

    def on_call(frame, *_):
        code = frame.f_code
        if left := waiting.get(code.co_filename):
            if code not in spans:
                spans[code] = {line for *_, line in code.co_lines() if line != code.co_firstlineno}
            return None if left.keys().isdisjoint(spans[code]) else on_line
        return None

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
    missed = [f"{path}:{n}: {text}" for path, lines in waiting.items() for n, text in sorted(lines.items())]
    assert not missed, "no check reaches\n" + "\n".join(missed)
