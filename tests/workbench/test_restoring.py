"""Two models in the workbench: the result, and the repair to a target."""

import numpy as np
import onnx
from playwright.sync_api import expect

import onnxdbg
from tests.two_models import converting as convert
from tests.two_models.models import error_of, uneven

CURVE = "Error against what is restored"


def test_a_repair_shows_its_curve_and_is_saved(notebook, server, tmp_path):
    model, seen, unseen = uneven()
    paths = [str(tmp_path / name) for name in ("float.onnx", "int8.onnx", "samples.npz")]
    onnx.save(model, paths[0])
    onnx.save(convert.static(model, seen, reduce_range=True), paths[1])
    np.savez(paths[2], x=np.stack([sample["x"] for sample in seen]))
    bench = notebook.debug(
        "report = onnxdbg.compare_models({!r}, {!r}, samples={!r})\n".format(*paths)
        + "%onnx_debug report"
    )
    expect(bench.control("Result")).to_contain_text("averaged over 6 samples")
    expect(bench.control("Error by layer")).to_be_visible()
    bench.screenshot("result")

    bench.control("Target").fill("a lot")
    bench.press("Repair")
    expect(bench.root).to_contain_text("The target is a number")
    for target in ("2%", "10%"):
        bench.settled().control("Target").fill(target)
        bench.press("Repair")
        expect(bench.control(CURVE)).to_contain_text(f"target {target}")
        bench.screenshot(f"curve-{target[:-1]}")
    bench.press("Save")
    expect(bench.root.get_by_role("note")).to_contain_text("int8-repaired-1.onnx")
    assert 0.02 < error_of(model, str(server.root / "int8-repaired-1.onnx"), unseen) <= 0.1

    bench.press("Undo fix")
    expect(bench.control(CURVE)).to_have_count(0)


def test_a_saved_report_has_the_plots_and_keeps_their_text_as_text(saved_report):
    model, seen, _ = uneven()
    convert.node_named(model, "head").name = "<img src=x onerror=window.hacked=1>"
    repair = onnxdbg.compare_models(model, convert.dynamic(model), seen[0]).repair()

    bench = saved_report(repair.report)

    expect(bench.control(CURVE)).to_be_visible()
    expect(bench.control("Error by layer")).to_contain_text("<img src=x")
    expect(bench.button("Repair")).to_have_count(0)
    assert bench.root.page.evaluate("window.hacked") is None
