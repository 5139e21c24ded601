"""Every view shows the execution and the value that it names."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import onnxdbg
from tests.support import case, parse
from tests.workbench.models import CHAIN_INPUTS, chain

LOOP = case("nan_in_loop_branch_function")


def crumbs(bench):
    return bench.control("Breadcrumb").get_by_role("button")


def element(bench, side):
    return bench.panel.locator(".element").get_by_role("button", name=side).locator("code")


@pytest.mark.parametrize("saved", [False, True], ids=["live", "saved"])
def test_a_finding_in_a_loop_shows_its_own_iteration(saved, debug, saved_report):
    bench = saved_report(onnxdbg.diagnose(*LOOP)) if saved else debug(*LOOP)
    if not saved:
        bench.press("Diagnose")
    bench.press("Show tensors")
    expect(bench.panel).to_contain_text("Loop[3] › then_branch › Scale")
    expect(element(bench, "reference")).to_have_text("nan")
    bench.screenshot(f"loop-{'saved' if saved else 'live'}")
    bench.choose("Value", "in: v")
    expect(bench.control("Elements")).to_contain_text("-0.5")
    expect(crumbs(bench)).to_have_text(["main", "Loop[3]", "then_branch", "Scale"])


def test_a_node_that_this_iteration_skips_shows_none_of_another_s_results(debug, notebook):
    bench = debug(*LOOP)
    notebook.evaluate("session.resume(), session.goto('#1/body[3]/#2')")
    expect(bench.status).to_contain_text("before n4")
    bench.choose("Colour by", "Colour: status")
    expect(bench.node("n3").locator("> title")).to_have_text("n3\nrun")
    expect(bench.node("n5").locator("> title")).to_have_text("n5\nnot run")

    bench.find("n7")
    expect(bench.panel).to_contain_text("Loop[3] › else_branch It has not run here")
    expect(bench.button("b")).to_be_disabled()
    bench.screenshot("skipped")
    bench.settled().panel.get_by_text("#1/body[2]/#3/else_branch/#0").click()
    expect(crumbs(bench)).to_have_text(["main", "Loop[2]", "else_branch"])
    expect(bench.button("b")).to_be_enabled()

    bench.control("Iteration").fill("3")
    bench.find("n3")
    bench.press("Run to here")
    expect(bench.status).to_contain_text("before n3")
    assert notebook.evaluate("session.stop.node.address") == "'#1/body[3]/#1'"


def test_the_iteration_field_ends_at_the_loop_s_last_iteration(debug):
    bench = debug(*LOOP, "-b n3")
    field = bench.control("Iteration")
    for typed, shown in [("2", "2"), ("99", "5"), ("6", "5")]:
        field.fill(typed)
        expect(field).to_have_value(shown)
        expect(crumbs(bench)).to_have_text(["main", f"Loop[{shown}]"])
    field.press("ArrowUp")
    expect(field).to_have_value("5")

    bench.press("Run to here")
    expect(bench.root.locator(".heading")).to_contain_text("#1/body[5]/#1")
    expect(bench.node("n3")).to_have_class(re.compile("current"))


def test_finish_stops_in_each_outer_frame_and_each_lists_its_own_values(debug):
    bench = debug(*LOOP, "--watch nan")
    names = bench.open("Values").locator(".value-row .name")
    expect(names).to_have_text(["root", "v"])
    bench.settled().control("Stack").get_by_role("button", name="main").click()
    expect(names).to_have_text(["h", "trips", "x", "two", "one", "go"])

    for status, newest in [
        ("Paused at the end of then_branch, after n6", "a"),
        ("Paused at the end of Loop[3], after n5", "next"),
        ("Paused before n8", "r"),
    ]:
        bench.press("Finish")
        expect(bench.status).to_contain_text(status)
        expect(names.first).to_have_text(newest)


def test_the_timeline_s_keys_move_by_one_node_through_a_loop(debug):
    bench = debug(*LOOP)
    script = [("ArrowRight", "n1"), ("ArrowRight", "n2"), ("ArrowRight", "n3")]
    script += [
        ("End", "At the end"),
        ("ArrowLeft", "n8"),
        ("ArrowLeft", "n10"),
        ("ArrowLeft", "n9"),
    ]
    for key, place in script:
        bench.control("Timeline").press(key)
        expect(bench.status).to_contain_text(place)


def test_an_optimiser_s_finding_shows_the_optimised_graph_s_tensor(debug):
    bench = debug(*case("integer_div_mul_fusion"))
    bench.press("Compare", "Show tensors")
    expect(bench.control("Heatmap of optimised graph")).to_be_visible()
    expect(element(bench, "difference")).not_to_have_text("0")
    bench.screenshot("optimised")
    bench.press("On identical inputs")
    expect(element(bench, "difference")).to_have_text("0")


def test_cells_that_only_one_side_has_can_be_reached_and_an_output_opens_end_to_end(debug):
    bench = debug(*case("maxpool_valid_ceil"))
    bench.press("Compare", "Show tensors", "Worst element")
    expect(element(bench, "reference")).to_have_text("none")
    expect(element(bench, "onnxruntime")).to_have_text(re.compile(r"\d"))
    bench.screenshot("shapes")
    heatmap = bench.settled().control("Heatmap of onnxruntime")
    box = heatmap.bounding_box()
    heatmap.click(position={"x": box["width"] - 3, "y": box["height"] - 3})
    expect(bench.panel.locator(".element > code")).to_have_text("[0, 0, 2, 2]")

    bench.root.locator("[data-value]").last.click()
    expect(bench.button("End to end")).to_have_attribute("aria-pressed", "true")
    expect(bench.button("On identical inputs")).to_be_visible()


def test_two_models_show_the_value_that_the_card_names(saved_report, minilm, minilm_int8):
    report = onnxdbg.compare_models(minilm[0], *minilm_int8)
    bench = saved_report(report)
    assert len(report.findings) > 10
    expect(bench.button("Show tensors")).to_have_count(10)
    expect(bench.button("Write reproducer")).to_have_count(0)

    bench.press("Show tensors")
    expect(bench.control("Value").locator(":checked")).to_contain_text(report.findings[0].value)
    expect(bench.control("Heatmap of baseline")).to_be_visible()
    expect(bench.panel.locator(".about code")).to_contain_text("float32")
    bench.screenshot("int8")

    bench.find("last_hidden_state")
    expect(bench.button("End to end")).to_have_attribute("aria-pressed", "true")
    expect(element(bench, "difference")).not_to_have_text("0")
    bench.screenshot("int8-output")
    bench.press("On identical inputs")
    expect(element(bench, "difference")).to_have_text("0")


def test_a_fork_shows_the_new_number_and_goes_back_to_a_reader_that_has_run(debug):
    bench = debug(chain(), CHAIN_INPUTS, "-b add")
    bench.node("double").click()
    bench.open("Tensor")
    for number in ("-7", "-8"):
        bench.settled().control("New value").fill(number)
        bench.press("Fork")
        expect(element(bench, "reference")).to_have_text(f"{number}.0")
        if number == "-7":
            expect(bench.root.get_by_role("note")).to_contain_text('went back to Neg "negate"')
            bench.screenshot("fork")
    expect(bench.status).to_contain_text("before negate")
    bench.press("Step")
    expect(bench.control("Elements").get_by_role("cell", name="8.0", exact=True)).to_be_visible()


def test_a_click_on_a_dot_takes_one_node_out_of_an_operator_s_breakpoint(debug, notebook):
    model = parse("m (float[1] x) => (y) { a = Neg(x)  [one] b = Erf(a)  [two] y = Erf(b) }")
    bench = debug(model, {"x": np.ones(1, np.float32)})
    notebook.evaluate("session.break_at('Erf')")
    bench.node("one").locator(".dot.set").click()
    expect(bench.node("one").locator(".dot.unset")).to_be_attached()
    bench.press("Continue")
    expect(bench.status).to_contain_text("breakpoint: two")

    bench.node("one").locator(".dot").click()
    expect(bench.node("one").locator(".dot.set")).to_be_visible()
    assert notebook.evaluate("session.breakpoints") == "[<Breakpoint Erf>]"
