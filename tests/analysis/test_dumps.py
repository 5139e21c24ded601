import base64
import io
import json
import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference.op_run import OpRun

import onnxdbg
from onnxdbg import OnnxDbgError
from tests.support import case, names, normal, parse

MODEL = parse("""m (float[4,8] x) => (float[4,8] y) {
    [first] "/a/out" = Neg(x)  [wrong] b = Tanh("/a/out")  [third] c = Exp(b)
    [fourth] d = Softmax(c)  [last] y = Add(d, b) }""")
INPUTS = {"x": normal(4, 8)}


def skewing(op_type, function, node_name=None):
    def run(self, *inputs, **attributes):
        factor = 1.01 if node_name in (None, self.onnx_node.name) else 1
        return (function(*inputs) * np.float32(factor),)

    return onnxdbg.runtime("reference", new_ops=[type(op_type, (OpRun,), {"_run": run})])


def values_of(trace):
    return {name: value for step in trace for name, value in step.outputs.items()}


def polygraphy_array(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}


def save_polygraphy(path, values, encode=polygraphy_array):
    outputs = {
        name: {"values": encode(array), "polygraphy_class": "LazyArray"}
        for name, array in values.items()
    }
    run = {"outputs": outputs, "runtime": 0.1, "polygraphy_class": "IterationResult"}
    path.write_text(json.dumps({"lst": [["trt-runner", [run]]], "polygraphy_class": "RunResults"}))


def save(form, folder, trace):
    values = values_of(trace)
    if form == "npz":
        np.savez(folder / "dump.npz", **values)
    elif form == "json":
        save_polygraphy(folder / "dump.json", values)
    elif form == "trace":
        trace.save(folder / "dump.trace")
    elif form == "trtexec.json":
        entries = [
            {"name": name, "dimensions": "4x8", "values": [float(f"{n:.6g}") for n in array.flat]}
            for name, array in values.items()
        ]
        (folder / f"dump.{form}").write_text(json.dumps(entries))
    else:
        for number, (name, array) in enumerate(values.items()):
            safe = name.replace("/", "_")
            if form == "npy":
                np.save(folder / safe, array.ravel())
            elif form == "trtexec debug tensors":
                np.save(folder / f"{number:04}_{safe}.npy", array)
            elif form == "trtexec bindings":
                array.tofile(folder / f"{safe}.output.4.8.fp32.raw")
            elif form == "onnxruntime":  # which leaves the name out of the file
                onnx.save_tensor(
                    onnx.numpy_helper.from_array(array), folder / f"{safe}.tensorproto"
                )
            else:
                onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"{number}.pb")
        return folder
    return folder / f"dump.{form}"


@pytest.fixture
def wrong():
    return onnxdbg.record(MODEL, INPUTS, runtime=skewing("Tanh", np.tanh))


TOOLS = ["trtexec.json", "trtexec debug tensors", "trtexec bindings", "onnxruntime"]


@pytest.mark.parametrize("form", ["npz", "json", "trace", "npy", "pb", *TOOLS])
def test_only_the_culprit_is_blamed(form, wrong, tmp_path):
    report = onnxdbg.diagnose(MODEL, INPUTS, against=save(form, tmp_path, wrong))
    table = report.to_pandas().set_index("value")

    assert [names(finding) for finding in report.findings] == [["wrong"]]
    assert report.to_dict()["counts"] == {"agree": 4, "differ": 1, "unchecked": 0}
    assert (
        table.loc["y", "error"]
        < (1e-5 if form == "trtexec.json" else 1e-6)
        < 1e-3
        < table.loc["y", "accumulated_error"]
    )


@pytest.mark.parametrize("form", ["npz", "json"])
def test_a_dump_of_minilm_that_is_wrong_from_one_node_on(minilm, form, tmp_path):
    path, inputs = minilm
    inputs = {name: array[:, :16] for name, array in inputs.items()}
    target = "/encoder/layer.2/intermediate/dense/MatMul"
    trace = onnxdbg.record(path, inputs, runtime=skewing("MatMul", np.matmul, target))
    report = onnxdbg.compare(path, inputs, against=save(form, tmp_path, trace))
    assert [names(finding) for finding in report.findings] == [[target]]


