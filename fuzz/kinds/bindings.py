"""Hand-made GPU schedules, of stages or of blocks: tiles bound to blocks and threads, with producers in any scope."""

from __future__ import annotations

import re
from random import Random

from fuzz.computations import draw_program
from fuzz.kinds.automatic import GPUS
from fuzz.networks import draw_network
from fuzz.program import Definition, Program
from fuzz.session import Session

WEIGHT = 0.8
BACKENDS = {"cuda": 1}
THREADS = ("threadIdx.x", "threadIdx.y")
SCOPES = ("shared", "shared", "shared", "local", "local", "global")
FACTORS = (1, 2, 2, 3, 4, 4, 5, 8, 16)


def program(rng: Random, budget: int) -> Program:
    return draw_program(rng, budget) if rng.random() < 0.6 else draw_network(rng, budget * 10)


class _Abandoned(Exception):
    """A step was refused that later ones depend on."""


class _Loops:
    """Writes the steps on the loops of one stage or block, which the script holds in variables."""

    def __init__(self, rng: Random, session: Session, name: str, in_blocks: bool) -> None:
        self.rng, self.session, self.name, self.in_blocks = rng, session, name, in_blocks
        self.on = "sch" if in_blocks else f"s[{name}]"

    def do(self, line: str, legal: bool = False) -> None:
        if not self.session.do(line, legal and not self.in_blocks):
            raise _Abandoned

    def named(self, text: str, count: int | None = None) -> list[str]:
        count = len(eval(text, self.session.names)) if count is None else count
        names = [self.session.fresh("x") for _ in range(count)]
        self.do(f"[{', '.join(names)}] = {text}", legal=True)
        return names

    def own(self, reducing: int, outer: int = 0) -> tuple[list[str], list[str]]:
        """The spatial loops and the reduction loops, but for the first `outer` around a block."""
        if not self.in_blocks:
            return self.named(f"{self.on}.op.axis"), self.named(f"{self.on}.op.reduce_axis")
        loops = self.named(f"sch.get_loops({self.name})[{outer}:]")
        return loops[: max(len(loops) - reducing, 0)], loops[max(len(loops) - reducing, 0) :]

    def split(self, loop: str, factor: int = 0) -> list[str]:
        factor = factor or self.rng.choice(FACTORS)
        return self.named(f"{self.on}.split({loop}, {[None, factor] if self.in_blocks else factor})", 2)

    def fuse(self, loops: list[str]) -> str:
        if self.in_blocks and not loops:
            return self.named(f"[sch.add_unit_loop({self.name})]", 1)[0]
        return loops[0] if len(loops) == 1 else self.named(f"[{self.on}.fuse({', '.join(loops)})]", 1)[0]

    def mark(self, loop: str, tag: str, legal: bool = False) -> None:
        if tag in ("vectorize", "unroll"):
            self.session.do(f"{self.on}.{tag}({loop})")
        elif tag:
            self.do(f"{self.on}.bind({loop}, {repr(tag) if self.in_blocks else f'te.thread_axis({tag!r})'})", legal)

    def as_kernel(self, reducing: int) -> list[str]:
        """Spread the stage over a grid. Gives its loops, outermost first."""
        rng, (spatial, reductions) = self.rng, self.own(reducing)
        cut = rng.randrange(len(spatial) or 1)
        tiles = [self.split(self.fuse(group)) for group in ([spatial[:cut], spatial[cut:]] if cut else [spatial])]
        outer = list(zip((loop for loop, _ in tiles), ("blockIdx.x", rng.choice(["blockIdx.y", "blockIdx.y", ""]))))
        threads, middle, inner = rng.sample(THREADS, 2), [], []
        for _, loop in tiles:
            if rng.random() < 0.5:
                loop, rest = self.split(loop, rng.choice([1, 2, 4]))
                inner.append((rest, rng.choice(["", "unroll", "vectorize" * (not inner), "vthread"])))
            middle.append((loop, threads.pop() if rng.random() < 0.85 else ""))
        steps = [(loop, "") for loop in reductions]
        across = "threadIdx.z" if rng.random() < 0.25 else ""
        if reductions and rng.random() < 0.7:
            steps[:1] = zip(self.split(reductions[0]), ("", threads.pop() if across and threads else across))
        depth = 0 if across else rng.randint(0, len(steps))
        order = [*outer, *middle, *steps[:depth], *inner, *steps[depth:]]
        self.do(f"{self.on}.reorder({', '.join(loop for loop, _ in order)})", legal=True)
        for loop, tag in order:
            self.mark(loop, tag, legal=(loop, tag) not in steps + inner)
        return [loop for loop, _ in order]

    def as_guest(self, reducing: int, outer: int, scope: str) -> list[str]:
        """Have the threads share the work, most often if they share the result."""
        rng, (spatial, reductions) = self.rng, self.own(reducing, outer)
        tags = rng.sample(THREADS, rng.randint(1, 2)) if rng.random() < (0.85 if scope == "shared" else 0.1) else []
        if reductions and rng.random() < 0.25:
            self.mark(self.split(reductions[-1], rng.choice([2, 3, 8, 32]))[1], rng.choice([*THREADS, "threadIdx.z"]))
            return []
        if not spatial or not tags:
            return spatial + reductions
        loop = self.fuse(spatial) if rng.random() < 0.7 else spatial[-1]
        if rng.random() < 0.4:
            loop, lanes = self.split(loop, rng.choice([2, 4, 8]))
            self.mark(lanes, "vectorize")
        for tag in tags:
            loop, thread = self.split(loop)
            self.mark(thread, tag)
        return [loop]


