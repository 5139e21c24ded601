"""Annotations, options and training mode, and the repair that puts remedies together."""

import json

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg._analysis.repairing import repair as repair_record
from onnxdbg._api.view import unwrap
from onnxdbg._progress import silent
from onnxdbg._runtimes.ort_runner import OrtRunner
from onnxdbg._ui.cli import main
from tests.support import case, floats, names, normal, parse, run_plainly, run_repaired


def growing(count):
    """Each branch has a stale annotation that breaks the model by itself."""
    branch = """a# = Tanh(x)  b# = Sin(a#)  c# = Cos(b#)  [grow#] g# = Concat<axis = 0>(c#, z)
        d# = Neg(g#)  e# = Abs(d#)  f# = Cos(e#)  y# = Sum(d#, e#, f#)"""
    each = [str(n) for n in range(count)]
    nodes = "  ".join(branch.replace("#", n).replace("(x)", f"(x{n})") for n in each)
    inputs = ", ".join(f"float[S{n},4] x{n}" for n in each)
    outputs = ", ".join(f"float[?,4] y{n}" for n in each)
    stale = ", ".join(f"float[S{n},4] g{n}" for n in each)
    model = parse(f"""m ({inputs}, float[1,4] z) => ({outputs}, float[?,4] w)
        <{stale}, float[9,4] harmless> {{ {nodes}  harmless = Sin(x0)  w = Neg(harmless) }}""")
    return model, {f"x{n}": normal(3, 4) for n in each} | {"z": normal(1, 4)}


def test_the_whole_set_of_annotations_that_must_go_is_named_and_no_other():
    report = onnxdbg.diagnose(*growing(3))
    (finding,), repair = report.findings, report.repair()

    assert finding.message.startswith("3 stale annotations break the model")
    assert finding.remedy == 'Remove the annotations of "g0", "g1", "g2".'
    assert [value.name for value in repair.model.graph.value_info] == ["harmless"]
    assert run_repaired(repair)["y2"].shape == (4, 4)


def test_a_large_set_of_annotations_is_one_finding_and_one_change():
    repair = onnxdbg.diagnose(*growing(70)).repair()
    assert (len(repair.changes), repair.report.ok) == (1, True)


def test_an_output_keeps_its_type_and_the_sizes_that_are_true():
    model = parse("""m (float[N,4] x) => (float[2,4] h, float[?] y) {
        h = Neg(x)  s = Shape(h)  y = Cast<to = 1>(s) }""")
    repair = onnxdbg.diagnose(model, [normal(5, 4)]).repair()

    assert repair.changes == ['Declare "h" as float32[?, 4].']
    assert run_repaired(repair)["y"].tolist() == [5, 4]
    onnx.checker.check_model(repair.model, full_check=True)


FAULT = "[div] q = Div(one, a)  [mul] p = Mul(q, b)"
INTEGERS = {"a": np.array([2, 3, 4]), "b": np.array([10, 20, 30])}


def test_the_users_own_disabled_passes_stay_in_the_options():
    model = parse(f"m (int64[3] a, int64[3] b) => (int64[3] p) <int64 one = {{1}}> {{ {FAULT} }}")
    against = onnxdbg.runtime("onnxruntime", disabled_optimizers=["ConstantSharing"])
    report = onnxdbg.compare(model, INTEGERS, against=against)
    repair = report.repair()

    assert repair.options == {"disabled_optimizers": ["ConstantSharing", "DivMulFusion"]}
    assert report.findings[0].effect == 1
    assert onnxdbg.diagnose(
        model, INTEGERS, against=onnxdbg.runtime("onnxruntime", **repair.options)
    ).ok


def test_a_lower_level_is_tried_where_no_pass_can_be_disabled(monkeypatch):
    monkeypatch.setattr(OrtRunner, "passes", lambda *_: [])
    repair = onnxdbg.diagnose(*case("integer_div_mul_fusion")).repair()
    expected = np.load(case("integer_div_mul_fusion")[1].with_name("expected.npz"))["y"]

    assert (repair.options, repair.report.ok) == ({"optimization": "none"}, True)
    np.testing.assert_allclose(run_repaired(repair)["y"], expected, rtol=1e-6)