def test_trtexec_shortens_long_names_and_widens_bfloat16(tmp_path):
    long = "/encoder/" + "layer.0/" * 40 + "out"
    model = parse(f'm (float[4,8] x) => (y) {{ "{long}" = Neg(x)  y = Exp("{long}") }}')
    values = values_of(onnxdbg.record(model, INPUTS))
    safe = long.replace("/", "_")
    np.save(tmp_path / f"0000_{safe[:100]}...{safe[-100:]}.npy", values[long])
    rounded = values["y"].astype(ml_dtypes.bfloat16).astype(np.float32)
    np.save(tmp_path / "0001_y_to_float.npy", rounded)
    report = onnxdbg.compare(model, INPUTS, against=tmp_path)

    assert report.to_dict()["counts"] == {"agree": 2, "differ": 0, "unchecked": 0}


def test_trtexecs_untyped_files_are_refused_with_the_flag_to_use(tmp_path):
    (tmp_path / "0000_y.raw").write_bytes(bytes(128))
    with pytest.raises(OnnxDbgError, match="--saveAllDebugTensors=numpy"):
        onnxdbg.compare(MODEL, INPUTS, against=tmp_path)


def test_a_partial_dump_gives_the_region_between_two_values(wrong, tmp_path):
    np.savez(tmp_path / "dump.npz", **{name: wrong.value(name) for name in ("x", "/a/out", "d")})
    report = onnxdbg.compare(MODEL, against=tmp_path / "dump.npz")

    assert [names(finding) for finding in report.findings] == [["fourth", "third", "wrong"]]
    assert report.to_dict()["counts"] == {"agree": 1, "differ": 1, "unchecked": 3}


def test_a_float16_dump_is_held_to_float16(tmp_path):
    values = values_of(onnxdbg.record(MODEL, INPUTS, runtime="onnxruntime"))
    np.savez(tmp_path / "dump.npz", **{name: v.astype(np.float16) for name, v in values.items()})
    assert onnxdbg.compare(MODEL, INPUTS, against=str(tmp_path / "dump.npz")).ok


def test_saving_as_float16_may_move_what_a_node_amplifies():
    model = parse("m (float[64,16] x) => (p) <float k = {3}> { a = Mul(x, k)  p = Softmax(a) }")
    inputs = {"x": normal(64, 16) + 12}
    values = values_of(onnxdbg.record(model, inputs, runtime="onnxruntime"))
    halves = {name: value.astype(np.float16) for name, value in values.items()}
    assert onnxdbg.compare(model, inputs, against=halves).ok

    halves["p"] = halves["p"][::-1]
    assert [one.value for one in onnxdbg.compare(model, inputs, against=halves).findings] == ["p"]


def test_expected_values_may_be_a_mapping_of_arrays_or_lists(wrong):
    right = onnxdbg.record(MODEL, INPUTS)
    assert onnxdbg.compare(MODEL, INPUTS, against={"y": right.value("y").tolist()}).ok

    (finding,) = onnxdbg.diagnose(MODEL, against=INPUTS | values_of(wrong)).findings
    assert (names(finding), finding.value, finding.suspect) == (["wrong"], "b", None)
    assert "wrong in" not in finding.message
    with pytest.raises(OnnxDbgError, match='"why"'):
        onnxdbg.compare(MODEL, INPUTS, against={"why": right.value("y")})


def test_one_fault_in_a_sparse_dump_is_one_finding():
    blocks = (f"a{n} = Tanh(h{n})  [add{n}] h{n + 1} = Add(h{n}, a{n})" for n in range(8))
    model = parse(f"m (float[64] h0) => (float[64] h8) {{ {' '.join(blocks)} }}")
    h, values = normal(64), {}
    for n in range(8):
        values[f"a{n}"] = np.tanh(h)
        h = h + values[f"a{n}"] * np.float32(1.1 if n == 1 else 1)

    report = onnxdbg.compare(model, [normal(64)], against=values | {"h8": h})

    (finding,) = report.findings
    assert "add1" in names(finding)
    assert any("differ earlier" in note for note in report.notes)


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("k = Constant<value_ints = [9]>()  y, i = TopK<sorted = 0>(x, k)", 18),
        ("y, unread = Dropout(x)", 10),
    ],
)
def test_what_the_specification_leaves_open_is_open_in_a_trace_too(node, opset):
    model, inputs = (
        parse(f"m (float[4,50] x) => (float[4,?] y) {{ {node} }}", opset),
        [normal(4, 50)],
    )
    assert onnxdbg.compare(model, against=onnxdbg.record(model, inputs, runtime="onnxruntime")).ok


