"""Exports that are right give no finding, and their layers align."""

import numpy as np
import pytest

pytest.importorskip("torch", reason="torch is missing: .ci/extras installs it")

import torch
from torch import nn

import onnxdbg
from tests.exports.exporting import Net, export, randn
from tests.exports.wrong import Attention, Images, Recurrent, Twice

pytestmark = pytest.mark.needs("torch")


class InPlace(Net):
    def forward(self, x):
        h = self.first(x).relu_()
        h[:, :2] = 0.5
        h += x
        return self.last(h)


class SameBranch(Net):
    def forward(self, x):
        h = self.first(x)
        if x.isfinite().all():
            h = h.tanh()
        return self.last(h)


class Noisy(Net):
    def forward(self, x):
        h = self.first(x)
        return self.last(h + torch.randn_like(h))


class Masked(Net):
    def forward(self, x):
        scores = self.first(x).masked_fill(x < -1, torch.finfo(x.dtype).min)
        return self.last(scores.softmax(-1)), scores.argmax(-1), x.topk(3).indices


def images(*layers):
    return Images(nn.Sequential(*layers)), randn(2, 3, 12, 12)


def encoder():
    return Net(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)), randn(2, 5, 8)


MODULES = {
    "folded_batch_norm": lambda: images(nn.ConvTranspose2d(4, 4, 2, 2), nn.BatchNorm2d(4)),
    "other_norms": lambda: images(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True)),
    "resampling": lambda: images(nn.Upsample(scale_factor=2, mode="bicubic"), nn.AvgPool2d(3)),
    "transformer": encoder,
    "attention": lambda: (Attention(),),
    "called_twice": lambda: (Twice(nn.Linear(8, 8)),),
    "lstm": lambda: (Recurrent(nn.LSTM(8, 4, 2, bidirectional=True)),),
    "gru": lambda: (Recurrent(nn.GRU(8, 8)),),
    "weight_norm": lambda: (Net(nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))),),
    "in_place": lambda: (InPlace(),),
    "same_branch": lambda: (SameBranch(),),
    "random": lambda: (Noisy(),),
    "masked": lambda: (Masked(),),
    "float64": lambda: (Net(nn.Tanh()).double(), randn(3, 8).double()),
    "float16": lambda: (Net(nn.LayerNorm(8)).half(), randn(3, 8).half()),
}


@pytest.mark.parametrize(
    ("kind", "dynamo"),
    [
        *((kind, False) for kind in MODULES),
        *((kind, True) for kind in ("folded_batch_norm", "called_twice")),
    ],
)
def test_no_finding(kind, dynamo, tmp_path):
    torch.manual_seed(0)
    module, *traced = MODULES[kind]()

    report = export(tmp_path, module.eval(), *traced, dynamo=dynamo).compared()

    assert not report.findings, report
    assert kind == "random" or "weighted layers (100%)" in str(report)


def test_the_tail_of_gelu_is_rounding(tmp_path):
    """PyTorch's kernel is off by up to 10 ulps of 1 there."""
    module = nn.Sequential(nn.GELU(), nn.LeakyReLU())
    made = export(tmp_path, module, torch.linspace(-6, -2, 100_000))
    module[1].negative_slope = 0.5

    assert [finding.source.module for finding in made.compared().findings] == ["1"]


class Best(nn.Module):
    def forward(self, x):
        return x.gather(1, x.relu().topk(6).indices)


def test_another_order_of_equal_elements_is_a_note(tmp_path):
    report = export(tmp_path, Best()).compared()

    assert not report.findings
    assert "only among equal elements" in str(report)


def test_attention_as_one_node(tmp_path):
    module, x = encoder()
    made = export(tmp_path, module.eval(), x, dynamo=True, opset_version=23)

    report = made.compared()

    assert "Attention" in set(report.to_pandas().op_type)
    assert "weighted layers (100%)" in str(report)
    assert not report.findings


def test_a_scripted_module_is_compared_too(tmp_path):
    made = export(tmp_path, Net(nn.Linear(8, 8)).eval())
    scripted = torch.jit.script(made.module)

    assert not made._replace(module=scripted).compared().findings
    made.module.middle.bias.data += 1
    (finding,) = made._replace(module=scripted).compared().findings
    assert "middle.bias" in finding.message


def test_a_given_tolerance_is_the_last_word(tmp_path):
    made = export(tmp_path, Net(nn.Linear(8, 8)).eval())
    made.module.middle.bias.data += 1e-3

    assert made.compared().findings
    assert not made.compared(tolerance=onnxdbg.Tolerance(atol=0.1)).findings


def test_a_quantised_file_is_one_finding_that_says_so(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    made = export(tmp_path, Net(nn.Linear(8, 8)).eval())
    quantize_dynamic(made.path, tmp_path / "int8.onnx")

    (finding,) = made._replace(path=tmp_path / "int8.onnx").compared().findings

    assert (finding.kind, "The graph is quantised." in finding.message) == ("drift", True)


def test_a_fault_of_the_runtime_is_not_blamed_on_the_export(tmp_path):
    """onnxruntime's MaxPool drops a NaN that PyTorch's keeps."""
    x = np.ones((1, 1, 4, 4), np.float32)
    made = export(tmp_path, nn.MaxPool2d(2), torch.from_numpy(x.copy()))
    x[0, 0, 1, 1] = np.nan

    findings = made._replace(inputs={"x": x}).compared().findings

    assert all(finding.suspect != "model" for finding in findings)