def test_the_headline_names_the_node_that_matters_of_a_long_chain():
    chain = "  ".join(f"c{n + 1} = Neg(c{n})" for n in range(22))
    model = parse(f"""m (int64[3] a, int64[3] b) => (int64[3] p) <int64 c0 = {{1}}> {{
        {chain}  {FAULT.replace("one", "c22")} }}""")
    (finding,) = onnxdbg.diagnose(model, INTEGERS).findings

    assert 'Mul "mul"' in finding.message.splitlines()[0]
    assert "mul" in names(finding)
    assert len(finding.nodes) <= 3
    assert "It takes 24 nodes to show it" in finding.message


def test_dropout_is_taken_out_of_training_and_no_pass_is_disabled():
    report = onnxdbg.diagnose(*case("dropout_training_removed"))
    repair = report.repair()

    assert "disabled_optimizers" not in str(report)
    assert (repair.options, repair.report.ok, repair.report.notes) == ({}, True, [])
    assert [node.op_type for node in repair.model.graph.node].count("Dropout") == 1


BATCH_NORM = """m (float[B,2] x) => (float[B,2] y)
    <float[2] scale = {2, 2}, float[2] bias = {1, 1}, float[2] u = {0, 0}, float[2] v = {4, 4}> {
    [norm] OUTPUTS = BatchNormalization<training_mode = 1>(x, scale, bias, u, v) }"""


def test_batch_normalization_in_training_is_a_note_until_it_does_harm():
    model, x = parse(BATCH_NORM.replace("OUTPUTS", "y, mean, variance")), normal(4, 2)
    report, probed = onnxdbg.diagnose(model, [x]), onnxdbg.diagnose(model, [x], probe=True)
    repair = probed.repair()

    assert report.ok
    assert 'training_mode is set in BatchNormalization "norm"' in report.notes[-1]
    assert 'BatchNormalization "norm" has training_mode set' in probed.findings[0].message
    assert repair.report.ok, repair
    np.testing.assert_allclose(run_repaired(repair)["y"], x + 1, atol=1e-4)


def test_so_it_is_named_where_it_keeps_the_model_from_loading():
    report = onnxdbg.diagnose(parse(BATCH_NORM.replace("OUTPUTS", "y")), [normal(4, 2)])

    assert "has training_mode set" in report.findings[0].message
    assert report.repair().report.ok


SEVERAL = f"""m (float[S,4] x, int64[3] a, int64[3] b, float[1,3,2,2] image, float[2] u)
    => (float[?,2,2] y, int64[3] p, float16[?,4] n, float[1,3,1,1] g, float[2] root)
    <int64[3] to = {{7, 2, 2}}, int64 one = {{1}}> {{
    [split] y = Reshape(x, to)  {FAULT}  g = GlobalMaxPool(image)  [root] root = Sqrt(u)
    h = Cast<to = 10>(x)  s = Mul(h, h)  n = Sqrt(s) }}"""


def test_a_repair_goes_on_until_nothing_helps_and_says_what_is_left():
    inputs = INTEGERS | {"x": 300 * normal(5, 4), "image": normal(1, 3, 2, 2), "u": floats(1, -1)}
    repair = onnxdbg.diagnose(parse(SEVERAL), inputs).repair()
    outputs = run_repaired(repair)

    assert [change.split()[0] for change in repair.changes] == ["Compute", "Compute", "Load"]
    assert [names(finding) for finding in repair.report.findings] == [["root"]]
    assert 'Not mended: [nonfinite] Sqrt "root"' in str(repair)
    assert (outputs["y"].shape, outputs["p"].tolist()) == ((5, 2, 2), [0, 0, 0])


def test_a_size_is_mended_though_a_later_node_fails_for_another_cause():
    model = parse("""m (float[S,4] x, int64 i) => (float[?,2] y) <int64[3] to = {7, 2, 2}> {
        r = Reshape(x, to)  [pick] y = Gather<axis = 1>(r, i) }""")
    report = onnxdbg.diagnose(model, {"x": normal(5, 4), "i": 9})
    repair = report.repair()

    assert 'the run gets further, to where Gather "pick" fails' in report.findings[0].message
    assert (len(repair.changes), names(repair.report.findings[0])) == (1, ["pick"])


