"""The debugger's commands, from the widget in a real JupyterLab."""

import re

from playwright.sync_api import expect

from tests.support import case
from tests.workbench.models import CHAIN_INPUTS, chain, endless_loop

SOFTMAX = "/encoder/layer.2/attention/self/Softmax"


def test_minilm_is_stepped_stopped_at_a_clicked_breakpoint_and_compared(debug, notebook, minilm):
    bench = debug(*minilm)
    expect(bench.status).to_contain_text("At the start, before /Unsqueeze")
    bench.press("Step")
    expect(bench.status).to_contain_text("Paused before /Unsqueeze_1")

    for group in ("layer.2", "layer.2/attention", "layer.2/attention/self"):
        bench.settled().group(f"encoder/{group}").click()
    bench.settled().node(SOFTMAX).click()
    bench.press("Toggle breakpoint", "Continue")
    expect(bench.status).to_contain_text(f"Paused at breakpoint: {SOFTMAX}")
    assert notebook.evaluate("session.stop.node.name") == repr(SOFTMAX)
    expect(bench.open("Tensor")).to_contain_text("float32[2, 12, 128, 128]")
    expect(bench.control("Heatmap of reference")).to_be_visible()

    bench.press("Compare")
    expect(bench.findings).to_contain_text("No finding")
    expect(bench.findings).to_contain_text("0 differ")
    bench.open("Tensor")
    expect(bench.control("Heatmap of difference")).to_be_visible()
    bench.screenshot("minilm")
    difference = bench.settled().panel.locator(".element").get_by_role("button", name="difference")
    difference.click()
    expect(bench.panel.locator(".picked")).to_have_text(re.compile(r"e-0\d$"))


def test_compare_names_the_maxpool_and_its_finding_leads_there(debug, notebook, server):
    bench = debug(*case("maxpool_valid_ceil"))
    bench.press("Compare")
    finding = bench.findings.get_by_role("listitem")
    expect(finding).to_contain_text("n4")
    expect(bench.node("n4")).to_have_class(re.compile("faulty"))

    bench.settled().node("n0").click()
    bench.open("Findings")
    finding.get_by_text("mismatch").click()
    expect(bench.node("n4")).to_have_class(re.compile("selected"))
    bench.press("Run to here")
    expect(bench.status).to_contain_text("n4")

    bench.press("Write reproducer")
    expect(finding).to_contain_text("Written to model-reproducer-1")
    assert list((server.root / "model-reproducer-1").glob("*.onnx"))

    bench.press("Show tensors")
    expect(bench.panel).to_contain_text("float32[1, 1, 3, 3] in onnxruntime")
    expect(bench.control("Heatmap of onnxruntime")).to_be_visible()


def test_each_button_moves_the_session(debug):
    bench = debug(chain(), CHAIN_INPUTS)
    bench.node("negate").locator(".dot").click()
    script = [
        ("Continue", "Paused at breakpoint: negate"),
        ("Step", "Paused before soften"),
        ("Next", "Paused before add"),
        ("Back", "Paused before soften"),
        ("Finish", "At the end"),
        ("Rewind", "Paused at breakpoint: negate"),
    ]
    for button, status in script:
        bench.press(button)
        expect(bench.status).to_contain_text(status)
    expect(bench.node("negate")).to_have_class(re.compile("current"))


def test_keys_move_the_session_and_do_not_reach_the_notebook(debug, notebook):
    bench = debug(chain(), CHAIN_INPUTS)
    cells = notebook.cell_count()
    bench.node("add").click()
    script = [
        ("F9", "At the start"),
        ("s", "Paused before negate"),
        ("n", "Paused before soften"),
        ("b", "Paused before negate"),
        ("a", "Paused before negate"),
        ("c", "Paused at breakpoint: add"),
        ("r", "At the start"),
    ]
    for key, status in script:
        notebook.page.keyboard.press(key)
        expect(bench.status).to_contain_text(status)
    notebook.page.keyboard.press("/")
    expect(bench.control("Find node")).to_be_focused()
    assert notebook.cell_count() == cells


def test_python_and_the_widget_see_each_other_s_changes(debug, notebook):
    bench = debug(chain(), CHAIN_INPUTS)
    notebook.evaluate("session.break_at(op_type='Softmax'), session.resume()")
    expect(bench.status).to_contain_text("Paused at breakpoint: soften")
    expect(bench.node("soften").locator(".dot.set")).to_be_visible()

    bench.open("Breakpoints").get_by_role("checkbox").click()
    expect(bench.node("soften").locator(".dot.disabled")).to_be_visible()
    assert notebook.evaluate("session.breakpoints[0].enabled") == "False"
    bench.press("Remove")
    expect(bench.panel).to_contain_text("None yet")
    assert notebook.evaluate("session.breakpoints") == "[]"


