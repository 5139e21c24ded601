import ast
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from tests.support import case, parse


def test_it_holds_the_smallest_model_and_its_real_inputs(tmp_path):
    model, inputs = case("maxpool_valid_ceil")
    folder = onnxdbg.diagnose(model, inputs).findings[0].reproduce(tmp_path)
    small = onnx.load(folder / "model.onnx")
    fed = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0" / "input_0.pb"))

    onnx.checker.check_model(small)
    assert [node.name for node in small.graph.node] == ["n4"]
    np.testing.assert_array_equal(fed, onnxdbg.record(model, inputs).value("t3"))
    assert not onnxdbg.compare(folder / "model.onnx", folder / "test_data_set_0").ok


def test_its_script_needs_no_onnxdbg_and_passes_once_the_fault_is_gone(tmp_path):
    folder = onnxdbg.diagnose(*case("mod_zero")).findings[0].reproduce(tmp_path)
    tree = ast.parse((folder / "reproduce.py").read_text())
    assert "onnxdbg" not in ast.dump(tree)

    divisor = onnx.numpy_helper.from_array(np.ones(4, np.int64))
    onnx.save_tensor(divisor, folder / "test_data_set_0" / "input_1.pb")
    done = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "The fault is gone.")


def test_names_become_neither_paths_nor_code_nor_markdown(tmp_path):
    path, inputs = case("maxpool_valid_ceil")
    model = onnx.parser.parse_model(path.read_text())
    name = "../../escape'\"\n```\n# heading"
    model.graph.node[3].output[0] = model.graph.node[4].input[0] = model.graph.node[4].name = name
    folder = onnxdbg.diagnose(model, inputs).findings[0].reproduce(tmp_path / "a" / "b")

    files = sorted(file.name for file in tmp_path.rglob("*") if file.is_file())
    assert files == [
        "README.md",
        "input_0.pb",
        "model.onnx",
        "output_0.pb",
        "reproduce.py",
        "settings.json",
    ]
    assert "escape" not in (folder / "reproduce.py").read_text()
    assert "\n````\n" in (folder / "README.md").read_text()


def test_it_overwrites_nothing(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(OnnxDbgError, match="not an empty folder"):
        onnxdbg.diagnose(*case("mod_zero")).findings[0].reproduce(tmp_path)
    assert (tmp_path / "model.onnx").read_text() == "mine"


def test_one_that_does_not_fail_is_not_reported_as_a_success(tmp_path):
    class Sin(onnx.reference.op_run.OpRun):
        def _run(self, x):
            raise ValueError("only in this process")

    runtime = onnxdbg.runtime("reference", new_ops=[Sin])
    finding = onnxdbg.diagnose(*case("softmax_opset11"), runtime=runtime).findings[0]
    with pytest.raises(OnnxDbgError, match="does not show the fault"):
        finding.reproduce(tmp_path)


def test_it_shows_the_fault_of_a_model_that_is_too_new_for_onnxruntime(tmp_path):
    model = parse("m (int64[1] a, int64[1] b) => (int64[1] y) { y = Gather(a, b) }")
    model.ir_version, model.opset_import[0].version = 99, onnx.defs.onnx_opset_version()
    folder = onnxdbg.compare(model, [[1], [5]]).findings[0].reproduce(tmp_path)
    assert "out of data bounds" in (folder / "README.md").read_text(encoding="utf-8")


def test_it_runs_a_type_that_numpy_lacks(tmp_path):
    model = parse("m (float[3] x) => (float8e5m2[3] y) { y = Cast<to = 19, saturate = 0>(x) }")
    folder = onnxdbg.diagnose(model, [[1, 2, 1e9]]).findings[0].reproduce(tmp_path)
    assert "[1, 2, inf]" in (folder / "README.md").read_text(encoding="utf-8")
