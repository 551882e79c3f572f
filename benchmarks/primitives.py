"""What one step of a block schedule costs, as the function grows."""

import time

from treadle import te, tir


def chain(count):
    """A function of `count` blocks: elementwise ones, and a reduction in the middle."""
    source = current = te.placeholder((64, 64), name="A")
    k = te.reduce_axis((0, 64), "k")
    for at in range(count):
        if at == count // 2:
            current = te.compute((64, 64), lambda i, j: te.sum(current[i, k] * source[k, j], axis=k), f"b{at}")
        else:
            current = te.compute((64, 64), lambda i, j: current[i, j] + 1.0, f"b{at}")
    return te.create_prim_func([source, current])


def steps(sch, count):
    """Steps in the order of a real session, each with its name."""
    before, middle, after = (sch.get_block(f"b{count // 2 + offset}") for offset in (-1, 0, 1))
    i, j, k = sch.get_loops(middle)
    outer, inner = yield "split", lambda: sch.split(j, [None, 8])
    yield "reorder", lambda: sch.reorder(k, inner)
    fused = yield "fuse", lambda: sch.fuse(*sch.get_loops(sch.get_block("b0")))
    yield "parallel", lambda: sch.parallel(fused)
    yield "compute_at", lambda: sch.compute_at(before, i)
    yield "reverse_compute_at", lambda: sch.reverse_compute_at(after, outer)
    yield "compute_inline", lambda: sch.compute_inline("b1")
    yield "reverse_compute_inline", lambda: sch.reverse_compute_inline(f"b{count - 1}")
    yield "cache_read", lambda: sch.cache_read(middle, 2, "local")
    yield "cache_write", lambda: sch.cache_write("b2", 0, "local")
    yield "storage_align", lambda: sch.storage_align(middle, 0, 0, 8, 1)
    yield "vectorize", lambda: sch.vectorize(sch.get_loops(middle)[-1])
    yield "decompose_reduction", lambda: sch.decompose_reduction(middle, outer)


def measure(count, repeats):
    best = {}
    for _ in range(repeats):
        session, result = steps(tir.Schedule(chain(count)), count), None
        while True:
            try:
                name, step = session.send(result)
            except StopIteration:
                break
            start = time.perf_counter()
            result = step()
            best[name] = min(best.get(name, 1e9), time.perf_counter() - start)
    return best


def report(rounds):
    counts = (10, 30, 100)
    found = [measure(count, 10 * rounds) for count in counts]
    print(f"  {'milliseconds, by blocks':24}" + "".join(f"{count:7}" for count in counts))
    for name in found[0]:
        print(f"  {name:24}" + "".join(f"{times[name] * 1e3:7.2f}" for times in found))
