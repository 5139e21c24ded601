"""compare_models(generate=N), held against two plain decoding loops."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import onnxdbg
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
from tests.support import names, needs_newer

pytestmark = needs_newer("onnxruntime", "1.22", "takes no empty cache in every kernel")


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), -1, keepdims=True)


def as_function(model):
    return lambda input_ids, attention_mask: in_one_pass(model, input_ids, attention_mask)


def test_two_forms_of_one_decoder_agree():
    report = onnxdbg.compare_models(fused(), standard(), PROMPT, generate=8)

    assert report.ok, report
    assert report.to_dict()["generation"]["departs_at"] is None


def test_a_window_is_that_node_alone_in_the_first_turn_that_it_cuts():
    report = onnxdbg.compare_models(fused(), windowed(6), PROMPT, generate=8)
    gaps = np.abs(generate_plainly(fused(), 8) - generate_plainly(windowed(6), 8)).max(-1)

    (finding,) = report.findings
    assert (names(finding), finding.turn) == (["attention1"], np.argmax(gaps > 1e-4))
    with onnxdbg.debug(windowed(6), finding.inputs) as session:
        session.goto("attention1")
        assert session["past_key_1"].shape[2] == 3 + finding.turn


def test_the_turn_its_tokens_margins_and_divergence_are_those_of_plain_loops():
    models = fused(), in_four_bits(fused())
    prompt = np.array([[1, 7, 30]])
    report = onnxdbg.compare_models(*models, prompt, generate=8)
    a, b = (generate_plainly(model, 8, prompt) for model in models)
    generation = report.to_dict()["generation"]

    turn = generation["departs_at"]
    theirs, ours = a[turn].argmax(), b[turn].argmax()
    assert turn == np.argmax(a.argmax(-1) != b.argmax(-1))
    assert generation["tokens"]["baseline"] == a.argmax(-1).tolist()
    assert generation["tokens"]["candidate"][turn] == ours != theirs
    assert generation["margins"]["baseline"][turn] == pytest.approx(a[turn, theirs] - a[turn, ours])
    kl = (np.exp(log_softmax(a)) * (log_softmax(a) - log_softmax(b))).sum(-1)
    assert generation["kl"][: turn + 1] == pytest.approx(kl[: turn + 1], rel=1e-3)
    assert str(report).startswith(f"In turn {turn}, the baseline chooses token {theirs},")
    assert report.findings[0].nodes[0].op_type == "MatMulNBits"


@pytest.mark.parametrize("turn", [1, 3])
def test_an_overflow_that_onnxruntime_hides_is_found_in_its_turn(turn):
    models = with_squares(turn, half=False), with_squares(turn, half=True)
    (finding,) = onnxdbg.compare_models(*models, PROMPT, generate=6).findings

    assert (finding.turn, names(finding)[0]) == (turn, "square")
    assert "overflows float16" in finding.message


def test_an_overflow_that_onnxruntime_hides_is_found_against_a_function():
    baseline = as_function(with_squares(3, half=False))
    report = onnxdbg.compare_models(baseline, with_squares(3, half=True), PROMPT, generate=6)

    assert [(one.turn, names(one)[0]) for one in report.findings] == [(3, "square")]


def test_an_overflow_is_repaired_though_a_removed_value_has_left_its_annotation():
    baseline, candidate = with_squares(3, half=False), with_squares(3, half=True)
    for node in candidate.graph.node:
        for field in (node.input, node.output):
            field[:] = [f"{name}16" if name == "squares" else name for name in field]
    stale = helper.make_tensor_value_info("squares", TensorProto.FLOAT16, None)
    candidate.graph.value_info.append(stale)
    repair = onnxdbg.compare_models(baseline, candidate, PROMPT, generate=6).repair()

    assert "The target is met" in str(repair)
    assert onnxdbg.diagnose(repair.model, PROMPT, generate=6).ok


def test_a_candidate_that_fails_in_a_later_turn_is_diagnosed_there():
    broken = fused(("Shape(attention_mask)", "Shape(input_ids)"))
    (finding,) = onnxdbg.compare_models(fused(), broken, PROMPT, generate=4).findings
    assert (finding.kind, finding.turn, names(finding)) == ("error", 1, ["attention0"])


def test_a_function_without_a_cache_shows_a_fault_of_the_candidates_cache():
    baseline = as_function(healthy := standard())
    broken = standard(("Add(counted, cached)", "Identity(counted)"))
    assert onnxdbg.compare_models(baseline, healthy, PROMPT, generate=4).ok
    (finding,) = onnxdbg.compare_models(baseline, broken, PROMPT, generate=4).findings
    assert (finding.turn, names(finding)[0]) == (1, "count")


def test_a_repair_meets_its_target_over_the_whole_generation():
    report = onnxdbg.compare_models(fused(), in_four_bits(fused()), PROMPT, generate=6, metric="kl")
    before = np.mean(report.to_dict()["generation"]["kl"])
    repair = report.repair()
    generation = repair.report.to_dict()["generation"]
    after = np.mean(generation["kl"])

    assert "The target is met" in str(repair)
    assert after <= before / 2
    assert f"(mean of 6 turns) was {before:.3g} and is now {after:.3g}" in str(repair)
    assert ("still chooses another token" in str(repair)) == (generation["departs_at"] is not None)


def test_a_repair_can_aim_at_the_baselines_tokens():
    prompt, candidate = np.array([[1, 7, 30]]), in_four_bits(fused())
    report = onnxdbg.compare_models(fused(), candidate, prompt, generate=8, metric="top1")
    repair = report.repair(target=0)

    expected, before, after = (
        generate_plainly(model, 8, prompt).argmax(-1).tolist()
        for model in (fused(), candidate, repair.model)
    )
    assert after == expected != before
    assert "chooses the baseline's tokens in 8 turns" in str(repair)


def test_samples_are_refused():
    with pytest.raises(onnxdbg.OnnxDbgError, match="one prompt"):
        onnxdbg.compare_models(fused(), fused(), samples=[PROMPT], generate=2)
