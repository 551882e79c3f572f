"""How PyTorch, ONNX Runtime and Halide compute a case. Each is left out unless it is installed.

A peer is a function from the case's arrays, the output last, to the call to time. The call may return the result
in place of writing it.
"""

import importlib.util
import os
from pathlib import Path

import treadle


def installed(**peers):
    needs = {"onnxruntime": ("onnxruntime", "onnx")}
    return {name: peer for name, peer in peers.items() if all(map(importlib.util.find_spec, needs.get(name, [name])))}


def in_torch(make_call):
    """`make_call` gets the module and the tensors."""

    def bind(*arrays):
        import torch

        torch.set_num_threads(treadle.get_num_threads())
        torch.set_grad_enabled(False)
        return make_call(torch, *map(torch.from_numpy, arrays))

    return bind


def in_onnxruntime(*nodes, constants="", **initializers):
    """Each node is (operator, inputs, attributes). Arrays are a, b, c, ..., and the last node's result is `_`."""

    def bind(*arrays):
        import numpy as np

        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from onnx import helper, numpy_helper

        def described(name, array):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

        named, results = dict(zip("abcdef", arrays[:-1])), [f"r{at}" for at in range(len(nodes))]
        fixed = {name: named.pop(name) for name in constants} | {k: np.asarray(v) for k, v in initializers.items()}
        made = [
            helper.make_node(operator, [results[at - 1] if x == "_" else x for x in inputs], [results[at]], **options)
            for at, (operator, inputs, options) in enumerate(nodes)
        ]
        graph = helper.make_graph(
            made,
            "case",
            [described(*entry) for entry in named.items()],
            [described(results[-1], arrays[-1])],
            [numpy_helper.from_array(array, name) for name, array in fixed.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = treadle.get_num_threads()
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        binding, out = session.io_binding(), arrays[-1]
        for name, array in named.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(results[-1], "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        return lambda keep=arrays: session.run_with_iobinding(binding)

    return bind


def in_halide(define):
    """`define` gets the module and the input, and gives the function for the Adams 2019 auto-scheduler."""

    def bind(data, out):
        import halide as hl

        hl.load_plugin(str(next(Path(hl.__file__).parent.rglob("libautoschedule_adams2019.*"))))
        source = hl.ImageParam(hl.Float(32), data.ndim)
        result, target = define(hl, source), hl.get_host_target()
        source.set_estimates([hl.Range(0, n) for n in reversed(data.shape)])
        result.set_estimates([hl.Range(0, n) for n in reversed(out.shape)])
        pipeline, options = hl.Pipeline(result), {"parallelism": str(treadle.get_num_threads())}
        pipeline.apply_autoscheduler(target, hl.AutoschedulerParams("Adams2019", options))
        function, buffers = pipeline.compile_to_callable([source], target), (hl.Buffer(data), hl.Buffer(out))
        return lambda: function(*buffers)

    return bind
