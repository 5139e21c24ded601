"""Remedies in the workbench."""

import numpy as np
import onnxruntime
from playwright.sync_api import expect

import onnxdbg
from tests.support import case


def test_a_fix_is_tried_stepped_saved_and_undone(debug, notebook, server):
    model, inputs = case("reshape_baked_length")
    bench = debug(model, inputs, "-b n6")
    bench.press("Diagnose")
    expect(bench.findings).to_contain_text("Remedy (tried)")
    bench.screenshot("remedy")

    bench.press("Try the fix")
    expect(bench.findings).to_contain_text("No finding")
    for status in ("Paused at breakpoint: n6", "At the end"):
        bench.press("Continue")
        expect(bench.status).to_contain_text(status)
    bench.press("Save")
    expect(bench.root.get_by_role("note")).to_contain_text("model-repaired-1.onnx")
    bench.screenshot("repaired")
    saved = onnxruntime.InferenceSession(server.root / "model-repaired-1.onnx")
    assert np.isfinite(saved.run(None, dict(np.load(inputs)))[0]).all()

    bench.press("Undo fix")
    expect(bench.findings).to_contain_text("1 finding")
    assert notebook.evaluate("session.stop.node.name") == "'n6'"


def test_a_finished_report_opens_its_fix_as_a_session_and_says_which_options_it_needs(notebook):
    model, inputs = map(str, case("integer_div_mul_fusion"))
    bench = notebook.debug(f"report = onnxdbg.diagnose({model!r}, {inputs!r})\n%onnx_debug report")
    bench.press("Try the fix", "Step", "Save")

    expect(bench.root.get_by_role("note")).to_contain_text("DivMulFusion")
    bench.press("Undo fix")
    expect(bench.button("Step")).to_have_count(0)


def test_a_saved_report_shows_the_remedy_and_offers_no_fix(saved_report):
    bench = saved_report(onnxdbg.diagnose(*case("reshape_baked_length")))

    expect(bench.findings).to_contain_text("Remedy (tried)")
    expect(bench.button("Try the fix")).to_have_count(0)


def test_probe_finds_a_row_that_depends_on_its_batch(debug):
    bench = debug(*case("dynamic_quant_batch_dependence"))
    bench.open("Findings")
    bench.press("Probe")
    expect(bench.findings).to_contain_text("inconsistent")
    bench.press("Show tensors")
    expect(bench.panel.locator(".element").get_by_role("button").last).not_to_have_text(
        "difference0"
    )
    bench.screenshot("probe")
