"""How the module is called, how its outputs are matched, and that it is left as it was."""

import copy
import dataclasses
import json
import random
import sys

import numpy as np
import pytest

pytest.importorskip("torch", reason="torch is missing: .ci/extras installs it")

import torch
from torch import nn

import onnxdbg
from onnxdbg._ui.cli import main
from tests.exports.exporting import Net, export, line_of, randn
from tests.exports.wrong import CASES

pytestmark = pytest.mark.needs("torch")


class Restless(Net):
    def __init__(self):
        super().__init__(nn.Sequential(nn.BatchNorm1d(8), nn.Dropout()))
        self.register_buffer("seen", torch.zeros(8))
        self.history, self.calls, self.fails = [], 0, False

    def forward(self, x):
        self.calls += 1
        self.history.append(random.random() + np.random.rand())
        self.seen += x.sum(0)
        self.cache = x.mul_(2)
        result = super().forward(x)
        if self.fails:
            raise RuntimeError("no luck")
        return result


def state_of(module):
    parts = list(module.modules())
    return {
        "tensors": {name: one.tolist() for name, one in module.state_dict().items()},
        "modes": [part.training for part in parts],
        "hooks": [[*part._forward_hooks, *part._forward_pre_hooks] for part in parts],
        "attributes": (module.calls, list(module.history), id(module.cache)),
        "gradients": [(one.requires_grad, one.grad) for one in module.parameters()],
        "chance": (torch.get_rng_state().tolist(), random.getstate(), str(np.random.get_state())),
        "grad_mode": torch.is_grad_enabled(),
    }


@pytest.mark.parametrize("fails", [False, True])
def test_the_module_and_the_inputs_are_left_as_they_were(fails, tmp_path):
    made = export(tmp_path, Restless().train())
    made.module.last.eval().register_forward_hook(lambda *arguments: None)
    made.module.fails, x = fails, randn(4, 8)
    before = state_of(made.module)

    if fails:
        with pytest.raises(onnxdbg.OnnxDbgError, match="RuntimeError: no luck"):
            made._replace(inputs={"x": x}).compared()
    else:
        assert made._replace(inputs={"x": x}).compared().findings

    assert state_of(made.module) == before
    assert torch.equal(x, randn(4, 8))


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    gap: torch.Tensor
    extra: None = None


class Pair(nn.Module):
    def __init__(self, packed=lambda total, gap: (total, gap)):
        super().__init__()
        self.packed = packed

    def forward(self, a, b, **options):
        return self.packed((a + b).tanh(), (a - b * options.get("scale", 3)).sin())


A, B = randn(2, 4), randn(2, 4, seed=1)


def exported_pair(folder, inputs=("a", "b"), outputs=("total", "gap")):
    path = folder / "pair.onnx"
    torch.onnx.export(Pair(), (A, B), path, dynamo=False, input_names=inputs, output_names=outputs)
    return path


@pytest.mark.parametrize(
    ("names", "inputs"),
    [
        (("a", "b"), {"b": B, "a": A.numpy()}),
        (("a", "b"), (A, B)),
        (("left", "right"), {"right": B.numpy(), "left": A.clone().requires_grad_()}),
        (("left", "right"), {"a": A, "b": B}),
        (("left", "b"), {"left": A, "b": B}),
        (("a", "b"), None),
    ],
)
def test_inputs_go_by_name_or_else_by_position(names, inputs, tmp_path):
    report = onnxdbg.compare_models(Pair(), exported_pair(tmp_path, names), inputs)

    report.raise_if_failed(min_checked=1)


def test_input_names_in_the_wrong_order_are_one_finding(tmp_path):
    path = exported_pair(tmp_path, inputs=("b", "a"))

    (finding,) = onnxdbg.compare_models(Pair(), path, {"a": A, "b": B}).findings

    assert "input_names" in finding.message


def test_a_pre_hook_on_the_module_gets_its_arguments(tmp_path):
    module = Pair()
    module.register_forward_pre_hook(lambda module, args: (args[0] / 255, args[1]))

    (finding,) = onnxdbg.compare_models(module, exported_pair(tmp_path), {"b": B, "a": A}).findings

    assert "/ 255" in line_of(finding)


def test_an_option_that_only_the_module_takes_reaches_it(tmp_path):
    inputs = {"a": A, "b": B, "scale": 2}

    (finding,) = onnxdbg.compare_models(Pair(), exported_pair(tmp_path), inputs).findings

    assert "b * options" in line_of(finding)


@pytest.mark.parametrize("outputs", [("total", "gap"), ("y0", "y1")])
@pytest.mark.parametrize(
    "packed",
    [lambda total, gap: {"gap": gap, "total": total}, lambda total, gap: [[total], gap], Result],
    ids=["mapping", "nested", "dataclass"],
)
def test_outputs_are_found_in_any_container(packed, outputs, tmp_path):
    path = exported_pair(tmp_path, outputs=outputs)

    onnxdbg.compare_models(Pair(packed), path, (A, B)).raise_if_failed(min_checked=1)


def test_outputs_in_another_order_are_a_finding(tmp_path):
    swapped = Pair(lambda total, gap: (gap, total))

    assert onnxdbg.compare_models(swapped, exported_pair(tmp_path), (A, B)).findings


class TakesADict(nn.Module):
    def forward(self, batch):
        return batch["a"] + batch["b"]


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (TakesADict(), r"wrap it in a torch.nn.Module whose forward\(self, a, b\)"),
        (Pair(lambda total, gap: "done"), "returns no tensor. Wrap it"),
        (Pair(lambda total, gap: total.sum()), "neither the names nor the shapes.* Wrap it"),
        (nn.LazyLinear(3), "lazy layers"),
        (Pair, "is a class"),
    ],
)
def test_what_cannot_be_matched_says_what_to_do(module, words, tmp_path):
    with pytest.raises(onnxdbg.OnnxDbgError, match=words):
        onnxdbg.compare_models(module, exported_pair(tmp_path), (A, B))


@pytest.fixture
def frozen(tmp_path):
    torch.manual_seed(0)
    return CASES["branch_not_taken_at_export"][0](tmp_path)


def test_the_worst_sample_is_examined(frozen):
    quiet, loud = {"x": randn(3, 8)}, frozen.inputs
    module, path, _ = frozen

    report = onnxdbg.compare_models(module, path, samples=iter([quiet, loud, quiet]), metric="kl")

    (finding,) = report.findings
    assert "x.abs().max() > 5" in line_of(finding)
    np.testing.assert_array_equal(finding.inputs["x"], loud["x"])
    assert not onnxdbg.compare_models(module, path, samples=[quiet, quiet], metric="top1").findings


def test_two_faults_are_two_findings(frozen):
    module = copy.deepcopy(frozen.module)
    module.first.weight.data *= 1.1

    first, second = frozen._replace(module=module).compared().findings

    assert first.source.module == "first"
    assert "x.abs().max() > 5" in line_of(second)


SCRIPT = """
import torch

class Mean(torch.nn.Module):
    def forward(self, x):
        return x.sum(0) / len(x)
"""


def test_the_command_line_builds_the_module_and_names_the_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path.copy())
    (tmp_path / "mean_net.py").write_text(SCRIPT)
    exec(SCRIPT, names := {})
    np.savez("inputs.npz", **export(tmp_path, names["Mean"]()).inputs)
    command = "compare-models mean_net.py:Mean() model.onnx --inputs inputs.npz --json"

    assert main(command.split()) == 1

    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert finding["source"] == {"file": str(tmp_path / "mean_net.py"), "line": 6, "module": None}
