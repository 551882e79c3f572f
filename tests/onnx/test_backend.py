"""The onnx package's own node tests, for every supported operator."""

import functools
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

import treadle
from treadle.onnx.files import dtype_of

SUPPORTED = treadle.onnx.supported_operators()
#: What is not supported of those operators, apart from element types: the name of a test, and its error.
EXCLUDED = {
    r"test_maxpool_with_argmax.*": "only its first 1 output",
    r"test_training_dropout(_default)?(_mask)?": "random dropout",
}
#: This one counts what a window reaches past the padding. ONNX Runtime and PyTorch do not, and nor does Treadle.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def has_supported_types(case):
    graph = case.model.graph
    try:
        for value in (*graph.input, *graph.output):
            dtype_of(value.type.tensor_type.elem_type)
    except treadle.TreadleError:
        return False
    return True


@functools.cache
def cases():
    """By operator."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        everything = collect_testcases()
    found = {name: [] for name in SUPPORTED}
    for case in everything:
        nodes = case.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type in found and not nodes[0].domain:
            found[nodes[0].op_type].append(case)
    return found


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def check(case):
    model = treadle.onnx.load(case.model)
    for inputs, outputs in case.data_sets:
        feeds = dict(zip((port.name for port in model.get_inputs()), arrays(inputs), strict=True))
        results = model.run(None, feeds)
        if case.name == DISPUTED:
            outputs = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, feeds)
        for result, expected in zip(results, arrays(outputs), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case.name
            rtol = case.rtol
            if result.dtype.name == "bfloat16":  # as the package's own runner compares them
                result, expected, rtol = result.astype("float32"), expected.astype("float32"), max(rtol, 2**-6)
            np.testing.assert_allclose(result, expected, rtol, case.atol, err_msg=case.name)


def refusal_of(case):
    if not has_supported_types(case):
        return "element type|only tensors"
    return next((error for name, error in EXCLUDED.items() if re.fullmatch(name, case.name)), None)


@pytest.mark.slow
@pytest.mark.parametrize("operator", SUPPORTED)
def test_an_operator_passes_its_node_tests(operator):
    assert any(refusal_of(case) is None for case in cases()[operator])
    for case in cases()[operator]:
        if (error := refusal_of(case)) is None:
            check(case)
        else:
            with pytest.raises(treadle.TreadleError, match=error):
                check(case)
