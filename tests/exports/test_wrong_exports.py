"""Each kind of wrong export is one finding, at its module or its line."""

import onnx
import pytest

pytest.importorskip("torch", reason="torch is missing: .ci/extras installs it")

import torch
from torch import nn

from tests.exports.exporting import Net, export, line_of, without_metadata
from tests.exports.wrong import CASES

pytestmark = pytest.mark.needs("torch")


@pytest.mark.parametrize("kind", CASES)
def test_the_only_finding_names_the_place_and_the_cause(kind, tmp_path):
    make, blame, words = CASES[kind]
    torch.manual_seed(0)
    made = make(tmp_path)

    (finding,) = made.compared().findings
    (unaided,) = made._replace(path=without_metadata(onnx.load(made.path))).compared().findings

    assert finding.source.module == blame or blame in line_of(finding)
    assert words in finding.message
    if finding.source.file:
        assert unaided.source == finding.source


def test_an_attribute_and_the_weights_of_the_next_layer_are_two_findings(tmp_path):
    made = export(tmp_path, Net(nn.LeakyReLU()).eval())
    made.module.middle.negative_slope = 0.2
    made.module.last.weight.data *= 1.1

    assert [finding.source.module for finding in made.compared().findings] == ["middle", "last"]


def test_stale_convolutions_in_one_piece_are_not_said_to_have_each_others_attributes(tmp_path):
    module = nn.Sequential(nn.Conv1d(3, 3, 3, stride=2), nn.Conv1d(3, 2, 1))
    made = export(tmp_path, module.eval(), torch.randn(1, 3, 9))
    for layer in module:
        layer.reset_parameters()

    (finding,) = made.compared().findings

    assert "weights" in finding.message


def test_a_wrapper_s_own_layer_is_not_named_as_a_part_of_the_module(tmp_path):
    module = Net(nn.ReLU()).eval()
    made = export(tmp_path, nn.Sequential(module, nn.Softmax(-1)))

    (finding,) = made._replace(module=module).compared().findings

    assert "computes Softmax, which the module does not" in finding.message
    assert finding.source.module is None
    assert "return self.last" in line_of(finding)
