from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from onnxdbg._runtimes.corrections import corrected_operator
from onnxdbg._runtimes.corrections.registry import CORRECTIONS
from tests.corrections.nodes import floats
from tests.corrections.sweep.draw import GENERATORS
from tests.corrections.sweep.known import KNOWN

DOCS = Path(__file__).parents[2] / "docs" / "operators.md"
CORRECTED = {op_type for _, op_type in CORRECTIONS}


@pytest.mark.parametrize(
    ("domain", "op_type", "opset"),
    [("", "LogSoftmax", 13), ("", "Resize", 9), ("", "Relu", 14), ("custom", "Div", 14)],
)
def test_there_is_no_correction_outside_its_opsets_and_domain(domain, op_type, opset):
    assert corrected_operator(domain, op_type, opset) is None


def test_a_correction_that_uses_upstream_logs_one_begin_and_one_done():
    messages = []
    run_params = {
        "log": lambda pattern, *_: messages.append(pattern),
        "opsets": {"": 14},
        "new_ops": {},
    }
    node = helper.make_node("CumSum", ["x", "axis"], ["y"])

    corrected_operator("", "CumSum", 14)(node, run_params).run(floats(1, 2), np.array(0))

    assert [message.split()[1] for message in messages] == ["begin", "done"]


def test_every_corrected_operator_is_in_the_sweep():
    assert CORRECTED - set(GENERATORS) == set()


def test_the_docs_list_every_correction_and_every_known_disagreement():
    corrections, disagreements = DOCS.read_text(encoding="utf-8").split("## Disagreements")
    words = corrections.replace(",", " ").split()

    assert [op_type for op_type in CORRECTED if op_type not in words] == []
    assert [known.title for known in KNOWN if f"| {known.title} |" not in disagreements] == []
