import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._ui.cli import main
from tests.support import floats, names, parse

FEW_STEPS = {"steps": 3000}


def loop(trips=""):
    return parse(f"""
        m (float[1] x) => (float[1] y)
          <bool go = {{1}}, int64 many = {{2000}}, int64 two = {{2}}> {{
          [first] z = Neg(x)
          [outer] y = Loop("{trips}", go, z) <
            body = a (int64 i, bool on, float[1] v) => (bool still, float[1] w) {{
              still = Identity(on)
              [inner] w = Loop(two, on, v) <
                body = b (int64 j, bool yes, float[1] p) => (bool so, float[1] q) {{
                  so = Identity(yes)  q = Neg(p)
                }}>
            }}>
        }}""")


RECURSION = parse(
    """
    m (float[1] x) => (float[1] y) { y = local.f(x) }
    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    f (a) => (b) { c = Neg(a)  b = local.f(c) }""",
    local=1,
)
TERABYTE = {
    "Expand": "<int64[2] s = {500000, 500000}> { [big] y = Expand(x, s) }",
    "Tile": "<int64[1] s = {250000000000}> { [big] y = Tile(x, s) }",
    "ConstantOfShape": "<int64[2] s = {500000, 500000}> { [big] y = ConstantOfShape(s) }",
    "Pad": "<int64[2] s = {0, 250000000000}> { [big] y = Pad(x, s) }",
    "Range": "<int64 a = {1}, int64 b = {250000000000}> { [big] y = Range(a, b, a) }",
    "Resize": '<int64[1] s = {250000000000}> { [big] y = Resize(x, "", "", s) }',
    "RandomNormal": "{ [big] y = RandomNormal<shape = [500000, 500000]>() }",
    **{
        op: "<int64[2] s = {500000, 1}> { a = Expand(x, s)  b = Transpose(a) "
        f"[big] y = {op}(a, b) }}"
        for op in ("Add", "MatMul")
    },
}


def terabyte(op):
    return parse(f"m (float[1] x) => (float[?] y) {TERABYTE[op]}")


@pytest.mark.parametrize("steps", range(3000, 3008))
def test_the_loop_that_never_ends_is_named_and_not_the_one_inside_it(steps):
    error = onnxdbg.record(loop(), limits={"steps": steps}).error

    assert error.node.name == "outer"
    assert f"past the limit steps = {steps:,}" in str(error)


def test_a_raised_limit_lets_the_run_end():
    assert onnxdbg.record(loop("many"), limits=FEW_STEPS).error is not None
    assert onnxdbg.record(loop("many"), limits={"steps": "100k"}).error is None


def test_a_session_stops_at_the_limit_and_can_be_read():
    session = onnxdbg.debug(loop(), [floats(1)], limits=FEW_STEPS)

    assert session.resume().reason == "error"
    assert session["z"] == -1
    assert names(*session.diagnose().findings) == ["outer"]


def test_an_endless_loop_is_one_finding_and_its_start_is_still_checked():
    report = onnxdbg.diagnose(loop(), limits=FEW_STEPS)

    assert [(f.kind, f.suspect, names(f)) for f in report.findings] == [
        ("error", "model", ["outer"])
    ]
    assert 100 < report.to_dict()["counts"]["agree"] <= 1000


def test_a_saved_trace_keeps_its_limits(tmp_path):
    for model, limits in ((loop(), FEW_STEPS), (RECURSION, {"depth": 1100}), (terabyte("Pad"), {})):
        trace = onnxdbg.record(model, limits=limits)
        trace.save(tmp_path / "trace")
        loaded = onnxdbg.load_trace(tmp_path / "trace")

        assert (len(loaded), str(loaded.error)) == (len(trace), str(trace.error))


def test_endless_recursion_is_told_in_a_few_lines():
    (finding,) = onnxdbg.diagnose(RECURSION).findings

    assert "past the limit depth = 1,000" in finding.message
    assert len(finding.message) < 400


@pytest.mark.parametrize("runtime", ["reference", "onnxruntime"])
@pytest.mark.parametrize("op", TERABYTE)
def test_a_terabyte_is_refused_before_it_is_made(op, runtime):
    error = onnxdbg.record(terabyte(op), runtime=runtime).error

    assert error.node.name == "big"
    assert "past the limit value_size = 8,000,000,000" in str(error)


