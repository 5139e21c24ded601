"""Two real providers: WebGPU on a software driver, and OpenVINO, which compiles its nodes."""

import json
import subprocess
import sys

import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._ui.cli import main
from tests.support import case, names, normal, parse

CPU, WEBGPU, OPENVINO = (f"{name}ExecutionProvider" for name in ("CPU", "WebGpu", "OpenVINO"))
# Neither provider has a kernel for Det.
WITH_DET = parse("""m (float[3,4,4] x) => (float[3] y) {
    [relu] a = Relu(x)  [add] b = Add(a, x)  [det] c = Det(b)  [neg] y = Neg(c) }""")


def providers_by_node(report):
    return report.to_pandas().set_index("node")["provider"].to_dict()


def short(minilm):
    path, inputs = minilm
    return path, {name: array[:1, :16] for name, array in inputs.items()}


def test_on_the_cpu_every_node_is_the_cpus_and_is_checked():
    report = onnxdbg.compare(WITH_DET, [normal(3, 4, 4)])

    assert set(providers_by_node(report).values()) == {CPU}
    assert report.to_dict()["counts"]["agree"] == 4


@pytest.mark.parametrize(
    ("name", "provider"), [("webgpu", WEBGPU), ("openvino_provider", OPENVINO)]
)
def test_a_node_that_falls_to_the_cpu_is_counted_apart(name, provider, request):
    against = request.getfixturevalue(name)
    against = against() if callable(against) else against
    report = onnxdbg.compare(WITH_DET, [normal(3, 4, 4)], against=against)

    assert providers_by_node(report) == dict.fromkeys(("relu", "add", "neg"), provider) | {
        "det": CPU
    }
    assert report.to_dict()["counts"] == {"agree": 3, "differ": 0, "unchecked": 1}
    assert report.to_dict()["providers"] == {provider: 3, CPU: 1}
    assert provider.removesuffix("ExecutionProvider") in str(report).splitlines()[1]
    assert "fell back to the CPU" in str(report)


def test_minilm_on_webgpu_has_no_finding(minilm, webgpu):
    report = onnxdbg.diagnose(*short(minilm), against=webgpu)
    table = report.to_pandas()

    assert report.ok, report
    assert set(table[table.op_type == "MatMul"].provider) == {WEBGPU}
    assert set(table[table.provider == CPU].verdict) <= {"unchecked", "agree"}
    assert (table[table.op_type == "Gather"].provider == CPU).any()


def test_minilm_on_the_openvino_provider_has_no_finding(minilm, openvino_provider):
    report = onnxdbg.diagnose(*short(minilm), against=openvino_provider())
    table = report.to_pandas()

    assert report.ok, report
    assert set(table[table.op_type == "MatMul"].provider) == {OPENVINO}
    assert any("compiles its nodes" in note and "skipped" in note for note in report.notes)


def test_a_dropout_that_vanishes_on_a_provider_that_compiles_is_found(openvino_provider):
    report = onnxdbg.diagnose(*case("dropout_training_removed"), against=openvino_provider())
    (finding,) = report.findings
    assert ("n5" in names(finding), finding.optimizer) == (True, "EliminateDropout")


def test_webgpus_sine_is_one_note_on_approximate_functions(webgpu):
    model = parse("m (float[256] x) => (y) { a = Sin(x)  b = Cos(x)  y = Add(a, b) }")
    report = onnxdbg.diagnose(model, [normal(256) * 3], against=webgpu)

    assert report.ok, report
    assert sum("approximate functions in 2 nodes" in note for note in report.notes) == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"providers": ("CPUExecutionProvider", {})}, "a provider with options is a pair"),
        ({"providers": ["CUDAExecutionProvider"]}, "is not available"),
        ({"plugins": "onnxruntime_ep_webgpu"}, "plugins takes a list"),
        ({"plugins": ["gone.so"]}, "neither a file nor the name of a module"),
    ],
)
def test_a_wrong_provider_is_an_error_and_no_finding(options, said):
    with pytest.raises(OnnxDbgError, match=said):
        onnxdbg.compare(WITH_DET, against=onnxdbg.runtime("onnxruntime", **options))


def test_a_plugin_that_is_not_installed_is_an_error():
    with pytest.raises(OnnxDbgError, match=r"no_such_plugin does not load|1\.23"):
        onnxdbg.compare(
            WITH_DET, against=onnxdbg.runtime("onnxruntime", plugins=["no_such_plugin"])
        )


def test_a_provider_that_does_not_start_says_why(webgpu, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "missing.json")
    with pytest.raises(OnnxDbgError, match=r"(?i)installed in .* does not start: .*adapter"):
        onnxdbg.compare(WITH_DET, against=webgpu)


def test_a_device_without_float16_is_not_blamed_on_a_node(webgpu):
    with pytest.raises(OnnxDbgError, match="float16, which the device that WebGPU runs on"):
        onnxdbg.diagnose(parse("m (float16[4] x) => (y) { y = Neg(x) }"), against=webgpu)


