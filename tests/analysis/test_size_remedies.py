"""Inputs of a size or layout that the model cannot take, and selections that keep nothing."""

import numpy as np
import onnx
import pytest

import onnxdbg
from tests.support import case, names, normal, parse, run_plainly, run_repaired


def with_weights(text, opset=21, **weights):
    model = parse(text, opset)
    for seed, (name, shape) in enumerate(weights.items()):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(normal(*shape, seed=seed), name)
        )
    return model


def repaired(model, inputs):
    """The one finding, and its repair, which must run and must have changed only the inputs."""
    report = onnxdbg.diagnose(model, inputs)
    (finding,), repair = report.findings, report.repair()
    assert repair.report.ok, repair
    assert repair.changes == [finding.remedy]
    assert (repair.model, repair.options) == (model, {})
    run_repaired(repair)
    return finding, repair


def unet(levels, down):
    nodes = [f"d{n + 1} = {down.replace('X', f'd{n}')}" for n in range(levels)]
    nodes += [f"u{levels} = Relu(d{levels})"]
    for n in reversed(range(levels)):
        nodes += [f'r{n} = Resize(u{n + 1}, "", two)  u{n} = Add(r{n}, d{n})']
    head = "m (float[B,2,H,W] d0) => (float[B,2,H,W] u0) <float[4] two = {1, 1, 2, 2}>"
    return with_weights(f"{head} {{ {'  '.join(nodes)} }}", w=(2, 2, 3, 3))


CONV = "Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(X, w)"
POOL = "MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(X)"


@pytest.mark.parametrize(
    ("levels", "down", "given", "fitted"),
    [
        (2, CONV, (10, 8), (12, 8)),
        (3, POOL, (16, 21), (16, 24)),
        (3, CONV, (17, 17), (24, 24)),
        (5, POOL, (50, 75), (64, 96)),
    ],
)
def test_an_image_is_padded_to_a_multiple_of_the_strides(levels, down, given, fitted):
    image = normal(1, 2, *given)
    finding, repair = repaired(unet(levels, down), {"d0": image})

    wrong = [name for name, a, b in zip("HW", given, fitted, strict=True) if a != b]
    assert all(f"{name} should be a multiple of {2**levels}:" in finding.message for name in wrong)
    assert finding.message.count("should be") == len(wrong)
    assert "constant" not in finding.message
    assert repair.inputs["d0"].shape[2:] == fitted
    np.testing.assert_array_equal(repair.inputs["d0"][..., : given[0], : given[1]], image)


@pytest.mark.parametrize(("first", "second"), [(5, 3), (5, 4), (9, 8)])
def test_any_product_of_strides_is_found(first, second):
    model = with_weights(
        f"""m (float[1,1,N] x) => (float[1,1,N] y) {{
        a = Conv<strides = [{first}]>(x, v)  b = Conv<strides = [{second}]>(a, w)
        c = ConvTranspose<strides = [{second}]>(b, w)  d = Add(c, a)
        e = ConvTranspose<strides = [{first}]>(d, v)  y = Add(e, x) }}""",
        v=(1, 1, first),
        w=(1, 1, second),
    )
    step = first * second
    finding, repair = repaired(model, {"x": normal(1, 1, 20 * step + 3)})

    assert f"N should be a multiple of {step}:" in finding.message
    assert repair.inputs["x"].shape == (1, 1, 21 * step)


@pytest.mark.parametrize(
    ("nodes", "size", "rule", "fitted"),
    [
        ("a = Conv<strides = [2]>(x, w)  y = Conv(a, w)", 9, "must be at least 13", 13),
        ("a = Conv<dilations = [3]>(x, w)  y = Relu(a)", 4, "must be at least 13", 13),
        ("y, i = TopK(x, six)", 4, "must be at least 6", 6),
        ("y = Reshape(x, frames)", 10, "should be a multiple of 3:", 12),
        (
            """a = Slice(x, zero, end, axis, two)  b = Slice(x, one, end, axis, two)
               y = Concat<axis = 1>(a, b)""",
            *(7, "should be a multiple of 2:", 8),
        ),
        (
            """a = Conv<strides = [4], pads = [2, 2]>(x, w)
               b = ConvTranspose<strides = [4], pads = [2, 2]>(a, w)  y = Add(b, x)""",
            *(10, "should be a multiple of 4 plus 1:", 13),
        ),
        (
            "s = Shape<start = 2>(x)  p = Slice(table, zero, s, axis)  y = Add(x, p)",
            *(50, "can be at most 12:", 12),
        ),
    ],
)
def test_the_rule_is_found_by_trying_sizes(nodes, size, rule, fitted):
    model = with_weights(
        f"""m (float[1,2,T] x) => (float[?,?,?] y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
            int64[1] two = {{2}}, int64[1] axis = {{2}}, int64[1] end = {{9999}},
            int64[1] six = {{6}}, int64[3] frames = {{2, -1, 3}}> {{ {nodes} }}""",
        w=(2, 2, 5),
        table=(1, 2, 12),
    )
    finding, repair = repaired(model, {"x": normal(1, 2, size)})

    assert f"T {rule}" in finding.message
    assert repair.inputs["x"].shape == (1, 2, fitted)


def test_ids_and_a_mask_without_a_shared_name_are_truncated_together():
    model = with_weights(
        """m (int64[1,a] ids, float[1,b,1] mask) => (float[1,?,4] y)
            <int64 zero = {0}, int64 one = {1}> {
            n = Size(ids)  r = Range(zero, n, one)  p = Gather(positions, r)
            e = Gather(words, ids)  h = Add(e, p)  y = Mul(h, mask) }""",
        positions=(10, 4),
        words=(5, 4),
    )
    finding, repair = repaired(model, {"ids": np.ones((1, 14), int), "mask": normal(1, 14, 1)})

    assert "can be at most 10" in finding.message
    assert [value.shape[1] for value in repair.inputs.values()] == [10, 10]


