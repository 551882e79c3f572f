"""An auto-scheduler run that writes a log, then a second that resumes from it with a sketch rule of its own."""

import numpy as np
import tvm
import tvm.testing
from tvm import auto_scheduler, te
from tvm.contrib import utils

SIZE, TRIALS = 64, 3


@auto_scheduler.register_workload
def dense_relu(size):
    X, W = te.placeholder((size, size), name="X"), te.placeholder((size, size), name="W")
    k = te.reduce_axis((0, size), name="k")
    product = te.compute((size, size), lambda i, j: te.sum(X[i, k] * W[k, j], axis=k), name="product")
    return [X, W, te.compute((size, size), lambda i, j: te.max(product[i, j], 0.0), name="relu")]


def is_the_product(policy, state, stage_id):
    rule = auto_scheduler.PreloadCustomSketchRule
    return rule.APPLY_AND_SKIP_REST if state.stages[stage_id].op.name == "product" else rule.PASS


def columns_innermost(policy, state, stage_id):
    state = auto_scheduler.loop_state.State(state, policy.search_task.compute_dag)
    i, j, k = state.stages[stage_id].iters
    io, ii = state.split(stage_id, i, [None])
    jo, ji = state.split(stage_id, j, [None])
    state.reorder(stage_id, [io, jo, k, ii, ji])
    return [[state.state_object, stage_id - 1]]


folder = utils.tempdir()
log = folder.relpath("dense_relu.json")
task = auto_scheduler.SearchTask(func=dense_relu, args=(SIZE,), target=tvm.target.Target("llvm"))
options = auto_scheduler.TuningOptions(
    num_measure_trials=TRIALS,
    runner=auto_scheduler.LocalRunner(min_repeat_ms=5),
    measure_callbacks=[auto_scheduler.RecordToFile(log)],
    verbose=0,
)
task.tune(options)

model = auto_scheduler.XGBModel()
model.update_from_file(log)
callbacks = [
    auto_scheduler.PreloadMeasuredStates(log),
    auto_scheduler.PreloadCustomSketchRule(is_the_product, columns_innermost, "ColumnsInnermost"),
]
task.tune(options, search_policy=auto_scheduler.SketchPolicy(task, model, init_search_callbacks=callbacks, verbose=0))
assert [result.error_no for _, result in auto_scheduler.load_records(log)] == [0] * 2 * TRIALS

schedule, tensors = task.apply_best(log)
x, w = np.random.uniform(-1, 1, (2, SIZE, SIZE)).astype("float32")
result = tvm.nd.empty((SIZE, SIZE))
tvm.build(schedule, tensors, task.target)(tvm.nd.array(x), tvm.nd.array(w), result)
tvm.testing.assert_allclose(result.numpy(), np.maximum(x @ w, 0), atol=1e-4)
print(task.print_best(log))
