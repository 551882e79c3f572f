"""Random computations and random schedules for them, drawn from a `random.Random`."""

import contextlib
import functools
import operator
import random

from treadle import te, tir
from treadle.driver.build_module import schedule_to_module
from treadle.errors import ScheduleError
from treadle.reference import random_inputs

EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 17)


def argmax_reducer():
    def combine(x, y):
        keep = x[1] >= y[1]
        return tir.Select(keep, x[0], y[0]), tir.Select(keep, x[1], y[1])

    return te.comm_reducer(combine, lambda index, value: (tir.const(-1, index), te.min_value(value)), "argmax")


class Computation:
    """A chain of stages over a few inputs. `tensors` are its arguments and `sizes` its symbolic values."""

    def __init__(self, rng, extents=EXTENTS, symbolic=0.2, tuples=True):
        self.rng, self.extents, self.symbolic = rng, extents, symbolic
        self.dtype = rng.choice(["float32"] * 4 + ["float64", "int32", "int32", "int8", "int64", "uint16"])
        self.inputs, self.sizes, self.stages = [], {}, []
        current = self.input([self.extent() for _ in range(rng.choice([1, 2, 2, 2, 3]))])
        for _ in range(rng.randint(1, 3)):
            kinds = [self.elementwise, self.contract, self.contract, self.reduce, self.stencil, self.transpose]
            kinds += [self.pad, self.reshape, self.gather, self.normalise, self.prefix, self.stride]
            kinds += [self.argmax] * tuples
            current = rng.choice(kinds if current.ndim else [self.elementwise])(current)
            self.stages.append(current)
        self.output = current
        self.tensors = [*self.inputs, *(t for t in self.stages[:-1] if rng.random() < 0.1), current]

    def extent(self):
        value = self.rng.choice(self.extents)
        if self.rng.random() >= self.symbolic:
            return value
        var = te.var(f"n{len(self.sizes)}")
        self.sizes[var] = 0 if self.rng.random() < 0.1 else value
        return var

    def input(self, shape, dtype=None):
        self.inputs.append(te.placeholder(shape, dtype or self.dtype, f"in{len(self.inputs)}"))
        return self.inputs[-1]

    def compute(self, shape, function):
        return te.compute(shape, function, f"t{len(self.stages)}_{self.rng.randrange(100)}")

    def const(self, value):
        return tir.const(value, self.dtype)

    def elementwise(self, x):
        other = self.input(x.shape[self.rng.randint(0, x.ndim) :])
        combine = self.rng.choice([operator.add, operator.mul, te.max, lambda a, b: te.if_then_else(a > b, a - b, b)])
        return self.compute(x.shape, lambda *i: combine(x(*i), other(*i[x.ndim - other.ndim :])))

    def contract(self, x):
        width, flipped = self.extent(), self.rng.random() < 0.4
        w = self.input((width, x.shape[-1]) if flipped else (x.shape[-1], width))
        k = te.reduce_axis((0, x.shape[-1]), "k")
        return self.compute(
            (*x.shape[:-1], width), lambda *i: te.sum(x(*i[:-1], k) * (w(i[-1], k) if flipped else w(k, i[-1])), axis=k)
        )

    def reduce(self, x):
        gone = sorted(self.rng.sample(range(x.ndim), self.rng.randint(1, min(2, x.ndim))))
        axes = {at: te.reduce_axis((0, x.shape[at]), f"r{at}") for at in gone}
        options = self.rng.choice([{}, {}, {"init": self.const(3)}, {"where": axes[gone[0]] % 3 != 1}])
        reducer = self.rng.choice([te.sum, te.sum, te.max, te.min])

        def element(*i):
            kept = iter(i)
            return reducer(
                x(*(axes[at] if at in axes else next(kept) for at in range(x.ndim))), list(axes.values()), **options
            )

        return self.compute([extent for at, extent in enumerate(x.shape) if at not in gone], element)

    def along(self, x, extent, element):
        """A stage that differs from `x` along one axis; `element` gets a reader of `x` and the index there."""
        at = self.rng.randrange(x.ndim)
        shape = [*x.shape[:at], extent(x.shape[at]), *x.shape[at + 1 :]]
        return self.compute(shape, lambda *i: element(lambda j: x(*i[:at], j, *i[at + 1 :]), i[at], x.shape[at]))

    def stencil(self, x):
        return self.along(
            x, lambda n: n, lambda read, i, n: read(te.max(i - 1, 0)) + read(i) * read(te.min(i + 2, n - 1))
        )

    def pad(self, x):
        before, after = self.rng.randint(0, 2), self.rng.randint(0, 3)
        return self.along(
            x,
            lambda n: n + before + after,
            lambda read, i, n: te.if_then_else(te.all(i >= before, i < n + before), read(i - before), self.const(2)),
        )

    def stride(self, x):
        if self.rng.random() < 0.5:
            return self.along(x, lambda n: n // 2, lambda read, i, n: read(2 * i) + read(2 * i + 1))
        return self.along(x, lambda n: n * 3, lambda read, i, n: read(n - 1 - i // 3))

    def prefix(self, x):
        def element(read, i, n):
            k = te.reduce_axis((i // 2, i + 1), "k")
            return te.sum(read(k), axis=k)

        return self.along(x, lambda n: n, element)

    def gather(self, x):
        if not all(isinstance(extent, tir.IntImm) and extent.value for extent in x.shape):
            return self.transpose(x)
        count = self.extent()
        index = self.input((count,), "int32")
        return self.along(x, lambda n: count, lambda read, i, n: read(index[i] % n))

    def transpose(self, x):
        order = self.rng.sample(range(x.ndim), x.ndim)
        return self.compute([x.shape[at] for at in order], lambda *i: x(*(i[order.index(at)] for at in range(x.ndim))))

    def reshape(self, x):
        if x.ndim < 2:
            return self.pad(x)
        inner = x.shape[-1]
        if isinstance(inner, tir.IntImm) and inner.value == 0:
            return self.pad(x)
        return self.compute((*x.shape[:-2], x.shape[-2] * inner), lambda *i: x(*i[:-1], i[-1] // inner, i[-1] % inner))

    def argmax(self, x):
        k = te.reduce_axis((0, x.shape[-1]), "k")
        where, best = self.compute(x.shape[:-1], lambda *i: argmax_reducer()((k, x(*i, k)), axis=k))
        return self.compute(
            where.shape,
            lambda *i: where(*i).astype(self.dtype) + best(*i) * self.const(0 if x.shape[-1] in self.sizes else 1),
        )

    def normalise(self, x):
        k = te.reduce_axis((0, x.shape[-1]), "k")
        top = self.compute(x.shape[:-1], lambda *i: te.max(x(*i, k), axis=k))
        return self.compute(x.shape, lambda *i: x(*i) - top(*i[:-1]))


def _shape_loops(rng, stage):
    for _ in range(rng.randint(0, 4)):
        loops = stage.leaf_iter_vars
        if not loops:
            return
        at, action = rng.randrange(len(loops)), rng.random()
        with contextlib.suppress(ScheduleError):
            if action < 0.5:
                stage.split(
                    loops[at], **{rng.choice(["factor"] * 4 + ["nparts"]): rng.choice([1, 2, 3, 4, 4, 5, 8, 8, 16])}
                )
            elif action < 0.8:
                stage.reorder(*rng.sample(loops, len(loops)))
            elif at + 1 < len(loops) and (loops[at].iter_type == loops[at + 1].iter_type or rng.random() < 0.2):
                stage.fuse(loops[at], loops[at + 1])


def _decorations(rng, schedule, stage):
    """Steps that may or may not be legal here, as functions."""
    loops = stage.leaf_iter_vars
    reducing = [loop for loop in loops if loop.iter_type == loop.CommReduce]
    readers = [other for other in schedule.stages if any(t.op is stage.origin_op for t in other.op.input_tensors)]
    partial = functools.partial
    if reducing and rng.random() < 0.6:
        across = rng.choice(reducing)
        inside = reducing[reducing.index(across) :]
        yield partial(stage.accumulate, across, inside[-1:] if rng.random() < 0.3 else ())
    for tensor in stage.op.input_tensors:
        if rng.random() < 0.25:
            yield partial(stage.pack, tensor, rng.choice([None, *loops]))
    for step, chance in ((stage.vectorize, 0.7), (stage.unroll, 0.4), (stage.parallel, 0.3)):
        if loops and rng.random() < chance:
            loop = loops[-1] if step == stage.vectorize and rng.random() < 0.8 else rng.choice(loops)
            yield partial(step, loop)
            if rng.random() < 0.1:
                yield partial(stage.set_tail, loop, "guard")
    if stage.op.axis and rng.random() < 0.1:
        yield partial(stage.storage_align, stage.op.axis[0], 4, 1)
    if readers and rng.random() < 0.7:
        host = rng.choice(readers)
        host = host.attach_stage if host.attach_stage is not None and rng.random() < 0.3 else host
        if rng.random() < 0.3 or not host.leaf_iter_vars:
            yield stage.compute_inline
        else:
            yield partial(stage.compute_at, host, rng.choice(host.leaf_iter_vars))


def random_schedule(rng, computation, is_legal):
    """A schedule made of random steps. A step is kept if `is_legal(schedule)` holds after it."""
    schedule = te.create_schedule(computation.output.op)
    computed = [stage for stage in schedule.stages if isinstance(stage.op, te.ComputeOp)]
    for stage in computed:
        tensors, choice = stage.origin_op.outputs(), rng.random()
        if rng.random() < 0.3:
            _shape_loops(rng, stage)
        with contextlib.suppress(ScheduleError):
            reducing = [loop for loop in stage.leaf_iter_vars if loop.iter_type == loop.CommReduce]
            sources = stage.op.input_tensors
            if choice < 0.15:
                schedule.cache_write(tensors, "local")
            elif choice < 0.3 and sources:
                schedule.cache_read(rng.choice(sources), "local", tensors[:1])
            elif choice < 0.5 and reducing:
                schedule.rfactor(tensors[0], rng.choice(reducing), rng.randint(0, len(stage.op.axis)))
            elif choice < 0.8 and sources:
                schedule.inline_reduction(sources[0], tensors[0])
    for stage in reversed([stage for stage in schedule.stages if isinstance(stage.op, te.ComputeOp)]):
        before = vars(stage.copy())
        _shape_loops(rng, stage)
        if not is_legal(schedule):
            vars(stage).update(before)
        for step in _decorations(rng, schedule, stage):
            before = vars(stage.copy())
            with contextlib.suppress(ScheduleError):
                step()
            if not is_legal(schedule):
                vars(stage).update(before)
    return schedule


def scheduled_stages(seed, **options):
    rng = random.Random(seed)
    computation = Computation(rng, **options)

    def is_legal(schedule):
        try:
            schedule_to_module(schedule, computation.tensors)
        except ScheduleError:
            return False
        return True

    schedule = random_schedule(rng, computation, is_legal)
    if not is_legal(schedule):
        schedule = te.create_schedule(computation.output)
    return schedule, computation.tensors, random_inputs(computation.tensors, computation.sizes, seed)


def random_block_step(rng, sch):
    """Try one primitive of a block schedule on a random block and its loops."""
    blocks = sch.get_child_blocks(sch.get_block("root"))
    block = rng.choice(blocks)
    loops, own = sch.get_loops(block), sch.get(block)
    pick = functools.partial(rng.choice, loops)
    steps = [
        lambda: sch.cache_read(block, rng.randrange(len(own.reads) or 1), "local"),
        lambda: sch.cache_write(block, 0, "local"),
        lambda: sch.compute_inline(block),
        lambda: sch.reverse_compute_inline(block),
        lambda: sch.storage_align(block, 0, 0, 4, 1),
        lambda: sch.set_scope(block, 0, "local"),
        lambda: sch.add_unit_loop(block),
        lambda: sch.annotate(block, "note", ["text", sch.sample_categorical([1, 2], [0.5, 0.5]) + 1]),
    ]
    for move, partners in (
        (sch.compute_at, sch.get_consumers(block)),
        (sch.reverse_compute_at, sch.get_producers(block)),
    ):
        if partners and (theirs := sch.get_loops(rng.choice(partners))):
            steps += [functools.partial(move, block, rng.choice(theirs), rng.random() < 0.3)] * 4
    if loops:
        at = rng.randrange(len(loops))
        is_short = isinstance(extent := sch.get(loops[at]).extent, tir.IntImm) and extent.value < 20
        steps += [lambda: sch.split(pick(), rng.sample([None, rng.choice([2, 3, 4, 8])], 2))] * 3
        steps += [lambda: sch.reorder(*rng.sample(loops, rng.randint(1, len(loops))))] * 3
        steps += [lambda: sch.fuse(*loops[at : at + 2]), lambda: sch.parallel(pick())] * 2
        steps += [lambda: sch.decompose_reduction(block, pick()), lambda: sch.rfactor(pick(), rng.choice([0, -1]))] * 2
        steps += [lambda: sch.split(loops[at], sch.sample_perfect_tile(loops[at], 3))]
        steps += [
            lambda: sch.vectorize(loops[at]),
            lambda: sch.vectorize(loops[at]),
            lambda: sch.unroll(loops[at]),
        ] * is_short
    rng.choice(steps)()
