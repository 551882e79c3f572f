"""What the files in `released` were made from. Run as a script under a release, it writes them."""

import json
import os
from pathlib import Path

import numpy as np
import onnx

import treadle
from treadle import auto_scheduler, ir, te, tir

FOLDER, TARGET = Path(__file__).with_name("released"), "llvm -mcpu=haswell -num-cores=2"
WEIGHTS = np.arange(24 * 32, dtype="float32").reshape(24, 32) % 7 - 3
DATA = np.arange(16 * 24, dtype="float32").reshape(16, 24) % 5


@auto_scheduler.register_workload("released_product")
def product(names="ABC", rows=16):
    a, b, k = (
        te.placeholder((rows, 24), name=names[0]),
        te.placeholder((24, 32), name=names[1]),
        te.reduce_axis((0, 24), "k"),
    )
    return [a, b, te.compute((rows, 32), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), names[2])]


def dense_model():
    text = """<ir_version: 8, opset_import: ["" : 17]>
    dense (float[16, 24] x) => (float[16, 32] y) { product = MatMul(x, w)
    y = Relu(product) }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


def task():
    return auto_scheduler.SearchTask(func=product, args=(), target=TARGET)


def write():
    _, b, c = tensors = product()
    schedule = te.create_schedule(c.op)
    schedule[c].accumulate(c.op.reduce_axis[0])
    schedule[c].parallel(schedule[c].split(c.op.axis[0], 4)[0])
    (FOLDER / "schedule.json").write_text(ir.save_json([schedule, tensors]))
    sch = tir.Schedule(func := te.create_prim_func(tensors))
    sch.vectorize(sch.split(sch.get_loops(sch.get_block("C"))[1], [None, 8])[1])
    (FOLDER / "function.json").write_text(ir.save_json(func))
    (FOLDER / "trace.json").write_text(json.dumps(sch.trace.as_json()))
    module = treadle.build(schedule, tensors, TARGET)
    module.save(FOLDER / "module.o")
    module.export_library(FOLDER / "module.tar")
    on_gpu = treadle.compile(tensors, "cuda -arch=sm_80")
    on_gpu.save(FOLDER / "cuda_kernel.treadle")
    on_gpu.module.save(FOLDER / "cuda_module.o")

    log, costs = auto_scheduler.RecordToFile(FOLDER / "classic.jsonl"), auto_scheduler.LearnedModel()
    options = auto_scheduler.TuningOptions(4, measure_callbacks=[log])
    task().tune(options, auto_scheduler.SketchPolicy(task(), costs))
    costs.save(FOLDER / "cost_model.json")

    treadle.tune(tensors, TARGET, constants={b: WEIGHTS}, trials=4).save(FOLDER / "kernel.treadle")
    model = treadle.onnx.load(dense_model(), target=TARGET)
    model.save(FOLDER / "model.treadle")
    model.export_c(exported := Path(os.environ["TREADLE_CACHE_DIR"], "exported"))
    (exported / "model.weights").rename(FOLDER / "model.weights")


if __name__ == "__main__":
    write()
