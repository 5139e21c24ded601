"""Two models that say the same thing in different words, with and without a fault."""

import numpy as np
import pytest

from onnxdbg import compare_models
from tests.support import names, normal, parse
from tests.two_models import converting as convert
from tests.two_models.models import attention, convnet, with_weights

X = {"x": normal(6, 8)}
W, V, B = normal(8, 8, seed=1), normal(8, 8, seed=2), normal(8, seed=3)


def net(body, **weights):
    return with_weights(f"net (float[6, 8] x) => (float[6, 8] y) {{ {body} }}", **weights)


def culprits(*models, inputs=X, **options):
    return [names(finding)[0] for finding in compare_models(*models, inputs, **options).findings]


@pytest.mark.parametrize("factor", [1.02, -3])
@pytest.mark.parametrize(("weight", "node"), [("wk", "key"), ("wv", "value"), ("bo", "shift")])
def test_one_changed_weight_is_one_finding_whatever_the_names(weight, node, factor):
    model, inputs = attention()
    candidate = convert.renamed(convert.scaled(model, weight, factor))

    (finding,) = compare_models(model, candidate, inputs, runtime="reference").findings

    assert names(finding) == [node]
    assert f'"{weight}" is {factor} times the baseline\'s' in finding.message


def test_own_error_is_told_from_inherited_error():
    model, inputs = convnet()

    report = compare_models(model, convert.scaled(model, "w2", 1.1), inputs)

    table = report.to_pandas().set_index("node")
    assert list(table.index[table.error > 0]) == ["conv2"]
    assert table.accumulated_error["head"] > 0.01
    assert "the outputs differ by 0% instead of" in report.findings[0].message


def test_findings_are_ranked_by_their_effect_and_not_by_their_size():
    body = """
        [faint] a = MatMul(x, w) [damp] d = Mul(a, small) [strong] b = MatMul(x, v)
        [sum] y = Add(d, b)
    """
    baseline = net(body, w=W, v=V, small=0.01)

    found = culprits(baseline, net(body, w=W * 1.5, v=V * 1.05, small=0.01))

    assert found == ["strong", "faint"]


def test_a_difference_that_reaches_no_output_is_no_finding():
    body = "[shift] a = Add(x, k) [softmax] y = Softmax(a)"

    report = compare_models(net(body, k=1), net(body, k=2), X)

    assert report.ok
    assert report.to_dict()["counts"]["unchecked"] == 0


@pytest.mark.parametrize("fault", [1, 1.05])
def test_a_scale_that_has_moved_is_not_blamed(fault):
    baseline = net(
        "a = MatMul(x, w) t = Relu(a) u = Neg(t) b = Mul(u, k) [last] y = MatMul(b, v)",
        w=W,
        v=V,
        k=4,
    )
    candidate = net(
        "a = MatMul(x, w) t = Relu(a) u = Neg(t) b = Mul(u, k) [last] y = MatMul(b, v)",
        w=W * 8,
        v=V * fault,
        k=0.5,
    )

    assert culprits(baseline, candidate) == ([] if fault == 1 else ["last"])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_fused_node_is_aligned_with_the_end_of_its_parts(reverse):
    fused = "a = Gemm(x, w, b) r = Tanh(a) [last] y = MatMul(r, v)"
    apart = "a = MatMul(x, w) r = Add(a, b) t = Tanh(r) [last] y = MatMul(t, v)"
    first, second = (apart, fused) if reverse else (fused, apart)

    found = culprits(net(first, w=W, b=B / 10, v=V), net(second, w=W, b=B / 10, v=V * 1.01))

    assert found == ["last"]


@pytest.mark.parametrize("folded", ["BatchNormalization(a, g, b, zeros, ones)", "Add(a, b)"])
def test_a_product_that_took_in_its_follower_wrongly_is_one_finding(folded):
    tail = "t = Tanh(n) y = MatMul(t, v)"
    constants = {"g": B + 2, "b": B, "zeros": np.zeros(8), "ones": np.ones(8)}
    baseline = net(f"a = MatMul(x, w) n = {folded} {tail}", w=W, v=V, **constants)
    candidate = net(f"[product] n = Gemm(x, w, b) {tail}", w=-W, v=V, b=B)

    assert culprits(baseline, convert.renamed(candidate)) == ["product"]


def test_a_large_fault_in_a_decomposed_operator_is_one_finding():
    baseline = net(
        "n = LayerNormalization(x, g) p = MatMul(n, w) t = Tanh(p) y = Add(t, n)", g=B, w=W
    )
    candidate = net(
        """
        axis = Constant<value_ints = [1]>()
        v1 = ReduceMean(x, axis) v2 = Sub(x, v1) v3 = Mul(v2, v2) v4 = ReduceMean(v3, axis)
        v5 = Add(v4, eps) v6 = Sqrt(v5) v7 = Div(v2, v6) [gain] v8 = Mul(v7, g)
        v9 = MatMul(v8, w) v10 = Tanh(v9) y = Add(v10, v8)
        """,
        eps=1e-5,
        g=-3 * B,
        w=W,
    )

    assert culprits(baseline, candidate) == ["gain"]


