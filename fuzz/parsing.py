"""One check for each of Treadle's parsers. It may refuse its input; what it accepts must be right or round-trip."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import treadle
from fuzz.case import Failure, gist
from treadle import auto_scheduler, ir, script, te, tir
from treadle.auto_scheduler.measure_record import dump_record_to_string, load_record_from_string
from treadle.errors import TreadleError
from treadle.target import Target

RAN: list[int] = []


@contextlib.contextmanager
def _accepted(what: str) -> Iterator[None]:
    try:
        yield
    except TreadleError as error:
        raise Failure(f"{what} is refused: {gist(str(error).split(': ', 1)[-1])}", str(error)) from error


def dense() -> list[te.Tensor]:
    a, b, k = te.placeholder((8, 6), "int32", "A"), te.placeholder((6, 12), "int32", "B"), te.reduce_axis((0, 6), "k")
    c = te.compute((8, 12), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "C")
    d = te.compute((8, 12), lambda i, j: c[i, j] + 1, "D")
    return [a, b, te.compute((8, 12), lambda i, j: te.max(d[i, j], 0), "E")]


def _check_dense(kernel: Any) -> None:
    a, b = (np.random.default_rng(0).integers(-9, 9, shape, "int32") for shape in ((8, 6), (6, 12)))
    kernel(a, b, out := np.full((8, 12), -1, "int32"))
    np.testing.assert_array_equal(out, np.maximum(a @ b + 1, 0))


def check_script(text: str) -> None:
    func = script.from_source(text)
    with _accepted("a printed script"):
        ir.assert_structural_equal(script.from_source(func.script()), func, True)
    with _accepted("a saved script"):
        ir.assert_structural_equal(ir.load_json(ir.save_json(func)), func, True)
    treadle.build(func)


def check_einsum(subscripts: str, shapes: Sequence[Sequence[int]]) -> None:
    arrays = [np.random.default_rng(at).integers(-9, 9, shape, "int32") for at, shape in enumerate(shapes)]
    try:
        expected = np.einsum(subscripts, *arrays)
    except ValueError:
        treadle.einsum(subscripts, *arrays)
        if " " in subscripts or "\0" in subscripts:  # NumPy allows no space inside an arrow or an ellipsis
            return
        raise Failure("einsum accepts what NumPy refuses") from None
    with contextlib.nullcontext() if "\0" in subscripts else _accepted("what NumPy's einsum accepts"):
        np.testing.assert_array_equal(treadle.einsum(subscripts, *arrays), expected, strict=True)


def check_target(text: str) -> None:
    target = Target(text)
    with _accepted("a printed target"):
        again = Target(str(target))
    assert (again.kind, again.keys, again.attrs) == (target.kind, target.keys, target.attrs)
    result = te.compute((8,), lambda i: i.astype("float32") * 2)
    schedule = te.create_schedule(result.op)
    if target.kind.name == "cuda":
        schedule[result].bind(result.op.axis[0], te.thread_axis("threadIdx.x"))
    else:
        schedule[result].vectorize(result.op.axis[0])
    treadle.build(schedule, [result], target)


def check_trace(text: str) -> None:
    first, second = (tir.Schedule(te.create_prim_func(dense()), seed=1) for _ in range(2))
    tir.schedule.Trace.apply_json_to_schedule(json.loads(text), first)
    with _accepted("a saved trace"):
        tir.schedule.Trace.apply_json_to_schedule(json.loads(json.dumps(first.trace.as_json())), second)
        ir.assert_structural_equal(first.mod, second.mod)
    _check_dense(treadle.build(first.mod))


def check_log(text: str) -> None:
    record = load_record_from_string(text)
    with _accepted("a written record"):
        line = dump_record_to_string(*record)
        assert dump_record_to_string(*load_record_from_string(line)) == line
    assert record[1].seconds is None or record[1].seconds > 0
    _check_dense(treadle.build(*auto_scheduler.ComputeDAG(dense()).apply_steps_from_state(record[0].state)))


def check_ir(text: str) -> None:
    loaded = ir.load_json(text)
    with _accepted("saved IR"):
        saved = ir.save_json(loaded)
        assert ir.save_json(ir.load_json(saved)) == saved
    str(loaded)


def check(name: str, *args: Any) -> None:
    try:
        globals()[f"check_{name}"](*args)
    finally:
        if RAN:
            RAN.clear()
            raise Failure(f"the {name} parser ran code from its input")
