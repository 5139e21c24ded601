"""What a user sees of onnxruntime's own operators."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnxdbg
from onnxdbg._runtimes.corrections import registry
from tests.microsoft.nodes import Case, Draw, as_model
from tests.microsoft.quantised_nodes import packed
from tests.support import floats, names, normal, parse, run_plainly
from tests.workbench.test_backend import Browser

ATTENTION = parse(
    """m (float[B,S,64] qkv, int64[B,T] mask, float[B,1,P,D] keys, float[B,1,P,D] values)
        => (float[B,S,32] y, float[B,1,T,D] all_keys, float[B,1,T,D] all_values)
        <int64[1] a1 = {1}, int64 one = {1}> {
        count = ReduceSum<keepdims = 0>(mask, a1)
        last64 = Sub(count, one)
        last = Cast<to = 6>(last64)
        shape = Shape(mask)
        total64 = Gather(shape, one)
        total = Cast<to = 6>(total64)
        [attention] y, all_keys, all_values = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1>(qkv, "", "", keys, values, last, total)
    }""",
    com_microsoft=1,
)


def step_of(mask, cached=4, size=16):
    cache = normal(1, 1, cached, size)
    return {
        "qkv": normal(1, 1, 64),
        "mask": np.ones((1, mask), int),
        "keys": cache,
        "values": cache,
    }


def four_bits(level):
    draw = Draw(0)
    inputs = [draw.floats(4, 128), packed(draw.codes(64, 4, 32) % 16, 4), draw.scale(64, 4)]
    attributes = {"K": 128, "N": 64, "bits": 4, "block_size": 32, "accuracy_level": level}
    return as_model("MatMulNBits", Case(inputs, attributes, [0]))


@pytest.mark.parametrize("mask", [1, 4, 6])
def test_a_mask_that_does_not_cover_the_cache_and_the_new_token_is_a_finding(mask):
    (finding,) = onnxdbg.diagnose(ATTENTION, step_of(mask)).findings

    assert (finding.kind, names(finding), finding.suspect) == ("error", ["attention"], "model")
    assert "the cache holds 4 tokens and this step adds 1, which makes 5" in finding.message
    assert f"total_sequence_length is {mask}" in finding.message
    assert 'axis 1 of the input "mask"' in finding.message
    assert "zeros" not in str(finding)  # which would hide the new token


def test_a_buffer_of_fixed_size_may_hold_anything_behind_its_mask():
    inputs = step_of(8, cached=8)
    inputs["mask"][:, 5:] = 0
    onnxdbg.diagnose(ATTENTION, inputs).raise_if_failed(min_checked=1)


def test_a_cache_of_another_head_size_is_explained_under_the_documented_names():
    (finding,) = onnxdbg.diagnose(ATTENTION, step_of(5, size=8)).findings

    assert 'axis 3 of "keys" is 8, but a head has the size 16' in finding.message
    assert "past_key" in finding.message


def test_generated_inputs_take_the_size_of_a_head_from_the_attention():
    model = onnx.ModelProto.FromString(ATTENTION.SerializeToString())
    symbols = {"S": "sequence_length", "P": "past_sequence_length", "T": "total_sequence_length"}
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in symbols:
                axis.dim_param = symbols[axis.dim_param]

    for dims in (None, {"past_sequence_length": 3, "sequence_length": 1}):
        onnxdbg.diagnose(model, dims=dims).raise_if_failed(min_checked=1)


def test_expand_steps_into_the_body_and_the_node_tab_has_the_documentation():
    with onnxdbg.debug(ATTENTION, step_of(5)) as session:
        session.break_at("attention")
        session.resume()
        browser = Browser(session)
        node = browser.ask("node", graph="", index=6, frame="")
        text = browser.ask(
            "documentation", domain=node["domain"], op="GroupQueryAttention", opset=1
        )
        inside = session.step(expand=True).node
        session.break_at("#6/function/#3")

        assert (node["opset"], node["expandable"]) == (1, True)
        assert [line["role"] for line in node["inputs"]][:2] == ["query", "past_key"]
        assert "kv_num_heads: Number of attention heads" in text
        assert inside.address == "#6/function/#0"
        assert session.resume().node.address == "#6/function/#3"


def test_accuracy_level_is_a_note_with_its_measured_size():
    model, inputs = four_bits(4)
    exact, lowered = (run_plainly(one, inputs)["out0"] for one in (four_bits(0)[0], model))
    size = np.linalg.norm(lowered - exact) / np.linalg.norm(exact)
    report = onnxdbg.diagnose(model, inputs)

    assert report.ok
    assert "accuracy_level lets 1 node compute in int8" in report.notes[0]
    assert f"typically {size:.2g} of its size" in report.notes[0]
    assert onnxdbg.diagnose(*four_bits(0)).notes == []


@pytest.mark.parametrize(("level", "factor"), [(0, 1.001), (4, 1.05)])
def test_a_kernel_that_is_further_off_than_its_level_allows_is_found(level, factor):
    model, inputs = four_bits(level)
    right = run_plainly(model, inputs)["out0"]

    assert onnxdbg.compare(model, inputs, against={"out0": right}).ok
    assert names(onnxdbg.compare(model, inputs, against={"out0": right * factor}).findings[0]) == [
        "node"
    ]


def test_a_dump_without_the_lowered_node_itself_is_allowed_its_precision():
    model, inputs = four_bits(4)
    model.graph.node.append(helper.make_node("Exp", ["out0"], ["y"]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, None))

    assert onnxdbg.compare(model, inputs, against=run_plainly(model, inputs)).ok


def test_heavy_nodes_without_a_kernel_are_said_in_the_first_lines():
    model, inputs = four_bits(0)
    model.graph.node[0].input.extend(["", "order"])
    order = np.arange(128, dtype=np.int32) // 32
    model.graph.initializer.append(onnx.numpy_helper.from_array(order, "order"))
    model.graph.node.append(helper.make_node("Neg", ["out0"], ["y"]))
    model.graph.output[0].name = "y"
    report = onnxdbg.diagnose(model, inputs)

    assert "do about 100% of the arithmetic: MatMulNBits" in str(report).splitlines()[1]
    assert "lacks MatMulNBits with g_idx" in report.notes[0]


def test_a_kernel_that_is_registered_for_the_domain_is_used(monkeypatch):
    monkeypatch.setattr(registry, "CORRECTIONS", {})
    registry.corrects("SampleOp", domain="com.microsoft")(lambda x: x)
    registry.corrected_operator.cache_clear()  # another test may have found that it has none
    model = parse(
        "m (float[2] x) => (float[2] y) { y = com.microsoft.SampleOp(x) }", com_microsoft=1
    )
    try:
        onnxdbg.compare(model, [floats(1, 2)]).raise_if_failed(min_checked=1)
    finally:
        registry.corrected_operator.cache_clear()