@pytest.mark.parametrize(
    ("changed", "told"),
    [
        ("[odd] s = Softmax<axis = 0>(a)", "Its axis is 0, and in the baseline 1."),
        ("[odd] s = Sigmoid(a)", 'In the baseline this is Softmax "odd".'),
        ("[odd] s = Softmax<axis = 1>(x)", "differs in 48 of 48 elements"),
    ],
    ids=["attribute", "operator", "wiring"],
)
def test_a_changed_node_is_found(changed, told):
    body = "a = MatMul(x, w) {} y = MatMul(s, v)"
    baseline = net(body.format("[odd] s = Softmax<axis = 1>(a)"), w=W, v=V)

    (finding,) = compare_models(baseline, net(body.format(changed), w=W, v=V), X).findings

    assert names(finding) == ["odd"]
    assert told in finding.message


def test_rounding_that_both_models_amplify_is_a_note():
    tail = "s = Mul(a, big) y = Sin(s)"
    baseline = net(f"[third] a = Div(x, k) {tail}", k=3, big=1e6)
    candidate = net(f"[third] a = Mul(x, k) {tail}", k=1 / 3, big=1e6)

    report = compare_models(baseline, candidate, X)

    assert report.ok
    assert 'The model amplifies rounding: a difference of that size at Mul "third"' in str(report)


def test_a_node_that_goes_wrong_only_on_a_harmless_difference_is_found():
    baseline = net("a = Add(x, k) [softmax] y = Softmax(a)", k=1)
    naive = "a = Add(x, k) [exp] e = Exp(a) s = ReduceSum(e, axis) y = Div(e, s)"
    candidate = net(f"axis = Constant<value_ints = [1]>() {naive}", k=100)

    assert culprits(baseline, candidate) == ["exp"]


def test_a_shared_constant_is_one_cause():
    body = "[one] a = Mul(x, k) t = Tanh(a) [two] y = Mul(t, k)"

    (finding,) = compare_models(net(body, k=2), net(body, k=3), X).findings

    assert names(finding) == ["one", "two"]


def test_what_only_follows_from_a_fault_is_no_finding():
    body = "[scale] a = Mul(x, k) [square] b = Mul(a, a) y = Sqrt(b)"

    found = culprits(net(body, k=1), convert.half(net(body, k=1000), keep_io_types=True))

    assert found == ["scale"]


def test_a_fault_is_found_inside_a_function_and_a_branch():
    text = """
        net (float[6, 8] x, bool flag) => (float[6, 8] y) {{
          a = local.Block(x)
          y = If(flag) <
            then_branch = yes () => (float[6, 8] t) {{ e = local.Block(a) [inner] t = {1}(e) }},
            else_branch = no () => (float[6, 8] f) {{ f = Identity(a) }}>
        }}
        <domain: "local", opset_import: ["" : 21]>
        Block (p) => (q) {{ r = Neg(p) [leak] q = LeakyRelu<alpha = {0}>(r) }}
    """
    baseline = parse(text.format(0.1, "Tanh"), local=1)
    inputs = X | {"flag": np.array(True)}

    branch = culprits(baseline, parse(text.format(0.1, "Erf"), local=1), inputs=inputs)
    function = culprits(baseline, parse(text.format(0.2, "Tanh"), local=1), inputs=inputs)

    assert (branch, function) == (["inner"], ["leak"])


def test_a_loop_is_judged_as_one_node():
    text = """
        net (float[6, 8] x) => (float[6, 8] y) <int64 trips = {{3}}, bool go = {{1}}> {{
          [loop] z = Loop(trips, go, x) <body = body (int64 i, bool c, float[6, 8] s)
            => (bool d, float[6, 8] t) {{ d = Identity(c) t = {}(s) }}>
          y = Neg(z)
        }}
    """

    assert culprits(parse(text.format("Tanh")), parse(text.format("Erf"))) == ["loop"]


def test_a_shape_that_depends_on_the_data_is_inherited():
    text = """
        net (float[6, 8] x) => (float[2, N] y) {
          [select] keep = Greater(x, k) places = NonZero(keep) y = Cast<to = 1>(places)
        }
    """

    assert culprits(with_weights(text, k=0), with_weights(text, k=0.5)) == ["select"]


def test_sequences_text_and_integers_are_compared():
    text = """
        net (float[6, 8] x) => (seq(float[1, 8]) rows, string[6, 1] label) {{
          rows = SplitToSequence(x)
          [pick] best = {}<axis = 1>(x)
          label = Cast<to = 8>(best)
        }}
    """
    baseline = parse(text.format("ArgMax"))

    assert compare_models(baseline, convert.renamed(baseline), X).ok
    assert culprits(baseline, parse(text.format("ArgMin"))) == ["pick"]


