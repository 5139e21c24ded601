"""Each kind of wrong export is one finding, at its module or its line."""

import onnx
import pytest

pytest.importorskip("torch", reason="torch is missing: .ci/extras installs it")

import torch

from tests.exports.exporting import line_of, without_metadata
from tests.exports.wrong import CASES

pytestmark = pytest.mark.needs("torch")


@pytest.mark.parametrize("kind", CASES)
def test_the_only_finding_names_the_place_and_the_cause(kind, tmp_path):
    make, blame, words = CASES[kind]
    torch.manual_seed(0)
    export = make(tmp_path)

    (finding,) = export.compared().findings
    (unaided,) = export._replace(path=without_metadata(onnx.load(export.path))).compared().findings

    assert finding.source.module == blame or blame in line_of(finding)
    assert words in finding.message
    if finding.source.file:
        assert unaided.source == finding.source
