"""diagnose(generate=N) on small decoders, healthy and with one fault each."""

import json

import numpy as np
import pytest

import onnxdbg
from onnxdbg._ui.cli import main
from tests.generation.decoders import (
    PROMPT,
    fused,
    generate_plainly,
    in_four_bits,
    in_one_pass,
    standard,
    windowed,
    with_squares,
)
from tests.support import case, names, needs_newer

pytestmark = needs_newer("onnxruntime", "1.22", "takes no empty cache in every kernel")

OFFSET = "[offset] at = Add(counted, cached)"
GIVE = "[give_values1] present_value_1 = Identity(values1)"
RESTARTS = (OFFSET, "[offset] at = Identity(counted)")
ONLY_NEW = (
    *((f"Identity(keys{n})", f"Identity(kturned{n})") for n in range(2)),
    *((f"Identity(values{n})", f"Identity(vh{n})") for n in range(2)),
    ("And(before, unpadded)", "Identity(before)"),
)


def in_eight_bits(scale):
    return standard(
        (
            GIVE,
            f"""step = Constant<value_float = {scale}>()
            centre = Constant<value = int8 {{0}}>()
            [store] stored = QuantizeLinear(values1, step, centre)
            [give_values1] present_value_1 = DequantizeLinear(stored, step, centre)""",
        )
    )


HEALTHY = {
    "standard": standard,
    "fused": fused,
    "a sliding window": lambda: windowed(6),
    "four bits": lambda: in_four_bits(fused()),
    "only the last logits": lambda: standard(
        ("logits = MatMul(final,", "end = Slice(final, last, far, a1)  logits = MatMul(end,"),
        ("float[batch, tokens, 48] logits", "float[batch, 1, 48] logits"),
    ),
}
# The model, the first turn that shows its fault, a node that must be named, and what is said.
FAULTS = {
    "positions start again": (lambda: standard(RESTARTS), 1, "count", "gives position 0 where"),
    "positions stop growing": (
        lambda: standard(
            (OFFSET, "six = Constant<value_int = 6>()  most = Min(cached, six)  " + OFFSET),
            ("Add(counted, cached)", "Add(counted, most)"),
        ),
        *(4, "offset", "position 6 where one pass over the whole text gives 7"),
    ),
    "the causal mask ignores the cache": (
        lambda: standard(("Unsqueeze(at, a1)", "Unsqueeze(counted, a1)")),
        *(1, "mask0", "position 0"),
    ),
    "no causal mask": (
        lambda: standard(("And(before, unpadded)", "Identity(unpadded)")),
        *(0, "softmax0", "a token sees later ones"),
    ),
    "keys are put first": (
        lambda: standard(("(past_key_1, kturned1)", "(kturned1, past_key_1)")),
        *(1, "join_keys1", "in another way"),
    ),
    "keys are cached before their rotation": (
        lambda: standard(("Identity(keys1)", "Concat<axis = 2>(past_key_1, kh1)")),
        *(1, "give_keys1", "The new token's part agrees"),
    ),
    "the cache does not grow": (
        lambda: standard(("Identity(keys1)", "Identity(kturned1)"), ("y(values1)", "y(vh1)")),
        *(2, "give_keys1", "holds 1 token, though 5 came before"),
    ),
    "positions are counted from a cache that does not grow": (
        lambda: standard(*ONLY_NEW),
        *(2, "give_keys0", 'The cache "past_key_0" does not grow with the text: in turn 2 it'),
    ),
    "the cache is clipped": (lambda: in_eight_bits(0.005), 1, "give_values1", '"past_value_1"'),
    "keys and values are swapped": (
        lambda: fused(("past_key_1, past_value_1, seq", "past_value_1, past_key_1, seq")),
        *(1, "attention1", 'makes "present_key_1" from "past_value_1"'),
    ),
    "a layer reads another's cache": (
        lambda: fused(("past_key_1, past_value_1, seq", "past_key_0, past_value_0, seq")),
        *(1, "attention1", 'makes "present_key_1" from "past_key_0"'),
    ),
    "only the new tokens are counted": (
        lambda: fused(("ones = ReduceSum<keepdims = 0>(attention_mask, a1)", NEW_TOKENS)),
        *(1, "last_place", "is 0. With 5 tokens so far, it should be 4"),
    ),
    "the total is not extended": (
        lambda: fused(("Shape(attention_mask)", "Shape(input_ids)")),
        *(1, "attention0", "Cached tokens would be overwritten"),
    ),
}
NEW_TOKENS = "ones = Shape<start = 1>(input_ids)"


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_decoder_has_no_finding_and_says_what_onnxruntime_says(name):
    model = HEALTHY[name]()
    report = onnxdbg.diagnose(model, PROMPT, generate=8)

    report.raise_if_failed(min_checked=1)
    tokens = report.to_dict()["generation"]["tokens"]["cache"]
    assert tokens == generate_plainly(model, 8).argmax(-1).tolist()


