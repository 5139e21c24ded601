"""The graph, the tensors and the table, in a real JupyterLab."""

import re

import numpy as np
from playwright.sync_api import expect

import onnxdbg
from onnxdbg._ui.demo import demo
from tests.runtimes.test_providers import WITH_DET
from tests.support import normal, parse
from tests.workbench.models import CHAIN_INPUTS, HOSTILE, chain, hostile

SELECTED = re.compile("selected")
SHOWS_MAGENTA = """() => {
    const canvas = document.querySelector(".onnxdbg .heatmap canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Uint32Array(data.buffer).includes(0xffff00e6);
}"""
COUNT_LAYOUTS = """() => {
    window.layouts = 0;
    const post = Worker.prototype.postMessage;
    Worker.prototype.postMessage = function (dot) {
        window.layouts += 1;
        post.call(this, dot);
    };
}"""


def test_piper_opens_folded_follows_the_session_and_steps_without_a_layout(debug, notebook, piper):
    bench = debug(*piper)
    expect(bench.group("enc_p")).to_be_attached()
    assert bench.root.locator("[data-node], [data-group]").count() < 300

    notebook.page.evaluate(COUNT_LAYOUTS)
    notebook.evaluate("session.goto('/enc_p/encoder/attn_layers.1/conv_q/Conv')")
    expect(bench.node("/enc_p/encoder/attn_layers.1/conv_q/Conv")).to_be_in_viewport()
    layouts = notebook.page.evaluate("window.layouts")
    assert layouts > 0

    # The last of these is shape arithmetic, which has no box of its own.
    for name in ("conv_k/Conv", "conv_v/Conv", "Shape"):
        bench.press("Step")
        expect(bench.node(f"/enc_p/encoder/attn_layers.1/{name}")).to_have_class(
            re.compile("current")
        )
    assert notebook.page.evaluate("window.layouts") == layouts
    bench.screenshot("piper")

    bench.control("Open groups").get_by_role("button", name="encoder").click()
    expect(bench.group("enc_p/encoder")).to_have_class(re.compile("current"))


def test_groups_fold_and_the_view_zooms_and_pans(debug, notebook, minilm):
    bench = debug(*minilm)
    embeddings, output = bench.group("embeddings"), bench.root.locator("[data-value]").last
    embeddings.click()
    expect(bench.node("/embeddings/Add")).to_be_attached()
    expect(bench.node("/embeddings/Shape")).to_have_count(0)
    bench.root.locator('[data-open-group="embeddings"]').click()
    expect(embeddings).to_be_visible()

    expect(output).not_to_be_in_viewport()
    minimap = bench.control("Minimap")
    minimap.click(position={"x": 20, "y": minimap.bounding_box()["height"] - 2})
    expect(output).to_be_in_viewport()
    bench.press("Show the current node")
    expect(output).not_to_be_in_viewport()

    viewport, mouse = bench.root.locator(".viewport"), notebook.page.mouse
    box, before = viewport.bounding_box(), viewport.evaluate("view => view.scrollTop")
    mouse.move(box["x"] + 60, box["y"] + 300)
    mouse.down()
    mouse.move(box["x"] + 60, box["y"] + 200, steps=3)
    mouse.up()
    expect(viewport).to_have_js_property("scrollTop", before + 100)

    picture = bench.control("Graph").locator("> g")
    for button, scale in (("Zoom in", r"1\.25"), ("Zoom out", "1"), ("Fit the graph", r"0\.\d+")):
        bench.press(button)
        expect(picture).to_have_attribute("transform", re.compile(rf"scale\({scale}\)"))
    expect(output).to_be_in_viewport()

    fitted = picture.get_attribute("transform")
    viewport.dispatch_event("wheel", {"ctrlKey": True, "deltaY": -100})
    expect(picture).not_to_have_attribute("transform", fitted)

    bench.press("Fold all groups")
    expect(bench.group("encoder")).to_be_visible()
    bench.press("Draw shape arithmetic")
    bench.settled().group("embeddings").click()
    expect(bench.node("/embeddings/Shape")).to_be_attached()


def test_search_finds_names_operators_and_values_and_arrows_follow_the_edges(debug):
    bench = debug(chain(), CHAIN_INPUTS)
    for query, node in (("negate", "negate"), ("softmax", "soften"), ("doubled", "double")):
        bench.find(query)
        expect(bench.node(node)).to_have_class(SELECTED)
    bench.control("Find node").fill("add")
    bench.root.get_by_role("listbox").get_by_role("option").click()
    expect(bench.panel).to_contain_text("softened")

    bench.press("Go to producer")
    expect(bench.node("soften")).to_have_class(SELECTED)
    bench.settled().panel.get_by_text("Documentation").click()
    expect(bench.panel).to_contain_text("normalized exponential")
    bench.press("Go to consumer")
    expect(bench.node("add")).to_have_class(SELECTED)


