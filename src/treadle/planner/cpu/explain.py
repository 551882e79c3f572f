"""Says in words what was decided for each stage, and what the model expects of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from treadle.planner.cpu.candidates import Tiling
from treadle.planner.cpu.sketch import Sketch
from treadle.planner.cpu.tiling import packed_operands
from treadle.planner.replay import INLINED
from treadle.planner.spec import Spec
from treadle.planner.stage_profile import StageProfile, distinct_reads
from treadle.planner.state import Stage


def _reasons(stage: Stage, profile: StageProfile, tiling: Tiling, spec: Spec) -> Iterator[str]:
    roles, d, estimate = tiling

    def name(axis: int) -> str:
        return "·".join(stage.iters[at + profile.is_host].name for at in profile.axes[axis].members)

    yield (
        "scalar: no axis suits vectors"
        if roles.vector is None
        else f"vectors of {roles.lanes} along {name(roles.vector)}"
    )
    width = d.columns * (roles.lanes if roles.vector == roles.column else 1)
    sides = [
        (axis, size, count)
        for axis, size, count in ((roles.row, d.rows, d.row_tiles), (roles.column, width, d.column_tiles))
        if axis is not None
    ]
    if profile.reduce:
        tile = " × ".join(f"{size} of {name(axis)}" for axis, size, _ in sides) or "one result"
        used, registers = d.rows * d.columns * d.partials, spec.machine.vector.registers
        yield f"register tile {tile}: {used} of {registers} registers accumulate"
    spans = [f"{min(size * count, profile.axes[axis].extent)} of {name(axis)}" for axis, size, count in sides]
    spans += [f"{min(d.depth, profile.axes[axis].extent)} of {name(axis)}" for axis in profile.reduce[:1]]
    if spans:
        yield f"cache tile {' × '.join(spans)}"
    reads = distinct_reads(stage.op)
    for operands, wanted in zip(packed_operands(profile, roles), (d.pack_columns, d.pack_rows)):
        for at in operands if wanted else ():
            when = "at compile time" if profile.operands[at].is_constant else "once per cache tile"
            yield f"{reads[at][0].producer.name} is packed {when}"
    yield (
        "in a fused group: each task takes one tile through all of its stages"
        if profile.rounds
        else f"tasks shared among {spec.threads} threads"
        if d.parallel
        else "one thread: sharing the work would not pay"
    )
    total = sum(estimate[:4]) or 1
    yield "expected time: " + ", ".join(
        f"{cycles / total:.0%} {part}" for part, cycles in zip(estimate._fields[:4], estimate)
    )


def explain(sketch: Sketch, tilings: Sequence[Tiling], spec: Spec) -> str:
    machine, stages = spec.machine, sketch.state.stages
    caches = f"L1 {machine.caches.l1 >> 10} KiB, L2 {machine.caches.l2 >> 10} KiB"
    lines = [f"Planned for {machine.cpu} ({machine.vector.name}, {caches}), {spec.threads} threads."]
    if inlined := [stage.op.name for stage in stages if stage.compute_at == INLINED]:
        lines.append(f"Fused into their readers, never stored: {', '.join(inlined)}.")
    for (s, profile), tiling in zip(sketch.profiles.items(), tilings):
        lines += [
            f"{stages[s].op.name}:",
            *(f"  - {reason}" for reason in _reasons(stages[s], profile, tiling, spec)),
        ]
    return "\n".join((*lines, "", str(sketch.filled(tilings))))
