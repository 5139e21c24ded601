import os
import platform
import subprocess
import sys
import threading

import numpy as np
import onnx
import psutil
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._api.view import unwrap
from onnxdbg._runtimes.worker.pool import SHARED_WORKERS
from tests.support import case, floats, needs_newer, normal, parse

# Over a hundred seconds of work in one node, which nothing but the end of its process can stop.
SLOW = """m (float[1,1,3000,3000] x) => (float[?,?,?,?] y) {
    [first] a = Neg(x)
    [slow] y = MaxPool<kernel_shape = [1000, 1000]>(a) }"""


def workers():
    return [p for p in psutil.Process().children() if "serve.py" in " ".join(p.cmdline())]


def test_onnxruntime_can_be_the_runtime_that_is_stepped():
    model, inputs = case("loop_scan_rank")
    trace = onnxdbg.record(model, inputs, runtime="onnxruntime")

    assert {step.runtime for step in trace} == {"onnxruntime"}
    expected = onnxdbg.record(model, inputs).outputs["y"]
    np.testing.assert_allclose(trace.outputs["y"], expected, rtol=1e-5)
    assert onnxdbg.compare(model, inputs, runtime="onnxruntime", against="reference").ok


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 traps")
def test_a_crash_is_a_stop_and_the_next_call_gets_a_new_worker():
    with onnxdbg.debug(*case("division_kills_runtime"), runtime="onnxruntime") as session:
        stop = session.resume()
        assert (stop.reason, stop.node.name) == ("error", "n1")
        assert "its process" in str(stop.error)
        with session.fork({"t0": 2}) as fork:
            assert fork.resume().reason == "end"


def test_a_hang_ends_at_the_timeout():
    runtime = onnxdbg.runtime("onnxruntime", timeout=3)
    error = onnxdbg.record(parse(SLOW), runtime=runtime).error
    assert error.node.name == "slow"
    assert "no answer in 3 s" in str(error)


def test_pause_ends_a_hung_kernel_and_the_session_goes_on():
    with onnxdbg.debug(parse(SLOW), runtime="onnxruntime") as session:
        session.step()
        thread = threading.Thread(target=session.resume)
        thread.start()
        while thread.is_alive():
            unwrap(session).debugger.pause()
            thread.join(0.05)

        assert (session.stop.reason, session.stop.node.name) == ("paused", "slow")
        with session.fork({"a": np.ones((1, 1, 1000, 1000))}) as fork:
            assert fork.resume().reason == "end"


def test_a_worker_that_is_killed_while_idle_is_replaced_and_none_outlives_close():
    SHARED_WORKERS.end_idle()  # or one might end while they are listed
    before = workers()
    with onnxdbg.debug(*case("softmax_opset11"), runtime="onnxruntime") as session:
        session.step()
        (worker,) = set(workers()) - set(before)
        worker.kill()
        worker.wait()
        assert session.resume().reason == "end"
    assert set(workers()) <= set(before)