def test_each_colouring_has_a_legend_and_edges_get_their_shapes(debug):
    bench = debug(chain(), CHAIN_INPUTS)
    legend = bench.root.locator(".legend")
    bench.choose("Colour by", "Colour: own error")
    expect(legend).to_contain_text("is known after a comparison")
    bench.press("Continue", "Compare")
    expect(bench.findings).to_be_visible()
    expect(bench.root.locator(".shapes text")).to_have_text(["2×3"] * 5)

    legends = {"status": "agrees", "range": "10$", "time": "[µm]s$", "memory": "24 B$"}
    legends |= dict.fromkeys(("own error", "accumulated error"), r"\d$")
    for mode, text in legends.items():
        bench.choose("Colour by", f"Colour: {mode}")
        expect(legend).to_contain_text(re.compile(text))


def test_a_folded_group_shows_the_fault_within_it(debug):
    bench = debug(*demo())
    bench.press("Compare")
    expect(bench.node("/stem/MaxPool")).to_have_class(SELECTED)
    bench.press("Fold all groups")
    bench.choose("Colour by", "Colour: status")
    expect(bench.group("stem")).to_contain_text("fault")
    expect(bench.group("head")).to_contain_text("agrees")

    bench.press("Continue")
    rows = bench.open("Profile").locator("tbody tr")
    bench.press("Mul-adds")
    expect(rows.first).to_contain_text(re.compile(r"/stem/Conv.*224.*235k"))
    bench.press("Mul-adds")
    expect(rows.last).to_contain_text("/stem/Conv")
    bench.press("By operator", "Nodes")
    expect(rows.first).to_contain_text(re.compile("^Conv3"))
    rows.first.click()
    expect(rows).to_have_count(3)
    rows.filter(has_text="/block/Conv_1").click()
    expect(bench.node("/block/Conv_1")).to_have_class(SELECTED)


def test_a_tensor_is_sliced_and_zoomed_down_to_its_numbers(debug, notebook):
    x = np.zeros((3, 300, 400), np.float32)
    x[2, 250, 17], x[1, 0, 0], x[0, 9, 9] = np.nan, 0.1, np.inf
    bench = debug(parse("pass (float[3, 300, 400] x) => (y) { y = Neg(x) }"), {"x": x})
    bench.root.locator('[data-value="x"]').click()
    readout, element = bench.panel.locator(".readout"), bench.panel.locator(".element")
    expect(bench.control("Statistics")).to_contain_text("NaN1Inf1")
    expect(bench.control("Histogram")).to_be_visible()

    expect(readout).to_have_text("rows 0:300, columns 0:400")
    notebook.page.wait_for_function(SHOWS_MAGENTA)

    bench.control("Index of axis 0").fill("0")
    expect(bench.panel.locator(".caption").first).to_contain_text("Inf")
    bench.press("Worst element")
    expect(element).to_contain_text(re.compile(r"\[2, 250, 17\].*nan"))
    expect(readout).to_have_text("rows 246:254, columns 13:21")
    bench.press("Magnify")
    expect(readout).to_have_text("rows 248:252, columns 15:19")
    bench.press("Reduce", "Rows below")
    expect(element).to_contain_text("[2, 254, 17]")
    bench.press("Show the whole plane")
    expect(readout).to_have_text("rows 0:300, columns 0:400")

    bench.choose("Rows", "axis 0 (3)")
    expect(readout).to_have_text("rows 0:3, columns 0:400")
    bench.control("Slice of axis 1").fill("0")
    heatmap = bench.settled().control("Heatmap of reference")
    heatmap.click(position={"x": 2, "y": heatmap.bounding_box()["height"] / 2})
    expect(element).to_contain_text("[1, 0, ")
    expect(bench.control("Elements")).to_contain_text("0.1")
    heatmap.dblclick(position={"x": 2, "y": 2})
    bench.status.hover()
    expect(readout).to_have_text("rows 0:3, columns 0:160")