def test_one_finding_can_be_mended_by_itself():
    inputs = INTEGERS | {"x": 300 * normal(7, 4), "image": normal(1, 3, 2, 2), "u": floats(1, -1)}
    report = unwrap(onnxdbg.diagnose(parse(SEVERAL), inputs))
    nan, _, optimiser = report.findings
    repair = repair_record(report, silent, only=optimiser)

    assert [finding.kind for finding in repair.report.findings] == ["nonfinite"] * 2
    with pytest.raises(onnxdbg.OnnxDbgError, match="has no remedy"):
        repair_record(report, silent, only=nan)


def test_a_closed_session_and_a_fork_can_be_repaired():
    session = onnxdbg.debug(*case("reshape_baked_length"))
    with session, session.fork({"x": normal(3, 1, 4)}) as fork:
        report = fork.diagnose()
    assert report.findings[0].inputs["x"].shape == (3, 1, 4)
    assert run_repaired(report.repair())["y"].shape == (2, 3, 2)


def test_a_target_is_only_for_two_models():
    model = parse("m (float[2] x) => (float[2] y) { y = Abs(x) }")
    with pytest.raises(onnxdbg.OnnxDbgError, match="for the report of compare_models"):
        onnxdbg.diagnose(model).repair(target=0.1)


@pytest.fixture
def with_external_weights(tmp_path):
    model = parse("""m (float[S,200] x) => (float[?,2,100] y) <int64[3] to = {7, 2, 100}> {
        [first] a = MatMul(x, w)  [second] b = Add(a, bias)  [split] y = Reshape(b, to) }""")
    for name, value in (("bias", normal(200)), ("w", normal(200, 200))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    model.doc_string = model.graph.node[2].doc_string = "kept"
    model.metadata_props.add(key="licence", value="kept")
    path = tmp_path / "original" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="w.onnx.data", size_threshold=100)
    return path


def test_a_saved_repair_has_its_own_weights_and_keeps_names_and_metadata(with_external_weights):
    original, x = with_external_weights, normal(5, 200)
    repair, saved = onnxdbg.diagnose(original, [x]).repair(), original.parents[1] / "fixed.onnx"
    repair.save(saved)
    in_memory = run_repaired(repair)["y"]
    original.parent.rename(original.parent.with_name("moved"))
    model = onnx.load(saved)

    np.testing.assert_array_equal(run_plainly(saved, {"x": x})["y"], in_memory)
    assert saved.stat().st_size < 1000
    assert {"first", "second", "split"} <= {node.name for node in model.graph.node}
    assert {model.doc_string, model.graph.node[-1].doc_string, model.metadata_props[0].value} == {
        "kept"
    }


@pytest.mark.parametrize("name", ["model.onnx", "../original/model.onnx", "w.onnx", "w.onnx.data"])
def test_the_users_files_are_never_written_over(with_external_weights, name):
    folder = with_external_weights.parent
    before = {path: path.read_bytes() for path in folder.iterdir()}
    repair = onnxdbg.diagnose(with_external_weights, [normal(5, 200)]).repair()

    with pytest.raises(onnxdbg.OnnxDbgError, match="Save under another name"):
        repair.save(folder / name)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(("name", "cause"), [("", "is a folder"), ("no/m.onnx", "Cannot write")])
def test_a_path_that_cannot_be_written_is_an_error(tmp_path, name, cause):
    with pytest.raises(onnxdbg.OnnxDbgError, match=cause):
        onnxdbg.diagnose(*case("reshape_baked_length")).repair().save(tmp_path / name)


def test_the_command_writes_the_model_and_the_inputs_that_it_changed(tmp_path, capsys):
    model, inputs = map(str, case("input_channels_last"))
    fixed = tmp_path / "fixed.onnx"
    status = main(["diagnose", model, "--inputs", inputs, "--repair", str(fixed), "--json"])
    printed = capsys.readouterr()

    assert status == 1
    assert "(0, 3, 1, 2)" in json.loads(printed.out)["findings"][0]["remedy"]
    assert "fixed.inputs.npz" in printed.err
    assert main(["diagnose", str(fixed), "--inputs", str(tmp_path / "fixed.inputs.npz")]) == 0
