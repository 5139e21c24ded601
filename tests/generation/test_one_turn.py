"""A decoder without generate: its generated inputs, and a mask that does not fit its cache."""

import numpy as np
import pytest

import onnxdbg
from tests.generation.decoders import fused, standard
from tests.support import names, normal, run_plainly

ANONYMOUS = ("2, past, ", "2, P, "), ("[batch, total]", "[batch, T]")
LENGTHS_AS_INPUTS = (
    ("attention_mask, float", "attention_mask, int32[batch] seqlens_k, int32 total_len, float"),
    ("seqlens, total_,", "seqlens_k, total_len,"),
)


@pytest.mark.parametrize(
    "make",
    [
        lambda: standard(*ANONYMOUS),
        lambda: fused(*ANONYMOUS),
        lambda: fused(*ANONYMOUS, *LENGTHS_AS_INPUTS),
    ],
)
@pytest.mark.parametrize("dims", [None, {"P": 3, "tokens": 2}])
def test_generated_inputs_fit_each_other_whatever_the_dimensions_are_called(make, dims):
    onnxdbg.diagnose(make(), dims=dims).raise_if_failed(min_checked=1)


@pytest.mark.parametrize("make", [standard, fused])
@pytest.mark.parametrize("length", [4, 7])
def test_a_mask_of_the_wrong_length_is_one_finding_and_is_repaired_with_ones(make, length):
    cache = {f"past_{half}_{n}": normal(1, 2, 4, 16) for n in range(2) for half in ("key", "value")}
    right = {"input_ids": np.array([[3]]), "attention_mask": np.ones((1, 5), np.int64), **cache}
    report = onnxdbg.diagnose(make(), right | {"attention_mask": np.ones((1, length), np.int64)})
    repair = report.repair()

    (finding,) = report.findings
    assert names(finding)[0] in ("attention0", "visible")
    assert f"from length {length} to 5" in finding.remedy
    np.testing.assert_array_equal(
        run_plainly(repair.model, dict(repair.inputs))["logits"],
        run_plainly(make(), right)["logits"],
    )