def test_a_type_that_no_provider_takes_gets_a_cast(webgpu):
    model = parse("m (double[4] x) => (double[4] y) { [acos] y = Acos(x) }")
    (finding,) = onnxdbg.diagnose(model, against=webgpu).findings
    assert 'Compute Acos "acos" in float32' in finding.remedy


def test_a_wrong_provider_option_is_not_blamed_on_a_node(openvino_provider):
    with pytest.raises(OnnxDbgError, match=r"does not start: .*colour"):
        onnxdbg.compare(WITH_DET, against=openvino_provider(colour="red"))


def test_a_model_that_another_provider_compiled_names_that_provider():
    model = parse(
        """m (float[2] x) => (float[2] y) { y = com.microsoft.EPContext<
        source = "QNNExecutionProvider", ep_cache_context = "code", embed_mode = 1>(x) }""",
        com_microsoft=1,
    )
    with pytest.raises(OnnxDbgError, match='compiled by "QNNExecutionProvider" into an EPContext'):
        onnxdbg.diagnose(model)


def test_an_inference_session_gets_the_call_that_passes_its_options():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = onnxruntime.InferenceSession(WITH_DET.SerializeToString(), options)
    with pytest.raises(OnnxDbgError, match=r"optimization='basic', threads=2\)"):
        onnxdbg.compare(WITH_DET, against=session)


def test_the_level_for_layouts_runs():
    against = onnxdbg.runtime("onnxruntime", optimization="layout")
    (finding,) = onnxdbg.diagnose(*case("integer_div_mul_fusion"), against=against).findings
    assert finding.optimizer == "DivMulFusion"


def test_a_config_entry_that_changes_results_is_named():
    model = parse("""m (float[1,8,64] x) => (y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        p = MatMul(x, w)  a = Div(p, root)  b = Erf(a)  c = Add(b, one)  d = Mul(p, c)
        y = Mul(d, half) }""", opset=17)  # fmt: skip
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 64) / 4, "w"))
    config = {"optimization.enable_gelu_approximation": 1}
    against = onnxdbg.runtime("onnxruntime", config=config)
    report = onnxdbg.diagnose(model, [normal(1, 8, 64)], against=against)

    assert "optimization.enable_gelu_approximation" in str(report)
    assert onnxdbg.diagnose(model, [normal(1, 8, 64)]).ok


def test_the_command_line_takes_a_plugin_and_a_providers_option(webgpu, tmp_path, capsys):
    onnx.save(WITH_DET, tmp_path / "model.onnx")
    options = ["plugins=onnxruntime_ep_webgpu", f"providers.{WEBGPU}.forceCpuNodeNames=relu"]
    flags = [word for option in options for word in ("--option", option)]

    assert main(["compare", str(tmp_path / "model.onnx"), "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["providers"] == {WEBGPU: 2, CPU: 2}


def test_a_node_that_is_declined_only_alone_is_not_said_to_fall_back(openvino_provider):
    model = parse("""m (float[8] x) => (float[8] y) {
        a = Abs(x)  [down] i = Cast<to = 6>(a)  f = Cast<to = 1>(i)  y = Neg(f) }""")
    report = onnxdbg.compare(model, [normal(8)], against=openvino_provider())

    assert report.to_dict()["providers"] == {OPENVINO: 4}
    assert report.to_pandas().set_index("node").verdict["down"] == "unchecked"
    assert "only beside other nodes" in str(report)


def test_a_fault_of_the_fused_whole_is_narrowed_and_reproduced(openvino_provider, tmp_path):
    """OpenVINO takes this for Gelu, though the divisor is not the root of 2."""
    model = parse("""m (float[4,64] x) => (float[4,64] y)
        <float near = {1.4152}, float one = {1}, float half = {0.5}> {
        n = Neg(x)  a = Add(n, n)  [div] d = Div(a, near)  [erf] e = Erf(d)  [add] p = Add(e, one)
        [mul] q = Mul(a, p)  [halve] z = Mul(q, half)  y = Neg(z) }""", opset=18)  # fmt: skip
    (finding,) = onnxdbg.diagnose(model, [normal(4, 64)], against=openvino_provider()).findings

    assert set(names(finding)) == {"div", "erf", "add", "mul", "halve"}
    assert finding.suspect == "onnxruntime"
    script = finding.reproduce(tmp_path / "bug") / "reproduce.py"
    elsewhere = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (elsewhere.returncode, f"not started {OPENVINO}" in elsewhere.stderr) == (2, True)


def test_a_wrong_shader_is_kept_on_the_cpu_and_reproduced(webgpu, tmp_path):
    model = parse(
        "m (float[1,4,6] x, float[4,1,3] w) => (y) { [up] y = ConvTranspose<group=2>(x, w) }"
    )
    report = onnxdbg.diagnose(model, against=webgpu)

    assert report.repair().options["providers"] == [(WEBGPU, {"forceCpuNodeNames": "up"})]
    folder = report.findings[0].reproduce(tmp_path / "bug")
    assert "The fault shows" in (folder / "README.md").read_text("utf-8")