def test_sequences_strings_and_scalars_are_tables(debug):
    bench = debug(
        parse("""
            kinds () => (pair) {
                words = Constant<value = string[2] {"<b>one</b>", "два"}>()
                [pack] pair = SequenceConstruct(words, words)
                [count] length = SequenceLength(pair)
            }
        """)
    )
    bench.press("Continue")
    expect(bench.status).to_contain_text("At the end")
    expect(bench.open("Tensor").locator(".element")).to_contain_text("2")
    bench.choose("Value", "in: pair")
    bench.settled().control("Elements").get_by_role("button").last.click()
    expect(bench.control("Elements").locator("tbody td")).to_have_text(["<b>one</b>", "два"])
    bench.press("Leave element 1")
    expect(bench.panel).to_contain_text("sequence of 2")


def test_a_long_sequence_is_paged(debug):
    bench = debug(parse("split (float[70] x) => (parts) { parts = SplitToSequence(x) }"))
    bench.press("Continue")
    bench.open("Tensor")
    expect(bench.panel).to_contain_text("sequence of 70")
    for button, rows in (("Later elements", 20), ("Earlier elements", 50)):
        bench.press(button)
        expect(bench.control("Elements").get_by_role("row")).to_have_count(rows)


def test_an_operator_s_log_and_source_line_are_shown(notebook):
    bench = notebook.debug("""
import onnx
from onnx.reference.op_run import OpRun

class Twice(OpRun):
    op_domain = "own"
    def _run(self, x, note):
        self._log("halfway: %s", x + 100)
        return (2 * x,)

model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["" : 18, "own" : 1]>
    logging (float[2] x) => (float[2] y) { [twice] y = own.Twice<note = "hello">(x) }''')
trace = 'File "net.py", line 7, in forward\\n    return x * 2'
model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
onnxdbg.debug(model, [[1.0, 2.0]], runtime=onnxdbg.runtime("reference", new_ops=[Twice]))
""")
    bench.press("Step")
    for text in ("halfway", "[101.0, 102.0]", "hello", "net.py:7", "return x * 2"):
        expect(bench.panel).to_contain_text(text)


def test_text_from_a_model_stays_text(debug, notebook):
    bench = debug(hostile())
    for name in HOSTILE:
        bench.node(f"/{HOSTILE[2]}/{name}").click()
        expect(bench.panel).to_contain_text(f"value {name}")
    bench.press("Toggle breakpoint", "Continue", "Compare")
    expect(bench.status).to_contain_text(f"breakpoint: /{HOSTILE[2]}/{HOSTILE[-1]}")
    expect(bench.findings).to_contain_text(HOSTILE[0])
    for tab in ("Tensor", "Values", "Breakpoints", "Profile"):
        expect(bench.open(tab)).to_contain_text("<img src=x")
        expect(bench.root.locator("script, img")).to_have_count(0)
    assert notebook.page.evaluate("window.hacked") is None


def test_the_panel_is_resized_and_the_widget_fills_the_screen(debug, notebook):
    bench, mouse = debug(chain(), CHAIN_INPUTS), notebook.page.mouse
    width = bench.panel.evaluate("panel => panel.offsetWidth")
    bench.root.locator(".splitter").hover()
    mouse.down()
    mouse.move(bench.panel.bounding_box()["x"] - 100, 300)
    mouse.up()
    notebook.page.wait_for_function(
        "width => document.querySelector('.onnxdbg .panels').offsetWidth > width + 90", arg=width
    )

    for screens in (1, 0):
        bench.press("Full screen")
        expect(notebook.page.locator(".onnxdbg:fullscreen")).to_have_count(screens)


def test_a_layout_that_fails_is_shown_and_the_next_one_works(notebook):
    notebook.page.evaluate("""() => {
        const post = Worker.prototype.postMessage;
        Worker.prototype.postMessage = function () {
            Worker.prototype.postMessage = post;
            post.call(this, "digraph { broken");
        };
    }""")
    notebook.run("from onnxdbg._ui.demo import demo\nonnxdbg.debug(*demo())")
    expect(notebook.page.locator(".onnxdbg [role=alert]")).to_contain_text("could not be laid out")
    notebook.page.locator(".onnxdbg").get_by_role("button", name="Step").click()
    expect(notebook.page.locator('[data-node="/stem/Relu"]')).to_be_visible()


def test_the_graph_can_be_coloured_by_provider(saved_report, webgpu):
    bench = saved_report(onnxdbg.compare(WITH_DET, [normal(3, 4, 4)], against=webgpu))
    bench.choose("Colour by", "Colour: provider")
    bench.node("det").click()

    expect(bench.root.locator(".legend")).to_contain_text("WebGpuCPU")
    expect(bench.open("Node")).to_contain_text("CPUExecutionProvider")
    bench.screenshot("providers")
