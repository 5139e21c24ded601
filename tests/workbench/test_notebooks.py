"""The example notebooks, and the commands that open them."""

import importlib.util

import nbformat
import pytest
from nbclient import NotebookClient

import onnxdbg
from onnxdbg._ui import lab
from tests.workbench.jupyter import CHECKOUT

# What each must come to say, for its story to be true.
CONCLUSIONS = {
    "tour": ['[mismatch] MaxPool "/stem/MaxPool"', "No finding"],
    "crash": ['Reshape "split_heads" fails', "(2, 5, 5)"],
    "nan_in_a_loop": ['Paused by a watch, after Sqrt "root"', "[nonfinite]"],
    "onnxruntime_disagrees": ["DivMulFusion", "report.html"],
    "generation": ['Range "positions" gives position 0', "after 4 cached", "baseline chooses"],
    "pytorch": ["No finding", "Tracing froze this branch", "if peak > 5:", '"norm.weight" differs'],
    "quantised": ["[drift]", "The target is met", "of the classes are the same"],
}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(p, marks=[pytest.mark.needs("torch")] * (p.stem == "pytorch"), id=p.stem)
        for p in sorted(CHECKOUT.glob("notebooks/*.ipynb"))
    ],
)
def test_a_notebook_runs_and_reaches_its_conclusion(path, tmp_path):
    notebook = nbformat.read(path, 4)

    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "\n".join(
        output.get("data", {}).get("text/plain", output.get("text", "")) for output in outputs
    )
    for conclusion in CONCLUSIONS[path.stem]:
        assert conclusion in text
    assert len(nbformat.writes(notebook)) < 100_000


def test_the_demo_adds_what_is_missing_and_keeps_the_user_s_edits(tmp_path):
    (tmp_path / "tour.ipynb").write_text("mine")

    lab.write_demo(tmp_path)

    assert (tmp_path / "tour.ipynb").read_text() == "mine"
    assert {path.stem for path in tmp_path.glob("*.ipynb")} == set(CONCLUSIONS)
    report = onnxdbg.compare(tmp_path / "classifier.onnx", tmp_path / "rings.npz")
    assert [finding.nodes[0].name for finding in report.findings] == ["/stem/MaxPool"]


def test_without_jupyterlab_the_error_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)

    with pytest.raises(onnxdbg.OnnxDbgError, match="extra `lab`"):
        lab.open_demo([])


def test_a_file_that_the_tab_cannot_open_is_refused(tmp_path):
    (tmp_path / "model.bin").touch()

    with pytest.raises(onnxdbg.OnnxDbgError, match="no such file"):
        lab.open_model(tmp_path / "missing.onnx", [])
    with pytest.raises(onnxdbg.OnnxDbgError, match=r"Rename model\.bin"):
        lab.open_model(tmp_path / "model.bin", [])
