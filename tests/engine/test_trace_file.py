import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._ui.cli import main
from tests.runtimes.test_reference import CUSTOM
from tests.support import case, floats, normal, parse

FORMAT_1 = Path(__file__).with_name("format-1.trace")


def saved(trace, folder):
    trace.save(folder / "run.trace")
    return onnxdbg.load_trace(folder / "run.trace")


def assert_same(a, b):
    assert [(s.node.address, s.runtime, s.log) for s in a] == [
        (s.node.address, s.runtime, s.log) for s in b
    ]
    for first, second in zip(a, b, strict=True):
        assert repr(dict(first.inputs)) == repr(dict(second.inputs))
        assert repr(dict(first.outputs)) == repr(dict(second.outputs))
    assert (str(a.error), a.notes, list(a.outputs)) == (str(b.error), b.notes, list(b.outputs))


def test_a_file_of_format_1_opens_whole():
    trace = onnxdbg.load_trace(FORMAT_1)

    assert len(trace) == 39
    assert_same(trace, onnxdbg.record(*case("nan_in_loop_branch_function")))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(sorted(onnx.helper.get_all_tensor_dtypes())),
    st.lists(st.integers(0, 3), max_size=3),
)
def test_every_tensor_survives(tmp_path_factory, elem_type, shape):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(elem_type)
    x = np.full(shape, "é\0\n" if dtype.kind == "O" else 1, dtype)
    model = parse("m (x) => (y) { s = SequenceConstruct(x, x)  y = Identity(x) }")
    trace = onnxdbg.record(model, {"x": x})
    assert_same(saved(trace, tmp_path_factory.mktemp("trace")), trace)


def test_maps_optionals_empty_sequences_and_logs_survive(tmp_path):
    model = parse(
        """m (float[1,2] x) => (z, o, e, t) {
          z = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(x)  o = Optional<type = float[1]>()
          e = SequenceEmpty<dtype = 7>()  t = custom.Triple(x) }""",
        ai_onnx_ml=3,
        custom=1,
    )
    loaded = saved(onnxdbg.record(model, [floats(1, 2)[None]], runtime=CUSTOM), tmp_path)

    assert (loaded.outputs["z"], loaded.outputs["o"]) == ([{3: 1, 4: 2}], None)
    assert loaded.outputs["e"].dtype == np.int64
    assert loaded[3].log[0].tensors[0].tolist() == [[2, 4]]


def test_an_error_a_fork_an_expansion_and_an_unfinished_run_survive(tmp_path):
    session = onnxdbg.debug(*case("reshape_baked_length"))
    session.resume()
    fork = session.fork({"c1": [5, 2, 2]})
    fork.goto("n10")
    for trace in (session.trace, fork.trace):
        assert_same(saved(trace, tmp_path), trace)

    expanded = onnxdbg.debug(parse("m (float[4] x) => (float[4] y) { y = Gelu(x) }"))
    expanded.step(expand=True)
    expanded.resume()
    np.testing.assert_array_equal(saved(expanded.trace, tmp_path).outputs["y"], expanded["y"])


def test_a_loaded_trace_is_stepped_without_running_anything(tmp_path):
    model = parse("m () => (float[4] y) { r = RandomNormal<shape = [4]>()  [last] y = Neg(r) }")
    trace = onnxdbg.record(model, runtime="onnxruntime")
    session = onnxdbg.debug(saved(trace, tmp_path))

    assert session.step().node.name == "last"
    np.testing.assert_array_equal(session["r"], trace.value("r"))


def test_it_needs_nothing_beside_it(tmp_path):
    model = parse("m (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 64), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    assert main(["record", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "run.trace")]) == 0
    (tmp_path / "weights").unlink()
    trace = onnxdbg.load_trace(tmp_path / "run.trace")

    np.testing.assert_array_equal(trace.value("w"), normal(64, 64))
    assert onnxdbg.compare(trace).ok


def test_values_are_read_only_when_looked_at(tmp_path, monkeypatch):
    onnxdbg.record(*case("softmax_opset11")).save(tmp_path / "run.trace")
    entries, read = [], zipfile.ZipFile.read
    monkeypatch.setattr(zipfile.ZipFile, "read", lambda *a: entries.append(a[1]) or read(*a))
    onnxdbg.load_trace(tmp_path / "run.trace").value("t3")
    assert sum(entry.startswith("values/") for entry in entries) == 1


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "run.trace").write_text("old")

    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full)
    with pytest.raises(OnnxDbgError, match="No space left"):
        onnxdbg.record(*case("softmax_opset11")).save(tmp_path / "run.trace")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("run.trace", "old")]


def test_a_truncated_file_and_a_newer_format_are_refused(tmp_path):
    (tmp_path / "cut").write_bytes(FORMAT_1.read_bytes()[:-40])
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("trace.json", json.dumps({"format": 2}))

    with pytest.raises(OnnxDbgError, match="truncated"):
        onnxdbg.load_trace(tmp_path / "cut")
    with pytest.raises(OnnxDbgError, match=r"format 2.*Upgrade"):
        onnxdbg.load_trace(tmp_path / "newer")


def test_a_file_that_windows_holds_open_is_left_whole_and_the_mend_is_named(tmp_path, monkeypatch):
    def denied(*arguments):
        raise PermissionError(13, "Access is denied")

    trace = saved(onnxdbg.record(*case("softmax_opset11")), tmp_path)
    monkeypatch.setattr(Path, "replace", denied)
    with pytest.raises(OnnxDbgError, match="another name"):
        trace.save(tmp_path / "run.trace")
    assert_same(trace, onnxdbg.load_trace(tmp_path / "run.trace"))