class _Scheduler:
    def __init__(self, rng: Random, session: Session, in_blocks: bool) -> None:
        self.rng, self.session, self.in_blocks = rng, session, in_blocks
        #: For each stage that is placed: the stages and loops around its body, where a producer may be computed.
        self.places: dict[str, list[tuple[str, str]]] = {}

    def attach(self, name: str, reducing: int, places: list[tuple[str, str]], scope: str) -> None:
        rng, loops = self.rng, _Loops(self.rng, self.session, name, self.in_blocks)
        at = max(rng.randrange(len(places)) for _ in range(1 if scope == "shared" else 4))
        host, loop = places[at]
        if self.in_blocks:
            loops.do(f"sch.compute_at({name}, {loop}, preserve_unit_loops=True)")
            self.session.do(f"sch.set_scope({name}, 0, {scope!r})")
            depth = eval(f"len(sch.get_sref({loop}).loops)", self.session.names)
        else:
            loops.do(f"s[{name}].compute_at(s[{host}], {loop}); s[{name}].set_scope({scope!r})")
            depth = 0
            if scope == "shared" and rng.random() < 0.25:
                self.session.do(f"s[{host}].pipeline({loop}, {rng.randint(2, 3)})")
        self.places[name] = places[: at + 1]
        self.places[name] += [(name, own) for own in loops.as_guest(reducing, depth + 1, scope)]

    def place(self, stage: Definition, readers: list[str]) -> None:
        rng, name, reducing = self.rng, stage.names[0], len(stage.reduce_axes)
        loops, around = _Loops(rng, self.session, name, self.in_blocks), [self.places.get(r, []) for r in readers]
        shared = [place for place in around[0] if all(place in own for own in around)] if around else []
        way = rng.choice(["root", "attach", "attach", "attach", "inline"])
        if self.in_blocks:
            loops.do(f"{name} = sch.get_block({name!r})")
        if name in self.session.program.outputs or not shared or way == "root":
            if not self.in_blocks and len(stage.names) == 1 and rng.random() < 0.3:
                loops.do(f"{name}_local = s.cache_write({name}, 'local')", legal=True)
                self.attach(f"{name}_local", reducing, [(name, loop) for loop in loops.as_kernel(0)][1:], "local")
                self.places[name] = self.places[f"{name}_local"]
            else:
                self.places[name] = [(name, loop) for loop in loops.as_kernel(reducing)]
        elif way == "inline" and not reducing:
            self.places[name] = shared
            loops.do(f"sch.compute_inline({name})" if self.in_blocks else f"s[{name}].compute_inline()", legal=True)
        else:
            self.attach(name, reducing, shared, rng.choice(SCOPES))

    def fetch(self, given: str, reader: str) -> None:
        cache, scope = self.session.fresh(given), self.rng.choice(SCOPES[:-1])
        reading = f"{reader}_local" if f"{reader}_local" in self.places else reader
        line = f"s.cache_read({given}, {scope!r}, [{reading}])"
        if self.in_blocks:
            index = f"[r.buffer.name for r in sch.get({reader}).reads].index({given!r})"
            if given not in eval(index.partition(".index")[0], self.session.names):
                return
            line = f"sch.cache_read({reader}, {index}, {scope!r}, [{reader}])"
        if self.session.do(f"{cache} = {line}"):
            self.attach(cache, 0, self.places[reader], scope)


def draw(rng: Random, session: Session) -> None:
    stages = session.program.stages
    in_blocks = rng.random() < 0.3 and all(len(stage.names) == 1 for stage in stages)
    session.do(f"target = {rng.choice(GPUS)!r}", legal=True)
    start = (
        "sch = tir.Schedule(te.create_prim_func(args))"
        if in_blocks
        else "s = te.create_schedule([t.op for t in outputs])"
    )
    session.do(start, legal=True)
    reads = {stage.names[0]: set(re.findall(r"(\w+)\[", stage.lines()[-1])) for stage in stages}
    scheduler = _Scheduler(rng, session, in_blocks)
    for stage in reversed(stages):
        name = stage.names[0]
        if not in_blocks and session.names[name].op not in session.names["s"].stage_map:
            continue  # its reads were folded away
        try:
            scheduler.place(stage, [reader for reader, read in reads.items() if read.intersection(stage.names)])
            is_stored = not session.outcome.case.steps[-1].line.count("compute_inline")
            for given in (each.names[0] for each in session.program.inputs if each.names[0] in reads[name]):
                if is_stored and scheduler.places[name] and rng.random() < 0.3:
                    scheduler.fetch(given, name)
        except _Abandoned:
            continue
