"""Graphs of thousands of nodes can be read and searched."""

import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from onnxdbg._ui.demo import demo
from tests.support import parse

SCALE_1 = re.compile(r"scale\(1\)")


def test_piper_opens_on_its_modules_and_a_search_zooms_to_what_it_finds(debug, piper):
    bench = debug(*piper)
    bench.screenshot("overview")
    for module in ("enc_p", "dp", "flow", "dec"):
        expect(bench.group(module).first).to_be_in_viewport()
    nodes = onnx.load(piper[0]).graph.node
    size = sum(node.name.startswith("/enc_p/") for node in nodes)
    expect(bench.group("enc_p")).to_contain_text(f"{size:,} nodes")

    bench.find("/dp/flows.5/pre/Conv")
    expect(bench.node("/dp/flows.5/pre/Conv")).to_be_in_viewport()
    bench.press("Fit the graph")
    title = bench.control("Graph").locator(".large-titles").get_by_text("dp", exact=True)
    assert title.bounding_box()["height"] >= 11
    bench.screenshot("far")
    bench.find("/dec/conv_post/Conv")
    expect(bench.node("/dec/conv_post/Conv")).to_be_in_viewport()
    expect(bench.control("Graph").locator("> g")).to_have_attribute("transform", SCALE_1)


def test_all_consumers_of_a_value_can_be_listed(debug, piper):
    bench = debug(*piper)
    nodes = onnx.load(piper[0]).graph.node
    readers = [node.name for node in nodes if "/enc_p/Cast_1_output_0" in node.input]
    assert len(readers) > 6
    bench.find("/enc_p/Cast_1")
    bench.press(f"{len(readers)} consumers")
    expect(bench.control("Consumers").get_by_role("button")).to_have_count(len(readers))
    bench.screenshot("consumers")
    bench.control("Consumers").get_by_role("button").last.click()
    expect(bench.node(readers[-1])).to_have_class(re.compile("selected"))


@pytest.mark.needs("torch")
def test_search_finds_a_node_by_its_module(debug, distilgpt2):
    bench = debug(*distilgpt2)
    bench.control("Find node").fill("h.2 softmax")
    first = bench.control("Matches").get_by_role("option").first
    expect(first).to_contain_text(re.compile(r"^Softmax.*h\.2"))


def test_search_finds_shapes_as_people_type_them(debug):
    bench = debug(*demo())
    bench.press("Continue")
    expect(bench.status).to_contain_text("At the end")
    for query, node in [("1x8x16x16", "MaxPool"), ("[1, 10]", "Gemm"), ("8×3×3×3", "stem/Conv")]:
        bench.control("Find node").fill(query)
        expect(bench.control("Matches").get_by_role("option").first).to_contain_text(node)


def test_search_finds_a_shape_that_becomes_known_after_it_was_typed(debug, notebook):
    bench = debug(parse("m (float[2] x) => (y) { [pick] y = NonZero(x) }"), {"x": np.ones(2, "f")})
    bench.control("Find node").fill("1x2")
    expect(bench.control("Matches")).to_contain_text("No node")
    notebook.evaluate("session.resume()")
    expect(bench.control("Matches").get_by_role("option")).to_contain_text("pick")


def test_the_profile_shows_whole_names_and_an_operator_s_own_nodes(debug, minilm):
    bench = debug(*minilm)
    bench.press("Continue")
    expect(bench.status).to_contain_text("At the end")
    rows = bench.open("Profile").locator("tbody tr")
    name = rows.first.locator("td").first
    assert name.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    bench.screenshot("profile")

    bench.press("By operator")
    bench.panel.get_by_role("cell", name="Mul", exact=True).click()
    count = sum(node.op_type == "Mul" for node in onnx.load(minilm[0]).graph.node)
    expect(rows).to_have_count(count)