def test_a_trace_is_judged_inside_bodies_and_brings_its_inputs():
    model, inputs = case("loop_scan_rank")
    trace = onnxdbg.record(model, inputs, runtime=skewing("Sin", np.sin))
    with onnxdbg.debug(model, against=trace) as session:
        (finding,) = session.compare().findings
    assert finding.nodes[0].address == "#4/body[0]/#2"


def test_dumps_that_cannot_be_used_are_refused(wrong, tmp_path):
    np.savez(tmp_path / "other.npz", nothing=np.ones(1))
    save_polygraphy(
        tmp_path / "torch.json",
        {"b": None},
        lambda _: {"tensor": "gAR9", "polygraphy_class": "Tensor"},
    )
    for against, inputs, message in [
        (tmp_path / "other.npz", INPUTS, "No value of the dump"),
        (tmp_path / "torch.json", INPUTS, "Pickles are never loaded"),
        (tmp_path / "absent.npz", INPUTS, "No such file"),
        (save("npz", tmp_path, wrong), None, 'lacks the input "x"'),
        (wrong, {"x": normal(4, 8, seed=1)}, '"x" differs from the one in the dump'),
    ]:
        with pytest.raises(OnnxDbgError, match=message):
            onnxdbg.compare(MODEL, inputs, against=against)


def test_polygraphys_inputs_can_be_read_too(tmp_path):
    (tmp_path / "inputs.json").write_text(json.dumps([{"x": polygraphy_array(INPUTS["x"])}] * 2))
    trace = onnxdbg.record(MODEL, tmp_path / "inputs.json")

    np.testing.assert_array_equal(trace.value("x"), INPUTS["x"])
    assert trace.notes == ("The file holds 2 runs. The first was used.",)


def test_a_fault_that_overflows_the_dumps_type_is_one_finding():
    model = parse("m (float[40] x) => (y) <float k = {1e5}> { [mul] t = Mul(x, k)  y = Sqrt(t) }")
    x = np.abs(normal(40))
    t = x * np.float32(1.02e5)
    with np.errstate(over="ignore"):
        dump = {"t": t.astype(np.float16), "y": np.sqrt(t).astype(np.float16)}
    assert [names(one) for one in onnxdbg.compare(model, [x], against=dump).findings] == [["mul"]]


def test_a_float16_dump_excuses_only_what_converting_to_float16_can_do():
    model = parse("""m (float[1,1,8,8] x) => (y) <float[1] s = {1}, float[1] b = {0}> {
        y = InstanceNormalization(x, s, b) }""")
    x = normal(1, 1, 8, 8) + 100
    y = onnxdbg.record(model, [x.astype(np.float16)]).outputs["y"].astype(np.float16)

    assert not onnxdbg.compare(model, [x], against={"y": y}).findings
    assert onnxdbg.compare(model, [x], against={"y": y * np.float16(1.2)}).findings


def test_a_small_float16_tanh_is_not_zero():
    x = (normal(100) / 1000).astype(np.float16)
    model = parse("m (float16[100] x) => (float16[100] y) { y = Tanh(x) }")
    assert onnxdbg.compare(model, [x]).ok
    assert onnxdbg.compare(model, [x], against={"y": x * 0}).findings


UNSORTED = parse("""m (float[4] x) => (float[2] y, int64[2] j) <int64[1] k = {2}> {
    v, j = TopK<sorted = 0>(x, k)  y = Neg(v) }""")


def test_an_unsorted_topk_may_have_any_order_but_the_same_in_both_outputs():
    def report(**dump):
        return onnxdbg.compare(UNSORTED, [[1, 7, 3, 9]], against=dump)

    assert report(v=[9, 7], j=[3, 1]).ok
    assert report(v=[7, 9], j=[1, 3]).ok
    assert [finding.value for finding in report(v=[7, 9], j=[3, 1]).findings] == ["v"]
    assert not report(y=[-7, -9]).findings
    assert not report(y=[-9, -7]).findings


