"""Exported CUDA, built by nvcc and run by a program of its own."""

import shutil
import subprocess

import numpy as np
import pytest
from support.cuda_exports import WIDTH, gathered_rows, gathered_rows_case

import treadle

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvcc") or not treadle.cuda().exist, reason="needs nvcc and an NVIDIA GPU"),
]

MAIN = """
#include <cuda_runtime.h>
#include <stdio.h>
#include "gather.h"

int main() {
  float *a, *b;
  int32_t *rows;
  cudaStream_t stream;
  if (cudaMallocManaged(&a, 12 * WIDTH) || cudaMallocManaged(&b, 12 * WIDTH) || cudaMallocManaged(&rows, 12)) return 1;
  if (fread(a, 12, WIDTH, stdin) != WIDTH || fread(rows, 4, 3, stdin) != 3 || cudaStreamCreate(&stream)) return 2;
  if (gather(a, rows, 2, b, 3, stream) || cudaStreamSynchronize(stream)) return 3;
  fwrite(b, 12, WIDTH, stdout);
  rows[1] = 3;
  return gather(a, rows, 2, b, 3, stream) == GATHER_OUT_OF_RANGE ? 0 : 4;
}
"""


def test_nvcc_builds_an_export_that_runs(tmp_path):
    gathered_rows("cuda", folder=tmp_path)
    (tmp_path / "main.cu").write_text(MAIN)
    command = ["nvcc", "-arch=native", f"-DWIDTH={WIDTH}", "main.cu", "gather.cu", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    a, rows, expected = gathered_rows_case()
    done = subprocess.run([tmp_path / "main"], input=a.tobytes() + rows.tobytes(), stdout=subprocess.PIPE, check=True)
    np.testing.assert_array_equal(np.frombuffer(done.stdout, "float32"), expected.ravel())
