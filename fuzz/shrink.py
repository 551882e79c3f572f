"""Makes a failing case smaller, for as long as it fails for the same cause."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from fuzz.case import Case, Outcome
from fuzz.kinds import kinds
from fuzz.program import Axis, Definition, Program, Term
from fuzz.terms import cast, const

Item = TypeVar("Item")


def _with(items: tuple[Item, ...], at: int, *new: Item) -> tuple[Item, ...]:
    return (*items[:at], *new, *items[at + 1 :])


def _terms(term: Term) -> Iterator[Term]:
    if not term.text.startswith("tir.const"):
        yield const(1, term.dtype)
    if ".astype" not in term.text[:10]:
        yield from (cast(part, term.dtype) for part in term.parts)
    for at, part in enumerate(term.parts):
        yield from (term._replace(parts=_with(term.parts, at, smaller)) for smaller in _terms(part))


def _stages(stage: Definition) -> Iterator[Definition]:
    if stage.where:
        yield replace(stage, where=None)
    for at, term in enumerate(stage.body):
        yield from (replace(stage, body=_with(stage.body, at, smaller)) for smaller in _terms(term))


def _resized(definitions: tuple[Definition, ...], old: int, new: int) -> tuple[Definition, ...]:
    def axes(given: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(axis._replace(extent=new) if axis.extent == old else axis for axis in given)

    return tuple(replace(each, axes=axes(each.axes), reduce_axes=axes(each.reduce_axes)) for each in definitions)


def _programs(program: Program) -> Iterator[Program]:
    stages = program.stages
    yield from (replace(program, outputs=stage.names) for stage in stages if stage.names != program.outputs)
    for at, stage in enumerate(stages):
        if len(stage.names) == 1 and stage.names[0] not in program.outputs:
            given = Definition(stage.names, stage.dtypes, stage.axes)
            yield replace(program, inputs=(*program.inputs, given), stages=_with(stages, at))
    for at, stage in enumerate(stages):
        yield from (replace(program, stages=_with(stages, at, smaller)) for smaller in _stages(stage))
    extents = {axis.extent for each in (*program.inputs, *stages) for axis in (*each.axes, *each.reduce_axes)}
    for old in sorted((extent for extent in extents if isinstance(extent, int)), reverse=True):
        for new in sorted(new for new in {2, old // 2, old - 1} if 0 < new < old):
            yield replace(program, inputs=_resized(program.inputs, old, new), stages=_resized(stages, old, new))
    for name, size in program.sizes.items():
        yield from (replace(program, sizes={**program.sizes, name: new}) for new in range(1, size))


def _cases(case: Case) -> Iterator[Case]:
    steps = case.steps
    yield from (replace(case, steps=_with(steps, at)) for at in reversed(range(len(steps))))
    for at, step in enumerate(steps):
        for line in getattr(kinds()[case.kind], "smaller", lambda line: ())(step.line):
            yield replace(case, steps=_with(steps, at, step._replace(line=line)))
    if case.program is not None:
        yield from (replace(case, program=program.pruned()) for program in _programs(case.program))


def shrink(outcome: Outcome, run: Callable[[Case], Outcome], seconds: float) -> Outcome:
    """After a success the search goes on from the same place in the list of candidates, and ends after a full lap."""
    assert outcome.failure is not None
    cause, deadline, start = outcome.failure.cause, time.monotonic() + seconds, 0
    while True:
        candidates = list(enumerate(_cases(outcome.case)))
        for at, candidate in candidates[start:] + candidates[:start]:
            if time.monotonic() > deadline:
                return outcome
            tried = run(candidate)
            if tried.failure is not None and tried.failure.cause == cause:
                outcome, start = tried, at
                break
        else:
            return outcome
