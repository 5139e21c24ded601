"""onnx's own node tests, through `record`."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import onnxdbg
from tests.support import needs_newer


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_close(actual, expected, test):
    expected = plain(expected)
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, test)
    else:
        expected = np.asarray(expected)
        assert actual.shape == expected.shape
        if expected.dtype.kind in "OU":
            assert actual.tolist() == expected.tolist()
            return
        assert actual.dtype == expected.dtype
        # The tolerances of onnx's own runner.
        rtol = max(test.rtol, 2**-6) if expected.dtype.name == "bfloat16" else test.rtol
        if expected.dtype.isbuiltin == 2:
            actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=test.atol)


def failure_of(test):
    for inputs, expected in test.data_sets:
        names = [value.name for value in test.model.graph.input]
        trace = onnxdbg.record(test.model, dict(zip(names, map(plain, inputs), strict=False)))
        if trace.error:
            return str(trace.error)
        if any(step.runtime != "reference" for step in trace):
            return "it needed the fallback"
        try:
            for pair in zip(trace.outputs.values(), expected, strict=True):
                assert_close(*pair, test)
        except AssertionError as error:
            return repr(error)
    return None


@needs_newer("onnx", "1.19", "has fewer node tests, and some expect what faulty kernels give")
def test_the_node_suite_passes_but_for_the_cases_that_cannot():
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    failures = {test.name: failure for test in tests if (failure := failure_of(test))}

    print(f"{len(tests) - len(failures)} of {len(tests)} pass")
    assert len(tests) >= 2228
    assert {name: why for name, why in failures.items() if not is_explained(name)} == {}


def is_explained(name):
    # The expected output is one draw of a generator that the specification does not fix.
    is_random = "bernoulli" in name
    # The schema's own function takes log(softmax(x)), which underflows where the operator does not.
    underflows = "logsoftmax_small_log_probability" in name and "expanded" in name
    return is_random or underflows
