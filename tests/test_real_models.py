import warnings

import numpy as np
import onnx
import pytest
from onnx.reference.ops.op_matmul import MatMul as UpstreamMatMul

import onnxdbg
from onnxdbg._api.view import unwrap
from onnxdbg._runtimes.ort_runner import OrtRunner
from tests import real_models
from tests.support import names, parse, run_repaired, unavailable


@pytest.mark.parametrize("name", list(real_models.MODELS))
def test_a_healthy_model_has_no_finding_and_is_really_compared(name, request):
    path, inputs = request.getfixturevalue(name)
    # diagnose finds all that compare does, and more.
    report = onnxdbg.diagnose(path, inputs)
    rows = [row for row in unwrap(report).rows if row.node.op_type != "Constant"]
    compared = {row.node.address for row in rows if row.verdict == "agree"}
    nodes = onnx.load(path, load_external_data=False).graph.node

    assert report.ok, report
    repair = report.repair()
    assert (repair.changes, repair.options, repair.report.ok) == ([], {}, True)
    assert repair.model.graph.node == nodes
    assert all(np.array_equal(repair.inputs[key], inputs[key]) for key in inputs)
    assert len(compared) >= 0.97 * sum(node.op_type != "Constant" for node in nodes)
    if name == "kokoro":
        assert any(
            "which is rounding" in note and "amplified most by" in note for note in report.notes
        )


@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "piper", "distilgpt2"])
def test_a_healthy_model_has_no_finding_at_other_sizes(name, request):
    report = onnxdbg.diagnose(*request.getfixturevalue(name), probe=True)
    assert report.ok, report
    assert "batch" in report.notes[-1].removeprefix("Probed without a finding")


def test_one_node_that_is_a_thousandth_off_is_the_one_finding(minilm):
    target = "/encoder/layer.3/attention/self/MatMul_1"

    class MatMul(UpstreamMatMul):
        def _run(self, a, b):
            (product,) = super()._run(a, b)
            return (product * np.float32(1.001 if self.onnx_node.name == target else 1),)

    report = onnxdbg.compare(*minilm, runtime=onnxdbg.runtime("reference", new_ops=[MatMul]))
    assert [names(finding) for finding in report.findings] == [[target]]


def test_the_html_report_of_minilm_and_its_int8_form_is_under_3_mb(minilm, minilm_int8, tmp_path):
    onnxdbg.compare_models(minilm[0], *minilm_int8).to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 3e6


def test_without_corrections_kokoros_grouped_deconvolutions_are_named(kokoro):
    report = onnxdbg.compare(*kokoro, runtime=onnxdbg.runtime("reference", corrections=False))
    mismatches = [finding.nodes[0] for finding in report.findings if finding.kind == "mismatch"]
    assert [node.op_type for node in mismatches] == ["ConvTranspose"] * 3


@pytest.mark.parametrize("name", ["minilm", "piper", "distilgpt2"])
def test_generated_inputs_run_a_real_model(name, request):
    trace = onnxdbg.record(request.getfixturevalue(name)[0])
    assert trace.error is None
    assert all(np.isfinite(output).all() for output in trace.outputs.values())


def test_every_node_from_the_transformer_optimiser_is_checked(minilm, tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    path, inputs = minilm
    fused = optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=0)
    fused.save_model_to_file(str(tmp_path / "fused.onnx"))
    trace = onnxdbg.record(tmp_path / "fused.onnx", inputs)

    checked = {step.node.op_type for step in trace if step.runtime == "reference"}
    assert {"Attention", "SkipLayerNormalization", "EmbedLayerNormalization"} <= checked
    expected = onnxdbg.record(path, inputs).outputs["last_hidden_state"]
    np.testing.assert_allclose(trace.outputs["last_hidden_state"], expected, atol=1e-4)
    for given in (inputs, None):
        onnxdbg.diagnose(tmp_path / "fused.onnx", given).raise_if_failed(min_checked=1)


def test_a_token_id_beyond_the_vocabulary_is_traced_to_the_input_and_the_source(distilgpt2):
    path, inputs = distilgpt2
    ids = inputs["input_ids"].copy()
    ids[1, 5] = 60000
    (finding,) = onnxdbg.diagnose(path, inputs | {"input_ids": ids}).findings
    source = finding.nodes[0].source

    assert (finding.kind, finding.nodes[0].op_type) == ("error", "Gather")
    assert 'the input "input_ids", which is 60000 at [1, 5]' in finding.message
    assert "-50257 to 50256" in finding.message
    assert source.file.endswith("modeling_gpt2.py")
    assert source.module == "model.transformer.wte"
    assert f"modeling_gpt2.py:{source.line}" in str(finding)


def test_an_optimiser_fault_inside_a_real_model_is_found_in_few_runs(minilm, monkeypatch):
    path, inputs = minilm
    model = onnx.load(path)
    nodes = model.graph.node
    position = next(i for i, node in enumerate(nodes) if node.name == "/encoder/layer.2/output/Add")
    value = nodes[position].output[0]
    # Adds a multiple of (1 / n) * n in integers, which is 0 until it is rewritten as n / n.
    planted = parse("""m () => () <int64 one = {1}> {
        n = Add(input_ids, one)  more = Abs(n)
        [div] half = Div(one, n)  [mul] nothing = Mul(half, more)
        as_float = Cast<to = 1>(nothing)  column = Unsqueeze<axes = [2]>(as_float)
        scaled = Mul(before, column)  after = Add(before, scaled) }""").graph
    nodes[position].output[0], planted.node[-1].output[0] = "before", value
    planted.node[-2].input[0] = nodes[position].input[0]
    for node in reversed(planted.node):
        nodes.insert(position + 1, node)
    model.graph.initializer.extend(planted.initializer)
    runs = []
    request = OrtRunner._request

    def counting(self, worker, message):
        if "session" not in message:  # a node alone is no run of the model
            runs.append(message)
        return request(self, worker, message)

    monkeypatch.setattr(OrtRunner, "_request", counting)
    (finding,) = onnxdbg.diagnose(model, inputs).findings

    assert (finding.optimizer, names(finding)) == ("DivMulFusion", ["div", "mul"])
    assert "disabled_optimizers=['DivMulFusion'])\nThat cures the model" in finding.message
    assert len(runs) <= 40


