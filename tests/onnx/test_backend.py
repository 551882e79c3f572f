"""The onnx package's own node tests, for every supported operator."""

import collections
import copy
import functools
import unittest
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test import BackendTest
from onnx.backend.test.case.node import collect_testcases

import treadle
from treadle.onnx import backend

SUPPORTED = treadle.onnx.supported_operators()
#: This one counts what a window reaches past the padding. ONNX Runtime and PyTorch do not, and nor does Treadle.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
#: Their expected values are those of NumPy's generator, which the standard does not ask for.
RANDOM = ("test_bernoulli", "test_training_dropout")
#: These expect the rounding errors of NumPy's float32 transform where the answer is 0. The exact one stands in.
NOISY = ("test_dft_inverse",)
#: What must be refused: a window of four dimensions, and branches of different ranks that data chooses between.
REFUSED = ("test_maxunpool_export_4d", "test_affine_grid_3d_align_corners")


def is_numeric(case):
    types = (value.type for value in (*case.model.graph.input, *case.model.graph.output))
    return all(own.HasField("tensor_type") and own.tensor_type.elem_type != onnx.TensorProto.STRING for own in types)


@functools.cache
def cases():
    """Those of one node, by operator. The others write the same operators out as functions."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        everything = collect_testcases()
    found = collections.defaultdict(list)
    for case in everything:
        if len(nodes := case.model.graph.node) == 1 and not nodes[0].domain:
            found[nodes[0].op_type].append(case)
    return found


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def check(case, proto):
    prepared = backend.prepare(proto)
    for inputs, outputs in case.data_sets:
        results = prepared.run(arrays(inputs))
        if case.name == DISPUTED:
            outputs = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": inputs[0]})
        if case.name.startswith(NOISY):
            spectrum = np.fft.ifft(inputs[0].astype("float64").view("complex128"), axis=1)
            outputs = [spectrum.view("float64").astype("float32")]
        for result, expected in zip(results, arrays(outputs), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case.name
            if case.name.startswith(RANDOM) and "zero_ratio" not in case.name:
                continue
            rtol = (
                max(case.rtol, 2**-6) if result.dtype.name == "bfloat16" else case.rtol
            )  # as the package's runner does
            if result.dtype.kind not in "iub":
                result, expected = result.astype("float64"), expected.astype("float64")
            np.testing.assert_allclose(result, expected, rtol, case.atol, err_msg=case.name)


def opened(proto):
    """With the extents of its float inputs left open."""
    own = copy.deepcopy(proto)
    for tensor in (value.type.tensor_type for value in own.graph.input):
        for dim in tensor.shape.dim:
            if tensor.elem_type == onnx.TensorProto.FLOAT and dim.dim_value > 1:
                dim.dim_param = f"n{dim.dim_value}"
    return own


@pytest.mark.slow
@pytest.mark.parametrize("operator", SUPPORTED)
def test_an_operator_passes_its_node_tests(operator):
    for at, case in enumerate(cases()[operator]):
        if not is_numeric(case):
            with pytest.raises(treadle.TreadleError, match=r"element type|only tensors"):
                treadle.onnx.load(case.model)
        elif case.name in REFUSED:
            with pytest.raises(treadle.TreadleError, match=r"one to three dimensions|the same types and ranks"):
                treadle.onnx.load(case.model)
        else:
            check(case, opened(case.model) if at % 5 == 1 else case.model)


@pytest.mark.slow
def test_the_packages_own_runner_takes_the_backend():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        suite = (
            BackendTest(backend, __name__).include(r"^test_(relu|loop11|split_equal_parts_2d_opset13)_cpu$").test_suite
        )
    result = unittest.TestResult()
    suite.run(result)
    assert (result.errors, result.failures, result.testsRun - len(result.skipped)) == ([], [], 3)


def test_one_node():
    (y,) = backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.float32([1, -2])])
    assert y.tolist() == [-1, 2]