def test_a_dynamic_quantiser_agrees_with_its_parts():
    text = "net (float[6, 8] x) => (uint8[6, 8] y) {{ q, s, z = DynamicQuantizeLinear(x) {} }}"

    assert not culprits(
        parse(text.format("y = QuantizeLinear(x, s, z)")),
        parse(text.format("").replace("q, s", "y, s")),
    )


def test_a_random_node_is_unchecked_and_hides_nothing_after_it():
    body = "n = RandomNormalLike<seed = {}>(x) a = Add(x, n) [last] y = MatMul(a, w)"
    baseline = net(body.format(1.0), w=W)

    report = compare_models(baseline, net(body.format(2.0), w=W), X)

    assert report.ok
    assert report.to_dict()["counts"]["unchecked"] == 1
    assert culprits(baseline, net(body.format(2.0), w=W * 1.1)) == ["last"]


def test_a_random_node_in_a_body_is_no_drift():
    model = parse("""m (float[4] x) => (float[4] y) <int64 n = {3}> { a = Relu(x)
        l = Loop(n, "", a) <body = b (int64 i, bool c, float[4] s) => (bool d, float[4] o) {
            d = Identity(c)  r = RandomNormalLike(s)  o = Add(s, r) }>  y = Neg(l) }""")
    assert not compare_models(model, model, [normal(4)], runtime="reference").findings


def test_float16_inside_the_baselines_region_hides_no_fault():
    body = "h = Cast<to = 10>(x)  f = Cast<to = 1>(h)  [last] y = MatMul(f, w)"
    candidate = net("[last] y = MatMul(x, w)", w=W * 1.1)
    assert culprits(net(body, w=W), candidate, inputs={"x": np.round(X["x"] * 8)}) == ["last"]


def numbered(*steps):
    """A chain of nodes with the names that an exporter gives. The one marked ! is "odd"."""
    lines, last, seen = [], "x", []
    for step in steps:
        op_type = step.strip("!").split("(")[0]
        name = f"{op_type}_{seen.count(op_type)}"
        label = "[odd]" if step.startswith("!") else ""
        lines.append(f"{label} {name} = {step.strip('!').replace('$', last)}")
        last, seen = name, [*seen, op_type]
    weights = {f"w{n}": normal(8, 8, seed=n + 5) / 2.5 for n in range(7)}
    return net(f"{' '.join(lines)} y = Neg({last})", b=B / 3, c=B[::-1] / 2, **weights)


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize(("odd", "at"), [("!Add($, c)", 3), ("!Tanh($)", 4), ("!MatMul($, w6)", 5)])
def test_a_node_that_shifts_numbered_names_is_one_finding(odd, at, is_removed):
    steps = [step for n in range(6) for step in (f"MatMul($, w{n})", "Add($, b)", "Tanh($)")]
    pair = numbered(*steps), numbered(*steps[:at], odd, *steps[at:])

    (finding,) = compare_models(*(pair[::-1] if is_removed else pair), X).findings

    assert '"odd"' in finding.message
    assert "differ by 0% instead" in finding.message


def test_a_result_that_only_the_baseline_cannot_take_is_not_called_a_failure():
    text = (
        "net (float[6, 8] x) => (float[N] y) <int64[1] all = {{-1}}, int64[1] k = {{{}}}> {{ {} }}"
    )
    body = """a = Neg(x)  b = Sin(a)  c = Exp(b)  d = Sqrt(c)
        [top] t, i = TopK(d, k)  s = Mul(t, w)  y = Reshape(s, all)"""
    baseline = with_weights(text.format(3, body), w=B[:3])

    report = compare_models(baseline, with_weights(text.format(4, body), w=B[:4]), X)

    assert 'TopK "top" gives a result on which the baseline would fail.' in str(report)


def test_a_shifted_name_does_not_pair_values_of_different_shapes():
    tail = " ".join(f"t{n + 1} = Tanh(t{n})" for n in range(12)) + " y = Neg(t12)"
    text = """net (float[6, 8] x) => (float[1, 6, 8] y) <int64[1] first = {{0}}> {{
        above = Greater(x, low)  {}  t0 = Where({}, x, low)  {} }}"""
    plain = "u = Unsqueeze(above, first)  p = Less(x, high)  And_0 = And(u, p)"
    window = """[window] w = Less(x, edge)  And_0 = And(above, w)
        u = Unsqueeze(And_0, first)  p = Less(x, high)  And_1 = And(u, p)"""
    limits = {"low": -1, "edge": 0.5, "high": 2}
    baseline = with_weights(text.format(plain, "And_0", tail), **limits)
    candidate = with_weights(text.format(window, "And_1", tail), **limits)

    (finding,) = compare_models(baseline, candidate, X).findings

    assert names(finding)[0] == "window"
    assert "in shape" not in finding.message