def test_the_limit_on_a_value_holds_in_every_analysis():
    model = parse("m (float[1] x) => (float[?] y) <int64[1] s = {1000}> { y = Expand(x, s) }")
    for size, ok in ((3999, False), (4000, True)):
        limits = {"value_size": size}
        assert onnxdbg.compare(model, limits=limits).ok == ok
        assert onnxdbg.compare_models(model, model, limits=limits).ok == ok
        assert (onnxdbg.sweep(model, [[floats(1)]], limits=limits).verdict[0] == "ok") == ok


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce the cap")
def test_the_command_line_stops_under_a_cap_on_memory_and_time(tmp_path):
    for number, model in enumerate([loop(), RECURSION, terabyte("Expand")]):
        onnx.save(model, tmp_path / f"{number}.onnx")
    script = """if True:
        import resource
        from onnxdbg._ui.cli import main
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        for number in range(3):
            assert main(["diagnose", f"{number}.onnx", "--limit", "steps=50k"]) == 1"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )

    assert done.returncode == 0, done.stderr
    assert all(f"past the limit {name}" in done.stdout for name in ("steps", "depth", "value_size"))


def nested_branches(depth):
    model = parse("m (float[1] x, bool c) => (float[1] y) { y = Neg(x) }")
    graph = model.graph
    for level in range(depth):
        node = graph.node[0]
        node.op_type, node.input[0] = "If", "c"
        for role in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=role, type=onnx.AttributeProto.GRAPH).g
            graph.node.add(op_type="Neg", input=["x"], output=[f"{role}{level}"])
            graph.output.add(name=f"{role}{level}")
    return model


def test_nesting_has_limits_that_say_which_they_are():
    inputs = {"x": floats(1), "c": np.array(True)}
    assert onnxdbg.record(nested_branches(25), inputs).outputs["y"] == -1
    assert "depth = 20" in str(
        onnxdbg.record(nested_branches(25), inputs, limits={"depth": 20}).error
    )
    with pytest.raises(OnnxDbgError, match="setrecursionlimit"):
        onnxdbg.record(nested_branches(2000), inputs)


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"step": 5}, '"steps"'),
        ({"steps": 0}, "positive"),
        ({"depth": "x"}, "positive"),
        (5, "mapping"),
    ],
)
def test_a_wrong_limit_is_refused(limits, words):
    with pytest.raises(OnnxDbgError, match=words):
        onnxdbg.record(RECURSION, limits=limits)


def test_a_wrong_limit_on_the_command_line_exits_with_2(tmp_path, capsys):
    onnx.save(RECURSION, tmp_path / "m.onnx")

    assert main(["diagnose", str(tmp_path / "m.onnx"), "--limit", "steps"]) == 2
    assert "positive number" in capsys.readouterr().err


DOUBLED = """(float[1] x) => (float[1] y) <int64 n = {{30}}, {0}> {{ y = Neg(x)
    z = Loop(n, "", v) <
      body = b (int64 i, bool on, {1}[?] a) => (bool on, {1}[?] c) {{ {2} }}> }}"""


@pytest.mark.parametrize(
    "text",
    [
        DOUBLED.format('string[1] v = {"a"}', "string", "c = StringConcat(a, a)"),
        DOUBLED.format(
            "float[1] v = {1}",
            "float",
            "s = SequenceConstruct(a, a)  c = ConcatFromSequence<axis = 0>(s)",
        ),
        """(float[9999] x) => (float[?,?] y) <int64 n = {100}> { y = Loop(n, "") <
            body = b (int64 i, bool on) => (bool on, float[9999] r) { r = Neg(x) }> }""",
    ],
)
def test_a_value_that_grows_by_steps_is_stopped(text):
    error = onnxdbg.record(parse(f"m {text}"), limits={"value_size": "1MB"}).error

    assert "past the limit value_size = 1,000,000" in str(error)


def test_a_huge_sparse_weight_or_generated_input_is_refused():
    model = parse("m (float[1000] x) => (float[?,?] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(floats(1), "w")
    indices = onnx.numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.add(values=values, indices=indices, dims=[10**9, 1000])

    with pytest.raises(OnnxDbgError, match='sparse tensor "w" takes 4,000,000,000,000 bytes'):
        onnxdbg.diagnose(model)
    with pytest.raises(OnnxDbgError, match=r'generate the input "x".*value_size=4000'):
        onnxdbg.record(model, limits={"value_size": 100})


def test_a_trace_goes_on_under_a_raised_limit_and_is_not_changed_by_it(tmp_path):
    trace = onnxdbg.record(loop("many"), limits=FEW_STEPS)

    assert onnxdbg.debug(trace).resume().reason == "error"
    assert onnxdbg.debug(trace, limits={"steps": float("inf")}).resume().reason == "end"
    with pytest.raises(OnnxDbgError, match="only be raised"):
        onnxdbg.compare(trace, limits={"steps": 50})
    trace.save(tmp_path / "trace")
    assert str(onnxdbg.load_trace(tmp_path / "trace").error) == str(trace.error)


def test_a_saved_trace_that_stopped_at_a_large_value_goes_on_under_a_raised_limit(tmp_path):
    model = parse("m (float[4] x) => (y) <int64[2] s = {1000, 4}> { y = Expand(x, s) }")
    onnxdbg.record(model, limits={"value_size": 1000}).save(tmp_path / "trace")

    assert onnxdbg.debug(tmp_path / "trace").resume().reason == "error"
    assert onnxdbg.debug(tmp_path / "trace", limits={"value_size": "1G"}).resume().reason == "end"