@pytest.fixture(scope="module")
def torch():
    try:
        return real_models.import_torch()[0]
    except real_models.Unavailable as error:
        unavailable(str(error))


def export_block(torch, path, **options):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = torch.nn.Linear(4, 4)

        def forward(self, x):
            positions = torch.arange(int(x.shape[1]), dtype=x.dtype)
            return self.proj(x) + positions.unsqueeze(-1) * x.mean()

    model = torch.nn.Sequential(torch.nn.Sequential(Block()), torch.nn.Tanh()).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.ones(1, 7, 4),), path, input_names=["x"], **options)
    return Block.forward.__code__.co_firstlineno + 2


OLDER = {"dynamo": False, "verbose": True, "dynamic_axes": {"x": {1: "length"}}}


@pytest.mark.parametrize("options", [OLDER, {"verbose": False}], ids=["older", "default"])
def test_both_exporters_give_source_lines_to_read_and_to_break_at(torch, tmp_path, options):
    line = export_block(torch, tmp_path / "model.onnx", **options)
    session = onnxdbg.debug(tmp_path / "model.onnx", [np.ones((1, 7, 4))])
    by_module = session.break_at("0.0.proj", op_type="MatMul")
    source = session.resume().node.source

    assert (source.file, source.line, source.module) == (__file__, line, "0.0.proj")
    by_module.remove()
    session.break_at(f"test_real_models.py:{line}", op_type="Mul")
    assert session.resume().node.op_type == "Mul"


def test_a_length_fixed_by_int_names_the_constant(torch, tmp_path):
    export_block(torch, tmp_path / "model.onnx", **OLDER)
    (finding,) = onnxdbg.diagnose(tmp_path / "model.onnx", dims={"length": 5}).findings
    failing, constant = finding.nodes

    assert (failing.op_type, constant.op_type) == ("Add", "Constant")
    assert "That fits length = 7" in finding.message
    assert constant.name in finding.message


def causal_attention(torch):
    class Attention(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.project = torch.nn.Linear(16, 48)

        def forward(self, x):
            batch, length = x.shape[0], int(x.shape[1])
            x = x + torch.arange(length, dtype=x.dtype).unsqueeze(-1) / 10
            q, k, v = self.project(x).view(batch, length, 3, 4, 4).permute(2, 0, 3, 1, 4)
            later = torch.ones(length, length, dtype=torch.bool).triu(1)
            scores = (q @ k.transpose(-1, -2)).masked_fill(later, -torch.inf)
            return (scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, 16)

    return Attention()


def encoder(torch):
    layer = torch.nn.TransformerEncoderLayer(16, 4, 32, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def with_fixed_sizes(torch, tmp_path, make, options, batch):
    torch.manual_seed(0)
    module, path = make(torch).eval(), tmp_path / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.randn(batch, 7, 16),), path, input_names=["x"], **options)
    return module, path


@pytest.mark.parametrize("make", [encoder, causal_attention])
@pytest.mark.parametrize("options", [OLDER, {"verbose": False}], ids=["older", "default"])
def test_a_repaired_export_matches_pytorch_at_other_lengths(torch, tmp_path, make, options):
    module, path = with_fixed_sizes(torch, tmp_path, make, options, batch=2)
    repair = onnxdbg.diagnose(path, [torch.randn(2, 5, 16)]).repair()

    assert repair.report.ok, repair
    assert len(repair.changes) == 1
    for length in (3, 14, 33):
        x = torch.randn(2, length, 16)
        (ours,) = run_repaired(repair, {"x": x.numpy()}).values()
        np.testing.assert_allclose(ours, module(x).detach(), atol=1e-5)


def masked_bert(torch):
    from transformers import BertConfig, BertModel

    class Bert(BertModel):
        def forward(self, x):
            return super().forward(inputs_embeds=x, attention_mask=x[..., 0] > 0)[0]

    sizes = {"num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 32}
    return Bert(BertConfig(vocab_size=8, hidden_size=16, initializer_range=0.5, **sizes))


@pytest.mark.parametrize("make", [encoder, masked_bert])
@pytest.mark.parametrize("options", [OLDER, {"verbose": False}], ids=["older", "default"])
def test_an_export_with_a_batch_of_one_matches_pytorch_on_others(torch, tmp_path, make, options):
    module, path = with_fixed_sizes(torch, tmp_path, make, options, batch=1)
    repair, x = onnxdbg.diagnose(path, [torch.rand(3, 7, 16)]).repair(), torch.randn(5, 7, 16)
    x[:, 0, 0] = 1  # so that no row is masked entirely

    (ours,) = run_repaired(repair, {"x": x.numpy()}).values()
    np.testing.assert_allclose(ours, module(x).detach(), atol=1e-4)