IMAGE = parse("""m (float[1,2,8,8] x, float[4,2,1,1] w) => (float[1,64] y) { c = Conv(x, w)
    [wrong] t = Tanh(c)  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t)
    y = Flatten(p) }""")
IMAGE_INPUTS = [normal(1, 2, 8, 8), normal(4, 2, 1, 1)]


@pytest.mark.parametrize("skewed", [False, True])
def test_a_channels_last_dump_gives_the_verdict_of_a_plain_one(skewed):
    runtime = skewing("Tanh", np.tanh) if skewed else "onnxruntime"
    values = values_of(onnxdbg.record(IMAGE, IMAGE_INPUTS, runtime=runtime))
    dump = {name: np.moveaxis(value, 1, -1) for name, value in values.items()}
    report = onnxdbg.compare(IMAGE, IMAGE_INPUTS, against=dump)

    assert [names(finding) for finding in report.findings] == [["wrong"]] * skewed
    assert report.notes == ["Transposed from channels-last: 3 dumped values."]


def test_nodes_that_cannot_run_on_a_dumps_value_are_unchecked_for_that_reason():
    values = values_of(onnxdbg.record(MODEL, INPUTS))
    report = onnxdbg.compare(MODEL, INPUTS, against=values | {"d": normal(3, 5)})

    assert [names(finding) for finding in report.findings] == [["fourth"]]
    assert 'Unchecked, as Add "last" cannot run on the dumped values' in report.notes[0]


def test_a_gelu_that_was_fused_though_its_inner_values_are_dumped():
    model = parse("""m (float[64] x) => (float[64] y) <float root = {1.4142135}, float one = {1},
        float half = {0.5}> { a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)
        [last] y = Mul(d, half) }""")
    x = np.linspace(-4.5, -2, 64, dtype=np.float32)
    exact = np.float32([v * math.erfc(-v / 2**0.5) / 2 for v in x.tolist()])
    dump = values_of(onnxdbg.record(model, [x]))

    assert not np.allclose(exact, dump["y"], rtol=1e-3, atol=0)
    assert onnxdbg.compare(model, [x], against=dump | {"y": exact}).ok
    (finding,) = onnxdbg.compare(model, [x], against=dump | {"y": exact * 1.001}).findings
    assert names(finding) == ["last"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("fill", "ok"), [("-3.4e38", True), ("-1e5", False)])
def test_a_mask_may_be_clamped_to_float16_but_no_activation(dtype, fill, ok):
    model = parse(f"""m (bool[4] keep) => (float[4] y) <float zero = {{0}}, float low = {{{fill}}}>
        {{ y = Where(keep, zero, low) }}""")
    keep = np.array([True, True, False, True])
    dump = {"y": np.where(keep, 0, -65504).astype(dtype)}

    report = onnxdbg.compare(model, [keep], against=dump)
    assert report.ok == ok, report


def test_a_region_is_said_to_start_where_its_data_does():
    model = parse("""m (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
        [copy] b = Identity(w)  [first] a = Exp(x)  [last] y = Add(a, b) }""")
    (finding,) = onnxdbg.compare(model, [normal(2)], against={"y": normal(2)}).findings
    assert 'between Exp "first" and Add "last"' in finding.message


@pytest.mark.parametrize("seed", range(4))
def test_ties_that_flip_further_ties_are_no_fault(seed):
    rounded = "{1}q = QuantizeLinear({0}, s, z)  {1} = DequantizeLinear({1}q, s, z)".format
    model = parse(f"""m (float[64,16] x, float[16,16] w) => (float[64,16] y)
        <float s = {{0.03}}, uint8 z = {{128}}> {{ {rounded("x", "a")}  b = MatMul(a, w)
        {rounded("b", "c")}  d = MatMul(c, w)  {rounded("d", "e")}  f = MatMul(e, w)
        {rounded("f", "y")} }}""")
    x, w = normal(64, 16, seed=seed), normal(16, 16, seed=99) / 4

    def findings(factor):
        outputs = onnxdbg.record(model, [x, w * np.float32(factor)]).outputs
        return onnxdbg.compare(model, [x, w], against=dict(outputs)).findings

    assert not findings(1.0001)
    assert findings(1.02)
