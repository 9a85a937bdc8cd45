"""Every one of ONNX's own node tests passes, or is refused for an operator, a format or an opset."""

import re

import numpy as np
import pytest
import tilewright as tw
from onnx_support import onnx, save

REFUSALS = "unsupported operators|not supported|not a tensor|its opset is|not float64|cannot order uint64"


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.mark.filterwarnings("ignore")
def test_node_tests(tmp_path):
    from onnx.backend.test.case import node

    passed = 0
    for case in node.collect_testcases(None):
        inputs, outputs = case.data_sets[0]
        try:
            results = tw.load_onnx(save(case.model, tmp_path))(*map(array, inputs))
        except (TypeError, ValueError) as error:
            assert re.search(REFUSALS, str(error)), f"{case.name}: {error}"
            continue
        for got, expected in zip(results, map(array, outputs), strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), case.name
            tolerance = 1e-3 if got.itemsize > 2 else 2e-2
            np.testing.assert_allclose(got.astype(float), expected.astype(float), tolerance, 1e-5, err_msg=case.name)
        passed += 1
    assert passed > 1200
