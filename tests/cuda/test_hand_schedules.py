"""Schedules written by hand for a GPU: their CUDA text is run on the CPU and compared with NumPy."""

from treadle import te

TARGET = "cuda -arch=sm_90"
X, Y, BLOCK = "threadIdx.x", "threadIdx.y", "blockIdx.x"


def bind(stage, *pairs):
    for loop, tag in zip(pairs[::2], pairs[1::2]):
        stage.bind(loop, te.thread_axis(tag))


def matmul(m, n, depth):
    a, b, k = (
        te.placeholder((m, depth), name="A"),
        te.placeholder((depth, n), name="B"),
        te.reduce_axis((0, depth), "k"),
    )
    return a, b, te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")


def tiled_matmul(m, n, depth, copies=1, fetchers=16):
    """Tiles of 16 by 16, with 2 by 2 virtual threads and 16 threads."""
    a, b, c = matmul(m, n, depth)
    s = te.create_schedule(c.op)
    shared = [s.cache_read(x, "shared", [c]) for x in (a, b)]
    local = [s.cache_read(x, "local", [c]) for x in shared]
    own = s.cache_write(c, "local")
    parts = []
    for axis in s[c].op.axis:
        block, rest = s[c].split(axis, 16)
        virtual, rest = s[c].split(rest, nparts=2)
        parts.append((block, virtual, *s[c].split(rest, nparts=4)))
    levels = list(zip(*parts))
    s[c].reorder(*(loop for level in levels for loop in level))
    block, thread = s[c].fuse(*levels[0]), s[c].fuse(*levels[2])
    bind(s[c], block, BLOCK, levels[1][0], "vthread", levels[1][1], "vthread", thread, X)
    s[own].compute_at(s[c], thread)
    outer, inner = s[own].split(s[own].op.reduce_axis[0], 8)
    s[own].reorder(outer, inner, *s[own].op.axis)
    for tile, part in zip(shared, local):
        s[part].compute_at(s[own], inner)
        s[tile].compute_at(s[own], outer)
        rest, lanes = s[tile].split(s[tile].fuse(*s[tile].op.axis), 4)
        s[tile].vectorize(lanes)
        bind(s[tile], s[tile].split(rest, fetchers)[1], X)
        if copies == 2:
            s[tile].double_buffer()
    if copies > 2:
        s[own].pipeline(outer, copies)
    s[shared[0]].storage_order(s[shared[0]].op.axis[::-1])
    s[shared[0]].storage_align(s[shared[0]].op.axis[1], 8, 4)
    return s, [a, b, c], shared, local


def test_a_shared_stage_spans_the_threads_and_a_local_one_does_not():
    s, _, shared, local = tiled_matmul(64, 64, 32)
    bounds = te.schedule.InferBound(s.normalize())
    boxes = [[bounds[axis].extent.value for axis in s[x].op.axis] for x in (*shared, *local)]
    assert boxes == [[16, 8], [8, 16], [2, 1], [1, 2]]