def test_a_watch_stops_inside_a_loop_a_branch_and_a_function(debug):
    bench = debug(*case("nan_in_loop_branch_function"))
    bench.open("Breakpoints")
    bench.choose("Kind", "Watch for NaN")
    bench.press("Add", "Continue")

    expect(bench.status).to_contain_text("Paused by a watch, after n9")
    crumbs = bench.control("Breadcrumb").get_by_role("button")
    expect(crumbs).to_have_text(["main", "Loop[3]", "then_branch", "Scale"])
    expect(bench.open("Values")).to_contain_text("nan")
    expect(bench.control("Stack").get_by_role("listitem")).to_have_count(4)
    bench.control("Filter values").fill("roo")
    expect(bench.panel.locator(".value-row")).to_have_count(1)

    crumbs.nth(1).click()
    expect(bench.node("n5")).to_have_class(re.compile("current"))
    bench.open("Node")
    bench.press("Open else_branch")
    expect(bench.node("n7")).to_be_visible()
    bench.press("main")
    bench.settled().node("n1").dblclick()
    expect(bench.node("n3")).to_be_visible()


def test_diagnose_leads_into_the_body_that_has_the_fault(debug):
    bench = debug(*case("nan_in_loop_branch_function"))
    bench.press("Diagnose")
    expect(bench.findings).to_contain_text("nonfinite")
    expect(bench.node("n9")).to_have_class(re.compile("faulty"))
    bench.press("Show tensors")
    expect(bench.panel.locator(".caption").first).to_contain_text("NaN")


def test_expand_enters_an_operator_s_function(debug):
    bench = debug(chain(), CHAIN_INPUTS, "-b soften")
    bench.press("Expand")
    expect(bench.control("Breadcrumb")).to_contain_text("Softmax")
    expect(bench.root.locator("[data-node]", has_text="ReduceSum")).to_be_visible()
    bench.press("Finish")
    expect(bench.status).to_contain_text("Paused before add")


def test_a_node_that_fails_shows_its_cause_and_its_inputs(debug):
    bench = debug(*case("reshape_baked_length"))
    bench.press("Continue")
    expect(bench.status).to_contain_text("Stopped by an error in n6")
    expect(bench.panel).to_contain_text('Reshape "n6" fails')
    expect(bench.panel).to_contain_text("[7, 2, 2]")


def test_breakpoints_are_typed_and_a_refused_one_is_explained(debug):
    bench = debug(chain(), CHAIN_INPUTS)
    bench.open("Breakpoints")
    bench.control("Where").fill("softne")
    bench.press("Add")
    expect(bench.alert).to_contain_text('No node or value matches "softne"')
    bench.press("Dismiss")
    expect(bench.alert).to_have_count(0)

    bench.choose("Kind", "Break at operator")
    bench.control("Where").fill("Softmax")
    bench.press("Add", "Show")
    expect(bench.node("soften")).to_have_class(re.compile("selected"))
    expect(bench.node("soften").locator(".dot.set")).to_be_visible()


def test_pause_stops_an_endless_loop_that_shows_progress(debug, notebook):
    bench = debug(endless_loop())
    bench.press("Continue")
    expect(bench.root.get_by_role("progressbar")).to_be_attached()
    expect(bench.status).to_contain_text("Running")
    bench.press("Pause")
    expect(bench.status).to_contain_text("Paused before")
    assert notebook.evaluate("session.stop.reason") == "'paused'"


def test_an_endless_loop_stops_at_the_limit_and_is_diagnosed(debug):
    bench = debug(endless_loop(), options="--limit steps=5000")
    bench.press("Continue")
    expect(bench.root).to_contain_text("past the limit steps = 5,000")
    bench.press("Diagnose")
    expect(bench.control("Findings")).to_contain_text("still going after")
    bench.screenshot("limit")
    bench.press("Back")
    expect(bench.status).to_contain_text("turn")


def test_editing_a_value_forks_and_leaves_the_session_alone(debug, notebook):
    bench = debug(chain(), CHAIN_INPUTS, "-b negate")
    bench.press("doubled")
    bench.settled().control("Elements").get_by_role("cell", name="10.0").click()
    bench.control("New value").fill("-7")
    bench.press("Fork")
    expect(bench.root).to_contain_text("Fork: doubled[1, 2] = -7")
    bench.press("Step")
    expect(bench.control("Value")).to_contain_text("negated")
    expect(bench.control("Elements").get_by_role("cell", name="7.0", exact=True)).to_be_visible()
    assert notebook.evaluate("float(session['doubled'][1, 2])") == "10.0"

    bench.press("Undo edit")
    expect(bench.status).to_contain_text("Paused at breakpoint: negate")


def test_dragging_the_timeline_travels_both_ways(debug, notebook):
    bench = debug(chain(), CHAIN_INPUTS)
    timeline, mouse = bench.control("Timeline"), notebook.page.mouse
    expect(timeline).to_have_attribute("aria-valuemax", "4")
    timeline.scroll_into_view_if_needed()
    box = timeline.bounding_box()
    for start, end, node in ((0.1, 0.9, "add"), (0.9, 0.4, "negate")):
        mouse.move(box["x"] + box["width"] * start, box["y"] + 10)
        mouse.down()
        mouse.move(box["x"] + box["width"] * end, box["y"] + 10, steps=4)
        mouse.up()
        expect(bench.status).to_contain_text(f"Paused before {node}")
    timeline.press("End")
    expect(bench.status).to_contain_text("At the end")