@pytest.mark.parametrize(
    "inputs",
    [
        None,
        {
            "input_ids": [[0, 0, 5, 7], [3, 14, 15, 9]],
            "attention_mask": [[0, 0, 1, 1], [1, 1, 1, 1]],
        },
    ],
)
def test_a_generated_prompt_and_a_padded_batch_raise_no_alarm(inputs):
    onnxdbg.diagnose(standard(), inputs, generate=4).raise_if_failed()


def test_left_padding_is_a_finding_with_group_query_attention_and_the_reason_is_given():
    inputs = {"input_ids": [[0, 0, 5, 7]], "attention_mask": [[0, 0, 1, 1]]}
    (finding,) = onnxdbg.diagnose(fused(), inputs, generate=2).findings

    assert "cannot skip padding on the left" in finding.message


def test_a_cache_of_one_window_gives_what_a_full_cache_gives():
    model = windowed(6, "sliding_window_cache = 1, ")
    report = onnxdbg.diagnose(model, PROMPT, generate=8)

    report.raise_if_failed(min_checked=1)
    onnxdbg.diagnose(model).raise_if_failed(min_checked=1)
    tokens = report.to_dict()["generation"]["tokens"]["cache"]
    assert tokens == generate_plainly(windowed(6), 8).argmax(-1).tolist()


@pytest.mark.parametrize(("slot", "ok"), [(-1, True), (0, False)])
def test_only_the_used_part_of_a_windowed_cache_is_compared(slot, ok, tmp_path):
    model = windowed(6, "sliding_window_cache = 1, ")
    cache = np.zeros((1, 2, 6, 16), np.float32)
    inputs = {f"past_{half}_{n}": cache for half in ("key", "value") for n in (0, 1)}
    inputs |= {**PROMPT, "attention_mask": np.ones_like(PROMPT["input_ids"])}
    outputs = dict(onnxdbg.record(model, inputs).outputs)
    outputs["present_key_1"] = outputs["present_key_1"].copy()
    outputs["present_key_1"][0, 0, slot] = 1e35
    np.savez(tmp_path / "dump.npz", **inputs, **outputs)

    assert onnxdbg.compare(model, against=tmp_path / "dump.npz").ok == ok


def test_a_cache_that_is_stored_in_lower_precision_is_a_note():
    halved = standard(
        (GIVE, "[store] s16 = Cast<to = 10>(values1)  present_value_1 = Cast<to = 1>(s16)")
    )
    for model in (halved, in_eight_bits(0.05)):
        report = onnxdbg.diagnose(model, PROMPT, generate=6)
        assert report.ok, report
        assert "rounding of the cache, as at" in report.notes[1]
        assert '"store"' in report.notes[1]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_of_the_cache_is_one_finding_in_its_first_turn(name):
    make, turn, node, words = FAULTS[name]
    (finding,) = onnxdbg.diagnose(make(), PROMPT, generate=8).findings

    assert (finding.turn, finding.suspect) == (turn, "model")
    assert node in names(finding)
    assert words in finding.message
    assert "must be at least" not in finding.message  # which would be advice to change the cache


@pytest.mark.parametrize(
    "change",
    [
        ("[cosines] c = Gather(cos, at)", "far_ = Add(counted, total_)  c = Gather(cos, far_)"),
        ("Mul(scores1, quarter)", "Div(scores1, length)"),
    ],
    ids=["positions", "a scale"],
)
def test_what_depends_on_the_texts_length_is_not_blamed_on_the_causal_mask(change):
    model = standard(change, ("h0 = Gather", "length = Cast<to = 1>(total_)  h0 = Gather"))
    (finding,) = onnxdbg.diagnose(model, PROMPT, generate=4).findings

    assert finding.turn == 0
    assert "depends on how long the whole text is" in finding.message
    assert "causal" not in finding.message
    assert "that turn" not in finding.message


def test_a_cache_that_is_handed_on_unchanged_is_the_cause_and_the_position_its_effect():
    unchanged = [
        (f"Identity({half}s{n})", f"Identity(past_{half}_{n})")
        for half in ("key", "value")
        for n in range(2)
    ]
    (finding,) = onnxdbg.diagnose(standard(*unchanged, ONLY_NEW[-1]), PROMPT, generate=3).findings

    first, _, then, *_ = finding.message.splitlines()
    assert first.endswith(
        "does not grow with the text: in turn 1 it holds 0 tokens, though 4 came before."
    )
    assert "position 0 where one pass over the whole text gives 4" in then
    assert (names(finding)[0], finding.remedy) == ("give_keys0", None)


@pytest.mark.parametrize("turn", [1, 3])
def test_an_overflow_that_onnxruntime_hides_is_found_in_a_middle_turn(turn):
    (finding,) = onnxdbg.diagnose(with_squares(turn, half=True), PROMPT, generate=6).findings

    assert (finding.kind, finding.turn, names(finding)[0]) == ("nonfinite", turn, "square")