def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path):
    onnx.save(parse(SLOW), tmp_path / "slow.onnx")
    script = (
        "import onnxdbg, sys; s = onnxdbg.debug(sys.argv[1], runtime='onnxruntime'); s.step();"
        "print(flush=True); s.step()"
    )
    command = [sys.executable, "-c", script, tmp_path / "slow.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    _, alive = psutil.wait_procs([worker], timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_worker_needs_no_memfd_in_python_and_no_larger_pipe():
    script = """if True:
        import os, subprocess, sys, types
        vars(os).pop("memfd_create", None)  # as in conda-forge's Python
        subprocess.fcntl = types.SimpleNamespace(F_SETPIPE_SZ=0)  # enlarging a pipe raises
        import onnxdbg
        assert onnxdbg.compare(*sys.argv[1:]).ok"""
    subprocess.run([sys.executable, "-c", script, *case("softmax_opset11")], check=True)


def test_the_users_process_never_loads_onnxruntime():
    script = (
        "import onnxdbg, sys; onnxdbg.compare(*sys.argv[1:]); print('onnxruntime' in sys.modules)"
    )
    command = [sys.executable, "-c", script, *map(os.fspath, case("softmax_opset11"))]
    assert subprocess.check_output(command, text=True).strip() == "False"


def test_a_missing_provider_or_python_is_an_error_and_no_fallback():
    model = parse("m (float x) => (float y) { y = Neg(x) }")
    with pytest.raises(OnnxDbgError, match=r"NoSuchExecutionProvider.*CPUExecutionProvider"):
        onnxdbg.compare(
            model, against=onnxdbg.runtime("onnxruntime", providers=["NoSuchExecutionProvider"])
        )
    with pytest.raises(OnnxDbgError, match="Cannot start"):
        onnxdbg.compare(model, against=onnxdbg.runtime("onnxruntime", python="no-such-python"))


@pytest.mark.parametrize(
    "type_name",
    [
        *("FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"),
        *("BOOL", "UINT64", "DOUBLE"),
        *(
            pytest.param(name, marks=needs_newer("onnxruntime", "1.22", "casts no 4 or 2 bits"))
            for name in ("INT4", "UINT4", "INT2", "UINT2")
        ),
    ],
)
@pytest.mark.parametrize("size", [5, 9001])
def test_every_element_type_crosses_to_onnxruntime_and_back(type_name, size):
    code = getattr(onnx.TensorProto, type_name)
    model = parse(
        f"""m (float[?] x) => (float[?] y, float[?] z) {{
          small = Cast<to = {code}>(x)  y = Cast<to = 1>(small)  z = Cast<to = 1>(weight) }}""",
        opset=25 if onnx.defs.onnx_opset_version() >= 25 else 21,
    )
    x = np.resize(floats(1, 0, 0, 1, 1), size)
    typed = x.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    model.graph.initializer.append(onnx.numpy_helper.from_array(typed, "weight"))
    trace = onnxdbg.record(model, [x], runtime="onnxruntime")

    assert trace.error is None
    assert trace.value("small").dtype == typed.dtype
    assert trace.value("small").tolist() == typed.tolist()
    assert trace.outputs["y"].tolist() == trace.outputs["z"].tolist() == x.tolist()


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("(string[2] x) => (string[2] y) { y = StringConcat(x, x) }", [["é", ""]], ["éé", ""]),
        ("(float[0,3] x) => (float[3,0] y) { y = Transpose(x) }", [np.ones((0, 3))], [[], [], []]),
        ("(int8 x) => (int8 y) { y = Abs(x) }", [-3], 3),
        ("(optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }", {}, False),
        ("(optional(int64[1]) x) => (int64[1] y) { y = OptionalGetElement(x) }", {"x": [4]}, [4]),
        ("(int64 x) => (int64 y) { o = Optional(x)  y = OptionalGetElement(o) }", [7], 7),
        (
            "() => (bool y) { o = Optional<type = float[1]>()  y = OptionalHasElement(o) }",
            {},
            False,
        ),
        ("(seq(int32[?]) x) => (int64 y) { y = SequenceLength(x) }", {"x": []}, 0),
        (
            "(seq(int32[?]) x) => (int32[?] y) { y = ConcatFromSequence<axis = 0>(x) }",
            {"x": [[1], [2, 3]]},
            [1, 2, 3],
        ),
        (
            """(map(string, float) x) => (float[1,2] y) {
              y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x) }""",
            {"x": {"b": 0.5}},
            [[0, 0.5]],
        ),
    ],
)
def test_every_kind_of_value_runs_and_compares(text, inputs, expected):
    model = parse(f"m {text}", ai_onnx_ml=3)
    report = onnxdbg.compare(model, inputs)

    assert onnxdbg.record(model, inputs).outputs["y"].tolist() == expected
    assert report.ok, report
    assert set(report.to_pandas()["verdict"]) == {"agree"}, report


def test_sparse_initializers_and_constants_are_dense_values():
    def sparse(name):
        values = onnx.numpy_helper.from_array(floats(5, 7), name)
        return onnx.helper.make_sparse_tensor(
            values, onnx.numpy_helper.from_array(np.array([0, 3])), [2, 2]
        )

    model = parse("m () => (float[2,2] y) { y = Add(weight, constant) }")
    model.graph.sparse_initializer.append(sparse("weight"))
    model.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["constant"], sparse_value=sparse("c"))
    )

    assert onnxdbg.record(model).outputs["y"].tolist() == [[10, 0], [0, 14]]
    assert onnxdbg.compare(model).to_dict()["counts"] == {"agree": 2, "differ": 0, "unchecked": 0}


@pytest.mark.parametrize("opset", [7, 11, 13, 18, onnx.defs.onnx_opset_version()])
def test_nodes_are_compared_at_every_opset(opset):
    model = parse("m (float[2,3,4] x) => (float[?,?,?] y) { a = Softmax(x)  y = Tanh(a) }", opset)
    report = onnxdbg.compare(model, [normal(2, 3, 4)])
    assert (report.ok, report.to_dict()["counts"]["agree"]) == (True, 2)
