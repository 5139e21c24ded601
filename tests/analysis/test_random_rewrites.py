"""A random model's outputs prove nothing, so the nodes that the optimiser rewrote are checked."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import onnxdbg
from onnxdbg._model.loading import load_model
from onnxdbg._runtimes.native import NativeRunner
from tests.faults import fusable
from tests.support import case, names, needs_newer, normal, parse, run_plainly

AGREES = "Every rewritten region agrees on identical inputs."


def with_noise(model):
    """Each output depends on a random number, and keeps its value."""
    graph = model.graph
    graph.node.extend(
        [
            make_node("RandomUniform", [], ["draw"], shape=[1], low=1.0, high=1.5),
            make_node("Cast", ["draw"], ["draw_1"], to=onnx.TensorProto.INT64),
        ]
    )
    for output in graph.output:
        graph.node.append(make_node("Expand", [output.name, "draw_1"], [f"{output.name}_drawn"]))
        output.name += "_drawn"
        output.type.tensor_type.ClearField("shape")
    return model


@pytest.fixture
def savings(monkeypatch):
    """One entry for each time that the runtime optimises the model and saves it."""
    calls, run_model = [], NativeRunner.run_model

    def counted(self, feeds, **options):
        calls.extend([self] if options.get("save_to") else [])
        return run_model(self, feeds, **options)

    monkeypatch.setattr(NativeRunner, "run_model", counted)
    return calls


WITH_PADDED_POOL = pytest.param(7, marks=needs_newer("onnxruntime", "1.22", "breaks Pad, MaxPool"))


@pytest.mark.parametrize("seed", [*range(7), WITH_PADDED_POOL])
def test_a_healthy_model_has_no_finding(seed):
    model, inputs = fusable.graph(seed)
    report = onnxdbg.compare(with_noise(model), inputs)

    assert report.ok, report
    assert "Every rewritten region agrees" in report.notes[-1]


@needs_newer("onnxruntime", "1.22", "cannot save an optimised graph that has an If")
def test_a_healthy_model_is_optimised_only_once(savings):
    model = parse("""m (float[4,8] x, bool on) => (float[4,8] y, float[4,8] x2)
        <float one = {1}, float two = {2}> {
        r = RandomNormalLike(x)  a = Add(x, r)  three = Add(one, two)  b = Mul(a, three)
        s = Sigmoid(b)  c = Mul(b, s)  same = Identity(c)  x2 = Neg(x)
        d = If(on) <then_branch = t () => (float[4,8] u) { u = Add(same, a) },
                    else_branch = e () => (float[4,8] v) { v = Neg(a) }>
        y = Abs(d) }""")
    report = onnxdbg.compare(model, {"x": normal(4, 8), "on": True})

    assert report.ok, report
    assert report.notes[-1].endswith(AGREES)
    assert len(savings) == 1


@pytest.mark.parametrize("name", ["double_qdq", "integer_div_mul_fusion", "qdq_propagation_int8"])
def test_a_wrong_rewrite_is_found_as_it_is_without_random_numbers(name):
    path, inputs = case(name)
    (expected,) = onnxdbg.compare(path, inputs).findings
    (finding,) = onnxdbg.compare(with_noise(load_model(path).proto), inputs).findings

    assert finding.message.splitlines()[0] == expected.message.splitlines()[0]
    assert finding.remedy == expected.remedy


def test_a_wrong_rewrite_that_reaches_no_output_is_no_finding(savings):
    model = parse("""m (int64[3] a, int64[3] b) => (float[3] y) <int64 one = {1}> {
        q = Div(one, a)  p = Mul(q, b)  size = Shape(p)  ones = ConstantOfShape(size)
        small = Less(p, b)  f = Cast<to = 1>(small)  r = RandomNormalLike(ones)  y = Add(f, r) }""")
    report = onnxdbg.compare(model, [np.array([2, 3, 4]), np.array([10, 20, 30])])

    assert report.ok, report
    assert len(savings) > 1  # again, to see how far the difference reaches


# The optimiser divides these integers in another order, which gives 5, 6 and 7 for 0.
FAULT = "unit = Constant<value_int = 1>()  [div] q = Div(unit, a)  [mul] p = Mul(q, b) "
INTEGERS = {"a": np.array([2, 3, 4] * 20), "b": np.array([10, 20, 30] * 20)}
DRAW = "f = Cast<to = 1>(p)  r = RandomNormalLike(f)  t = Add(f, r)"
HIDDEN = {
    "only through a draw": f"{FAULT} f = Cast<to = 1>(p)  s = Sigmoid(f)  y = Bernoulli(s)",
    "before a loop that draws": f"""{FAULT} f = Cast<to = 1>(p)
        y = Loop(two, "", f) <body = body (int64 i, bool on, float[60] s) => (bool go, float[60] t)
            {{ go = Identity(on)  r = RandomNormalLike(s)  t = Add(s, r) }}>""",
    "in a loop that draws": f"""start = Cast<to = 1>(a)
        y = Loop(two, "", start) <body = body (int64 i, bool on, float[60] s)
            => (bool go, float[60] t) {{ go = Identity(on)  {FAULT} {DRAW} }}>""",
}


@pytest.mark.parametrize("nodes", HIDDEN.values(), ids=HIDDEN)
def test_a_wrong_rewrite_in_no_region_of_its_own_is_found(nodes):
    text = "m (int64[60] a, int64[60] b) => (float[60] y) <int64 two = {2}> {NODES}"
    model = parse(text.replace("NODES", nodes))
    (finding,) = onnxdbg.compare(model, INTEGERS).findings

    assert (finding.optimizer, names(finding)) == ("DivMulFusion", ["div", "mul"])
    wrong = run_plainly(model, INTEGERS)["y"]
    cured = run_plainly(model, INTEGERS, disabled_optimizers=["DivMulFusion"])["y"]
    assert "['DivMulFusion']" in finding.remedy
    assert abs(cured.mean() - wrong.mean()) > 0.1
    healthy = parse(text.replace("NODES", nodes.replace("Div(unit", "Sub(unit")))
    assert onnxdbg.compare(healthy, INTEGERS).ok


@pytest.mark.parametrize(
    ("nodes", "culprit", "named"),
    [
        ("[a] a = Bernoulli(x)  [b] b = Bernoulli(x)  y = Sub(a, b)", "CommonSubexp", ["a", "b"]),
        (
            "s = Sigmoid(x)  [drop] d = Dropout(s, half, on)  t = Tanh(d)  y = Bernoulli(t)",
            "EliminateDropout",
            ["drop"],
        ),
    ],
)
def test_a_draw_that_the_optimiser_removes_is_found(nodes, culprit, named):
    model = parse(f"""m (float[200] x) => (float[200] y) <float half = {{0.5}}, bool on = {{1}}>
        {{ {nodes} }}""")
    (finding,) = onnxdbg.compare(model, [np.full(200, 0.5, np.float32)]).findings

    assert finding.optimizer.startswith(culprit)
    assert names(finding) == named


def test_a_remedy_holds_though_the_optimiser_changes_the_draws():
    """Fusing MatMul and Add makes new nodes, and Bernoulli's seed depends on their number."""
    model = parse(f"""m (int64[60] a, int64[60] b, float[2,3,60] x, float[60,60] w, float[60] c)
        => (float[2,3,60] y) {{ {FAULT} f = Cast<to = 1>(p)  s = Sigmoid(x)  r = Bernoulli(s)
        t = Add(r, f)  m = MatMul(t, w)  y = Add(m, c) }}""")
    floats = {"x": normal(2, 3, 60), "w": normal(60, 60), "c": normal(60)}
    (finding,) = onnxdbg.compare(model, INTEGERS | floats).findings

    assert finding.remedy.endswith("disabled_optimizers=['DivMulFusion'])")


@pytest.mark.parametrize("runtime", ["reference", "onnxruntime"])
def test_two_random_nodes_draw_different_numbers(runtime):
    """With equal draws nothing would be selected, and the Gather would fail."""
    model = parse("""m (float[1000] x) => (float y) <int64 first = {0}> {
        p = RandomUniformLike(x)  q = RandomUniform<shape = [1000]>()  more = Greater(p, q)
        some = Compress(x, more)  y = Gather(some, first) }""")
    against = {"reference": "onnxruntime", "onnxruntime": "reference"}[runtime]
    report = onnxdbg.diagnose(model, [normal(1000)], runtime=runtime, against=against)

    assert report.ok, report


def test_a_random_model_that_fails_does_not_wait_for_its_values(monkeypatch):
    monkeypatch.setattr("onnxdbg._runtimes.head_start._MANY_NODES", 0)
    model = parse("""m (float[3] x, int64[1] at) => (float[1] y) {
        r = RandomNormalLike(x)  [gather] y = Gather(r, at) }""")
    (finding,) = onnxdbg.compare(model, [normal(3), np.array([5])]).findings

    assert (finding.kind, names(finding)) == ("error", ["gather"])