@pytest.mark.parametrize("sides", ["H,W", "8,8"])
def test_a_classifier_takes_one_size_of_image(sides):
    model = with_weights(
        f"""m (float[1,2,{sides}] x) => (float[1,3] y) {{
            a = Conv<strides = [2, 2]>(x, w)  f = Flatten(a)  y = MatMul(f, head) }}""",
        w=(2, 2, 2, 2),
        head=(32, 3),
    )
    _, repair = repaired(model, {"x": normal(1, 2, 12, 12)})
    assert repair.inputs["x"].shape[2:] == (8, 8)


def test_an_image_is_not_made_so_large_that_it_becomes_several_rows():
    model = with_weights(
        """m (float[B,2,H,W] x) => (float[?,3] y) <int64[2] flat = {-1, 18}> { a = Conv(x, w)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
            f = Reshape(p, flat)  y = MatMul(f, head) }""",
        w=(2, 2, 3, 3),
        head=(18, 3),
    )
    _, repair = repaired(model, {"x": normal(1, 2, 10, 10)})
    assert (repair.inputs["x"].shape, run_repaired(repair)["y"].shape) == ((1, 2, 8, 8), (1, 3))


@pytest.mark.parametrize(
    ("nodes", "inputs"),
    [
        ("y = MatMul(x, w)", {"x": normal(2, 5), "ids": [0]}),
        ("y = Add(x, v)", {"x": normal(2, 5), "ids": [0]}),
        ("y = Gather(w, ids)", {"x": normal(2, 5), "ids": [0, 1, 7]}),
        ("y = Gather(x, ids)", {"x": normal(2, 5), "ids": [3]}),
    ],
)
def test_features_are_not_cut_and_a_wrong_index_is_not_hidden(nodes, inputs):
    text = f"m (float[B,F] x, int64[N] ids) => (float[?,?] y) {{ {nodes} }}"
    report = onnxdbg.diagnose(with_weights(text, w=(3, 2), v=(3,)), inputs)
    repair = report.repair()

    assert (report.findings[0].remedy, repair.changes) == (None, [])
    assert "Not mended: [error]" in str(repair)


@pytest.mark.parametrize(
    ("declared", "nodes", "order"),
    [
        ("N,3,H,W", "y = Conv(x, w)", (0, 3, 1, 2)),
        ("?,?,?,?", "y = Conv(x, w)", (0, 3, 1, 2)),
        ("?,?,?,?", "a = Sub(x, mean)  y = Conv(a, w)", (0, 3, 1, 2)),
        ("1,3,6,8", "y = GlobalAveragePool(x)", (0, 3, 1, 2)),
        ("1,6,8,3", "t = Transpose<perm = [0, 3, 1, 2]>(x)  y = Conv(t, w)", (0, 2, 3, 1)),
    ],
)
def test_an_input_in_another_layout_is_transposed(declared, nodes, order):
    text = f"m (float[{declared}] x) => (float[?,?,?,?] y) {{ {nodes} }}"
    given = normal(1, 6, 8, 3) if order[1] == 3 else normal(1, 3, 6, 8)
    finding, repair = repaired(with_weights(text, w=(2, 3, 3, 3), mean=(1, 3, 1, 1)), {"x": given})

    assert str(order) in finding.remedy
    assert "export" not in finding.message
    np.testing.assert_array_equal(repair.inputs["x"], given.transpose(order))


def test_a_size_is_written_for_an_empty_selection_and_a_full_one_gives_the_same():
    path, inputs = case("nothing_detected")
    repair, x = onnxdbg.diagnose(path, inputs).repair(), 5 * normal(12, 4)
    expected = run_plainly(onnx.parser.parse_model(path.read_text()), {"x": x})["y"]

    assert len(expected)
    assert run_repaired(repair)["y"].shape == (0, 8)
    np.testing.assert_array_equal(run_repaired(repair, {"x": x})["y"], expected)


SELECTION = """m (float[N,6] x) => (y) <float high = {9}, int64[1] one = {1}, int64[1] three = {3},
    int64[1] two = {2}, int64[1] zero = {0}> {
    s = ReduceMax<keepdims = 0>(x, one)  k = Greater(s, high)  [keep] c = Compress<axis = 0>(x, k)
    n = Shape<end = 1>(c)  NODES }"""


def test_a_count_of_zero_is_not_taken_to_copy_an_axis():
    nodes = "t = Transpose(c)  to = Concat<axis = 0>(n, two, three)  [bad] y = Reshape(t, to)"
    report = onnxdbg.diagnose(parse(SELECTION.replace("NODES", nodes)), [normal(4, 6)])
    repair = report.repair()

    assert "allowzero=1" in report.findings[0].remedy
    assert run_repaired(repair)["y"].shape == (0, 2, 3)
    assert run_repaired(repair, {"x": normal(4, 6) + 20})["y"].shape == (4, 2, 3)


def test_an_empty_selection_is_named_where_nothing_can_stand_in_for_it():
    model = parse(SELECTION.replace("NODES", "[bad] y = Gather(c, zero)"))
    (finding,) = onnxdbg.diagnose(model, [normal(4, 6)]).findings

    assert (names(finding), finding.remedy) == (["bad"], None)
    assert 'Compress "keep" selected nothing' in finding.message
