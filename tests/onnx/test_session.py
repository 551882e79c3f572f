"""Client code that was written for ONNX Runtime."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from support.models import no_compiling, parsed

import treadle
import treadle.onnx as ort
from treadle.errors import ArgumentTypeError

TEXT = "(float[batch, 2] x, int64[?] i) => (float[count, 2] y, int64[2] s) { y = Gather(x, i) s = Shape(x) }"


@pytest.fixture
def path(tmp_path):
    proto = parsed(TEXT)
    proto.producer_name, proto.model_version, proto.doc_string = "tests", 3, "picks rows"
    onnx.helper.set_model_props(proto, {"rate": "22050"})
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def observed(module, source):
    options = module.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, module.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = module.InferenceSession(source, sess_options=options, providers=["CPUExecutionProvider"])
    feeds, meta = {"x": [[1, 2], [3.5, 4]], "i": [1, 1, 0]}, session.get_modelmeta()
    return (
        [(port.name, port.type, port.shape) for port in (*session.get_inputs(), *session.get_outputs())],
        [[x.tolist() for x in session.run(names, feeds, module.RunOptions())] for names in (None, [], ["s"])],
        (meta.producer_name, meta.version, meta.description, meta.graph_name, meta.custom_metadata_map),
        session.get_providers(),
    )


def test_the_same_code_sees_the_same(path):
    expected = observed(onnxruntime, path)
    assert observed(ort, str(path)) == expected
    with no_compiling():
        assert observed(ort, path) == observed(ort, path.read_bytes()) == expected


def test_what_is_lacking_says_so(path):
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not available"):
        session = ort.InferenceSession(path, None, [("CUDAExecutionProvider", {}), *ort.get_available_providers()])
    with pytest.raises(NotImplementedError, match="no io_binding"):
        session.io_binding()
    with pytest.raises(ArgumentTypeError, match="'i' must be int64, which cannot hold"):
        session.run(None, {"x": [[1, 2]], "i": [0.5]})


def test_a_session_has_its_own_thread_count():
    options, x = ort.SessionOptions(), np.ones((3000, 3000), "float32")
    options.intra_op_num_threads = count = treadle.get_num_threads() + 5
    session = ort.InferenceSession(parsed("(float[3000, 3000] x) => (y) { y = Exp(x) }").SerializeToString(), options)
    before = len(os.listdir("/proc/self/task"))
    np.testing.assert_allclose(session.run(None, {"x": x})[0][::99], np.e, rtol=1e-6)
    assert len(os.listdir("/proc/self/task")) == before + count - 1


def test_a_package_that_imports_onnx_runtime_catches_its_errors(path):
    client = f"""
import sys, pytest, treadle.onnx
sys.modules["onnxruntime"] = treadle.onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
pytest.raises(NoSuchFile, onnxruntime.InferenceSession, "absent.onnx")
pytest.raises(InvalidArgument, onnxruntime.InferenceSession({str(path)!r}).run, None, dict(x=[[1, 2, 3]], i=[0]))
"""
    subprocess.run([sys.executable, "-c", client], check=True)