def test_a_late_failure_has_the_inputs_that_open_its_turn():
    (finding,) = onnxdbg.diagnose(fused(), PROMPT, generate=30).findings

    assert (finding.kind, finding.turn, finding.remedy) == ("error", 21, None)
    assert finding.inputs["past_key_0"].shape == (1, 2, 24, 16)
    with onnxdbg.debug(fused(), finding.inputs) as session:
        assert session.resume().node.name == "attention0"


def test_the_repair_of_positions_generates_as_the_healthy_model_does():
    broken = standard(RESTARTS)
    repair = onnxdbg.diagnose(broken, PROMPT, generate=6).repair()

    assert repair.report.ok
    expected = generate_plainly(standard(), 12)
    np.testing.assert_allclose(generate_plainly(repair.model, 12), expected, atol=1e-5)
    assert np.abs(generate_plainly(broken, 12) - expected).max() > 0.1


def with_a_dynamic_quantiser(*changes):
    """The shift widens its range, so that a turn and one pass differ by a few percent."""
    stored = """shift = Constant<value_float = 30.0>()
        shifted = Add(final, shift)
        bytes, step, centre = DynamicQuantizeLinear(shifted)
        coarse = DequantizeLinear(bytes, step, centre)
        rounded = Sub(coarse, shift)
        [head_] logits = MatMul(rounded,"""
    return standard(("[head_] logits = MatMul(final,", stored), *changes)


def test_positions_are_repaired_though_quantisation_keeps_the_logits_apart():
    repair = onnxdbg.diagnose(with_a_dynamic_quantiser(RESTARTS), PROMPT, generate=6).repair()

    assert repair.report.ok
    expected = generate_plainly(with_a_dynamic_quantiser(), 6)
    np.testing.assert_allclose(generate_plainly(repair.model, 6), expected, atol=1e-5)


def test_no_remedy_is_offered_that_leaves_the_cache_inconsistent():
    model = with_a_dynamic_quantiser(RESTARTS, ("(past_key_1, kturned1)", "(kturned1, past_key_1)"))
    (finding,) = onnxdbg.diagnose(model, PROMPT, generate=6).findings

    assert (names(finding)[0], finding.remedy) == ("count", None)


def test_the_note_on_rounding_gives_the_logits_relative_error():
    model = with_a_dynamic_quantiser()
    cached = generate_plainly(model, 2)
    text = np.append(PROMPT["input_ids"], [[cached[0].argmax()]], 1)
    whole = in_one_pass(model, text, np.ones_like(text))[0, -2:]
    error = max(np.linalg.norm(cached - whole, axis=1) / np.linalg.norm(whole, axis=1))

    note = onnxdbg.diagnose(model, PROMPT, generate=2).notes[1]
    assert f"a relative error of up to {100 * error:.3g}%," in note


def test_a_runtime_that_goes_wrong_only_later_is_caught_where_it_begins():
    from onnx.reference.ops.op_softmax import Softmax as Upstream

    class Softmax(Upstream):
        def _run(self, x, axis=-1):
            (p,) = super()._run(x, axis)
            return (
                p * np.float32(1.01 if x.shape[-1] > 8 and self.onnx_node.name[-1] == "1" else 1),
            )

    runtime = onnxdbg.runtime("reference", new_ops=[Softmax])
    (finding,) = onnxdbg.diagnose(standard(), PROMPT, runtime=runtime, generate=12).findings
    assert (finding.kind, finding.turn, names(finding)) == ("mismatch", 5, ["softmax1"])


def test_the_command_line_prints_the_turn_and_the_generation(capsys):
    model, inputs = map(str, case("cache_forgets_position"))
    assert main(["diagnose", model, "--inputs", inputs]) == 0
    capsys.readouterr()
    assert main(["diagnose", model, "--inputs", inputs, "--generate", "6", "--json"]) == 1

    report = json.loads(capsys.readouterr().out)
    generation = report["generation"]
    assert report["findings"][0]["turn"] == 1
    assert len(generation["kl"]) == generation["turns"] == 6
    same = [a == b for a, b in zip(*generation["tokens"].values(), strict=True)]
    assert generation["departs_at"] == same.index(False)


@pytest.mark.parametrize(
    ("model", "inputs", "turns", "words"),
    [
        (standard, PROMPT, -1, "a number of turns"),
        (standard, PROMPT, True, "a number of turns"),
        (standard, {}, 2, 'also needs "input_ids"'),
        (standard, {"input_ids": np.zeros((1, 0), int)}, 2, "A prompt is ids"),
        (standard, {**PROMPT, "attention_mask": [[1, 1, 1, 0]]}, 2, "Pad on the left"),
        (standard, {**PROMPT, "attention_mask": [[1, 1]]}, 2, r"need \[1, 4\]"),
        (lambda: standard(("[batch, tokens] input", "[batch, 4] input")), PROMPT, 2, "dynamic"),
        (lambda: case("reshape_baked_length")[0], None, 2, "one input of token ids"),
    ],
)
def test_what_is_needed_is_said(model, inputs, turns, words):
    with pytest.raises(onnxdbg.OnnxDbgError, match=words):
        onnxdbg.diagnose(model(), inputs, generate=turns)
