"""Sampled schedules of every classic CUDA sketch compile, and give what their definitions say."""

import random

import pytest

import treadle
from fuzz.cuda import check_cuda
from treadle import auto_scheduler, te, tir
from treadle.auto_scheduler.sketches import filling
from treadle.reference.check import Checker, random_inputs
from treadle.testing import auto_scheduler as workloads

#: A workload, its sizes, and how many sketches it has.
CASES = [
    ("matmul", (32, 48, 16), 1),
    ("matmul", (35, 22, 13), 1),
    ("matmul", (4, 6, 70), 2),
    ("double_matmul", (18,), 1),
    ("conv2d_nchw_bn_relu", (1, 7, 9, 3, 10, 3, 1, 1), 1),
    ("max_pool2d", (1, 7, 9, 5, 0), 1),
    ("max_pool2d", (2, 5, 6, 3, 1), 1),
    ("min_nm", (10, 100), 2),
    ("softmax_nm", (2, 64), 4),
    ("softmax_nm", (3, 45), 4),
    ("softmax_abcd", (1, 3, 5, 50), 4),
    ("conv2d_winograd_nhwc", (1, 4, 12, 3, 5, 3, 1, 1), 1),
    ("zero_rank_reduce", (77,), 2),
    ("zero_rank_compute", (5,), 1),
]


def policy_for(name, sizes, target="cuda -arch=sm_80"):
    task = auto_scheduler.SearchTask(getattr(workloads, f"{name}_auto_scheduler_test"), sizes, target=target)
    return auto_scheduler.SketchPolicy(task, seed=0, params={"sample_init_min_population": 6})


def first(draw):
    return next(state for state in (draw() for _ in range(50)) if state is not None)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sizes", "count"), CASES, ids=str)
def test_every_sketch_can_be_filled_in(name, sizes, count):
    policy, generator = policy_for(name, sizes), random.Random(0)
    task, sketches = policy.search_task, policy.generate_sketches()
    assert len(sketches) == count
    tensors = task.compute_dag.tensors
    checker = Checker(tensors, random_inputs(tensors), samples=1 << 12)
    for at, sketch in enumerate(sketches):
        state = first(lambda: filling.sample(task, sketch, generator, policy.params))
        if at % 2:
            state = first(lambda: filling.mutate(task, state, generator))
        module = treadle.build(*task.compute_dag.apply_steps_from_state(state), task.target)
        checker.check(lambda *args: check_cuda(module, *args))


def test_samples_and_their_descendants_keep_to_the_limits():
    policy = policy_for("matmul", (512, 512, 512), "cuda -max_num_threads=128 -max_shared_memory_per_block=8192")
    states = policy.evolutionary_search(policy.sample_initial_population(), 4)
    assert len(states) == 4
    for state in states:
        bounded = policy.search_task.compute_dag.infer_bound_from_state(state)
        extents = {it.annotation: it.extent for it in bounded.stages[-1].iters}
        table = bounded.ANNOTATION_TRANS_TABLE
        assert extents[table["threadIdx.x"]] <= 128
        assert extents[table["vthread"]] <= 8


def test_a_write_cache_of_a_computed_size_is_made_once():
    n = te.var("n")
    a, b, k = te.placeholder((n + 2, 5), name="a"), te.placeholder((5, 7), name="b"), te.reduce_axis((0, 5), "k")
    both = te.comm_reducer(lambda x, y: (x[0] + y[0], x[1] + y[1]), lambda *types: [tir.const(0, t) for t in types])
    outputs = te.compute((n + 2, 7), lambda i, j: both((a[i, k] * b[k, j], a[i, k]), axis=k))
    dag = auto_scheduler.ComputeDAG([a, b, *outputs])
    task = auto_scheduler.SearchTask(compute_dag=dag, workload_key="pair", target="cuda -arch=sm_80")
    (sketch,) = auto_scheduler.SketchPolicy(task).generate_sketches()
    assert [step.kind for step in sketch.transform_steps].count("CHW") == 1
