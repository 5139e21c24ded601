"""Sizes that were fixed at export. Each repair is held against the model that was meant."""

import numpy as np
import onnx
import pytest

import onnxdbg
from tests.support import normal, parse, run_plainly, run_repaired

CONSTANTS = """int64[1] S7 = {7}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
    int64[1] four = {4}, int64[1] free = {-1}, int64 start = {0}, int64 step = {1}"""


def model_of(nodes, length, declared="B,S,4", opset=17, rank=3, functions=""):
    """In `nodes`, L is the length as a vector, and N the batch."""
    sizes = "shape = Shape(x)  N = Gather(shape, zero)  S = Gather(shape, one)"
    text = f"""m (float[{declared}] x) => (float[{",".join("?" * rank)}] y) <{CONSTANTS}> {{
        {sizes}  {nodes} }} {functions}"""
    return parse(text.replace("LENGTH", length), opset, local=1)


def assert_follows_the_input(baked, meant, given=5, batch=2):
    report = onnxdbg.diagnose(baked, [normal(batch, given, 4)])
    repair = report.repair()

    assert "fixed at export" in report.findings[0].message
    assert repair.report.ok, repair
    assert repair.changes == [report.findings[0].remedy]
    assert repair.inputs["x"].shape == (batch, given, 4), repair
    onnx.checker.check_model(repair.model, full_check=True)
    for size in ((batch, 3), (3, 7), (2, 14), (1, 9)):
        inputs = {"x": normal(*size, 4)}
        expected = meant(inputs["x"]) if callable(meant) else run_plainly(meant, inputs)["y"]
        np.testing.assert_allclose(run_repaired(repair, inputs)["y"], expected, rtol=1e-6)
    return report.findings[0]


HEADS = """a = Concat<axis = 0>(N, LENGTH, two, two)  h = Reshape(x, a)
    t = Transpose<perm = [0, 2, 1, 3]>(h)  e = Softmax<axis = 2>(t)
    u = Transpose<perm = [0, 2, 1, 3]>(e)  b = Concat<axis = 0>(N, LENGTH, four)
    y = Reshape(u, b)"""
BAKED = {
    "heads": HEADS,
    "heads beside a -1": HEADS.replace("two, two", "free, two"),
    "tokens of all rows": """k = Mul(N, LENGTH)  a = Concat<axis = 0>(k, four)  f = Reshape(x, a)
        e = Sin(f)  b = Concat<axis = 0>(N, LENGTH, four)  y = Reshape(e, b)""",
    "a free batch": """a = Concat<axis = 0>(free, four)  f = Reshape(x, a)
        b = Concat<axis = 0>(free, LENGTH, four)  r = Reshape(f, b)  y = Add(r, x)""",
    "expand of the data": "a = Concat<axis = 0>(N, LENGTH, four)  y = Expand(x, a)",
    "expand of a mean": """m = ReduceMean<axes = [1]>(x)  a = Concat<axis = 0>(N, LENGTH, four)
        e = Expand(m, a)  y = Concat<axis = 2>(x, e)""",
    "tile": """m = ReduceMean<axes = [1]>(x)  a = Concat<axis = 0>(one, LENGTH, one)
        e = Tile(m, a)  y = Concat<axis = 2>(x, e)""",
    "ones": """a = Concat<axis = 0>(N, LENGTH, one)  o = ConstantOfShape<value = float[1] {1}>(a)
        y = Concat<axis = 2>(x, o)""",
    "range": """n = Squeeze(LENGTH)  r = Range(start, n, step)  f = Cast<to = 1>(r)
        a = Concat<axis = 0>(LENGTH, one)  c = Reshape(f, a)  y = Add(x, c)""",
    "a slice that is harmless until longer": """c = Slice(x, zero, LENGTH, one)
        a = Concat<axis = 0>(N, LENGTH, four)  r = Reshape(x, a)  y = Add(r, c)""",
    "a branch": """go = Constant<value = bool {1}>()
        y = If(go) <then_branch = t () => (float[?,?,?] p) {
            a = Concat<axis = 0>(N, LENGTH, free)  r = Reshape(x, a)  p = Sin(r) },
          else_branch = e () => (float[?,?,?] q) { q = Neg(x) }>""",
    "a loop's body": """trips = Squeeze(two)
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[?,?,?] s)
            => (bool d, float[?,?,?] o) { d = Identity(c)
            a = Concat<axis = 0>(N, LENGTH, four)  r = Reshape(s, a)  o = Sin(r) }>""",
    "a loop's length": """trips = Squeeze(LENGTH)
        rows = Loop(trips, "") <body = b (int64 i, bool c) => (bool d, float[?,?] o) {
            d = Identity(c)  o = Gather<axis = 1>(x, i) }>
        t = Transpose<perm = [1, 0, 2]>(rows)  y = Add(t, x)""",
}


@pytest.mark.parametrize("kind", BAKED)
def test_a_fixed_length_is_computed_from_the_input(kind):
    assert_follows_the_input(*(model_of(BAKED[kind], length) for length in ("S7", "S")))


@pytest.mark.parametrize("kind", ["heads", "tokens of all rows", "expand of a mean"])
def test_so_it_is_from_a_longer_input_with_a_batch_of_one_in_an_old_opset(kind):
    models = (model_of(BAKED[kind], length, opset=9) for length in ("S7", "S"))
    assert_follows_the_input(*models, given=10, batch=1)


def test_so_it_is_in_a_function_that_is_called_twice():
    function = """<domain: "local", opset_import: ["" : 17]> Heads (v) => (w) {
        to = Constant<value = int64[4] {0, SIZE, 2, 2}>()  h = Reshape(v, to)
        e = Softmax<axis = 1>(h)  s = Shape(v)  w = Reshape(e, s) }"""
    nodes = "a = local.Heads(x)  y = local.Heads(a)"
    baked, meant = (model_of(nodes, "", functions=function.replace("SIZE", n)) for n in "70")
    assert_follows_the_input(baked, meant)


def folded(nodes, table):
    model = model_of(nodes, "")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table.astype(np.float32), "table"))
    return model


def causal(length):
    return np.triu(np.full((1, length, length), -1e4), 1)


@pytest.mark.parametrize(
    ("nodes", "table", "meant"),
    [
        ("y = Add(x, table)", np.arange(7)[:, None], lambda x: x + np.arange(x.shape[1])[:, None]),
        ("y = Mul(x, table)", np.ones((1, 7, 4)), lambda x: x),
        (
            """m = ReduceMax<axes = [2]>(x)  t = Transpose<perm = [0, 2, 1]>(m)
               s = Mul(m, t)  y = Add(s, table)""",
            causal(7),
            lambda x: x.max(2)[..., None] * x.max(2)[:, None] + causal(x.shape[1]),
        ),
    ],
    ids=["positions", "ones", "a causal mask"],
)
def test_a_table_that_was_folded_is_built_again(nodes, table, meant):
    assert_follows_the_input(folded(nodes, table), meant)


def test_learned_positions_are_not_made_up():
    (finding,) = onnxdbg.diagnose(
        folded("y = Add(x, table)", normal(7, 4)), [normal(2, 5, 4)]
    ).findings
    assert finding.remedy is None
    assert "S must be 7" in finding.message


def test_windows_of_a_fixed_size_are_meant():
    nodes = """a = Concat<axis = 0>(free, S7, four)  w = Reshape(x, a)  e = Softmax<axis = 1>(w)
        y = Reshape(e, shape)"""
    model = model_of(nodes, "")
    repair = onnxdbg.diagnose(model, [normal(1, 10, 4)]).repair()
    assert (repair.model, repair.inputs["x"].shape) == (model, (1, 14, 4))


def test_a_fixed_divisor_makes_no_node_fail_and_is_pointed_out():
    nodes = (
        f"{HEADS.replace('y =', 'z =')}  n = Constant<value_float = 7.0>()  [mean] y = Div(z, n)"
    )
    (finding,) = onnxdbg.diagnose(model_of(nodes, "S7"), [normal(2, 5, 4)]).findings
    assert 'A constant of Div "mean" may come from that size too' in finding.message


@pytest.mark.parametrize("declared", ["B,S,4", "1,7,4"])
@pytest.mark.parametrize("given", [(3, 7), (2, 5)])
def test_a_batch_and_a_length_with_the_annotations_that_hold_them(declared, given):
    model = parse(f"""m (float[{declared}] x) => (float[1,8,2,2] y)
        <int64[4] to = {{1, 7, 2, 2}}, float[1,1,2,2] token = {{1, 2, 3, 4}}, float[1,7,2,2] h> {{
        h = Reshape(x, to)  y = Concat<axis = 1>(token, h) }}""")
    x = normal(*given, 4)
    repair = onnxdbg.diagnose(model, [x]).repair()
    y = run_repaired(repair)["y"]

    assert repair.report.ok, repair
    np.testing.assert_array_equal(y[:, 1:], x.reshape(*given, 2, 2))
    assert y[:, 0].tolist() == [[[1, 2], [3, 4]]] * given[0]


@pytest.mark.parametrize("given", [(6, 10), (12, 12)])
def test_a_height_and_a_width_that_were_equal_are_told_apart(given):
    text = """m (float[1,2,H,W] x) => (float[1,2,?,?] y)
        <int64[3] flat = {1, 2, 64}, int64[4] grid = {1, 2, 8, 8}, int64[4] up = {1, 2, 8, 8}> {
        s = Shape(x)  rows = Constant<value_ints = [1, 2, -1]>()
        f = Reshape(x, FLAT)  e = Softmax(f)  g = Reshape(e, GRID)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(g)  r = Resize(p, "", "", UP)
        y = Add(r, g) }"""
    baked = parse(text.replace("FLAT", "flat").replace("GRID", "grid").replace("UP", "up"))
    meant = parse(text.replace("FLAT", "rows").replace("GRID", "s").replace("UP", "s"))
    repair = onnxdbg.diagnose(baked, [normal(1, 2, *given)]).repair()

    for size in (given, (4, 14)):
        inputs = {"x": normal(1, 2, *size)}
        np.testing.assert_allclose(
            run_repaired(repair, inputs)["y"], run_plainly(meant, inputs)["y"]
        )


def test_a_size_that_only_the_declared_output_shows_is_computed_too():
    model = parse("""m (float[1,S] x) => (float[1,1,S,S] y) <int64[4] to = {1, 1, 7, 7}> {
        y = Expand(x, to) }""")
    repair = onnxdbg.diagnose(model, [normal(1, 5)]).repair()

    assert repair.model.graph.output == model.graph.output
    assert run_repaired(repair, {"x": normal(1, 9)})["y"].shape == (1, 1, 9, 9)


def test_the_probe_finds_and_a_repair_mends_each_size_that_one_node_fixes():
    model = parse("""m (float[B,S,4] x) => (float[B,S,2,2] y) <int64[4] to = {3, 7, 2, 2}> {
        y = Reshape(x, to) }""")
    repair = onnxdbg.diagnose(model, [normal(3, 7, 4)], probe=True).repair()

    assert repair.report.ok, repair
    assert run_repaired(repair, {"x": normal(2, 5, 4)})["y"].shape == (2, 5, 2, 2)


def assert_follows_the_image(baked, meant, given=(6, 10)):
    repair = onnxdbg.diagnose(baked, [normal(1, 2, *given)]).repair()

    assert repair.report.ok, repair
    assert repair.inputs["x"].shape == (1, 2, *given), repair
    for size in (given, (5, 3), (12, 9)):
        x = normal(1, 2, *size)
        np.testing.assert_allclose(run_repaired(repair, {"x": x})["y"], meant(x), atol=1e-5)


PATCHES = """p = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(x)"""
REGROUPED = {
    "tokens": f"{PATCHES}  f = Reshape(p, flat)  y = Reshape(f, grid)",
    "channels last": f"""{PATCHES}  f = Reshape(p, flat)  t = Transpose<perm = [0, 2, 1]>(f)
        g = Reshape(t, last)  y = Transpose<perm = [0, 3, 1, 2]>(g)""",
    "groups": f"{PATCHES}  g = Reshape(p, groups)  y = Reshape(g, grid)",
}


@pytest.mark.parametrize("given", [(1, 16, 24), (2, 16, 16), (1, 32, 32), (4, 24, 8)])
@pytest.mark.parametrize("kind", REGROUPED)
def test_sizes_at_which_only_the_number_of_elements_fits_are_not_taken_for_the_exports(kind, given):
    baked = parse(f"""m (float[B,8,H,W] x) => (float[?,?,?,?] y) <int64[3] flat = {{0, 8, -1}},
        int64[4] grid = {{1, 8, 4, 4}}, int64[4] last = {{1, 4, 4, 8}},
        int64[5] groups = {{1, 2, 4, 4, 4}}> {{ {REGROUPED[kind]} }}""")
    repair = onnxdbg.diagnose(baked, [normal(given[0], 8, *given[1:])]).repair()

    assert repair.report.ok, repair
    assert repair.inputs["x"].shape == (given[0], 8, *given[1:]), repair
    for rows, height, width in (given, (1, 16, 16)):
        x = normal(rows, 8, height, width)
        expected = x.reshape(rows, 8, height // 4, 4, width // 4, 4).max((3, 5))
        np.testing.assert_array_equal(run_repaired(repair, {"x": x})["y"], expected)


def test_a_batch_of_one_that_was_merged_with_the_heads_gets_its_own_axis_back():
    baked = parse("""m (float[B,2,6] x) => (float[?,?,?] y)
        <int64[2] merged = {2, 6}, int64[3] apart = {1, 2, 6}> {
        f = Reshape(x, merged)  e = Sin(f)  y = Reshape(e, apart) }""")
    x = normal(3, 2, 6)
    np.testing.assert_allclose(
        run_repaired(onnxdbg.diagnose(baked, [x]).repair())["y"], np.sin(x), atol=1e-6
    )


@pytest.mark.parametrize("given", [(8, 12), (12, 16), (6, 30), (16, 16)])
@pytest.mark.parametrize("exported", [(8, 8), (4, 16), (6, 10)])
def test_sides_that_the_file_does_not_settle_get_no_repair_that_scrambles_pixels(exported, given):
    height, width = exported
    baked = parse(f"""m (float[1,3,H,W] x) => (float[?,?,?] y)
        <int64[3] columns = {{1, {width}, {3 * height}}}> {{
        t = Transpose<perm = [0, 3, 1, 2]>(x)  y = Reshape(t, columns) }}""")
    repair = onnxdbg.diagnose(baked, [normal(1, 3, *given)]).repair()

    assert repair.report.ok or height != width
    if repair.changes:
        x = repair.inputs["x"]
        expected = x.transpose(0, 3, 1, 2).reshape(1, x.shape[3], -1)
        np.testing.assert_array_equal(run_repaired(repair)["y"], expected)


def test_an_image_that_was_flattened_into_tokens_gets_its_own_sides_back():
    baked = parse("""m (float[1,2,H,W] x) => (float[1,2,?,?] y)
        <int64[3] flat = {1, 2, -1}, int64[4] grid = {1, 2, 4, 7}> {
        f = Reshape(x, flat)  e = Sin(f)  y = Reshape(e, grid) }""")
    assert_follows_the_image(baked, np.sin)


@pytest.mark.parametrize("exported", [(4, 7), (8, 8)])
def test_a_grid_of_coordinates_is_built_again(exported):
    baked = parse("m (float[1,2,H,W] x) => (float[1,2,?,?] y) { y = Add(x, grid) }")
    baked.graph.initializer.append(
        onnx.numpy_helper.from_array(np.indices(exported, np.float32)[None], "grid")
    )
    assert_follows_the_image(baked, lambda x: x + np.indices(x.shape[2:]))


def test_a_pooling_over_the_whole_image_becomes_global():
    baked = parse("""m (float[1,2,H,W] x) => (float[1,1] y) <float[2,1] w = {1, 2}> {
        p = AveragePool<kernel_shape = [4, 4]>(x)  f = Flatten(p)  y = MatMul(f, w) }""")
    assert_follows_the_image(baked, lambda x: x.mean((2, 3)) @ [[1], [2]])


def test_an_identity_matrix_is_built_again():
    nodes = """m = ReduceMax<axes = [2]>(x)  t = Transpose<perm = [0, 2, 1]>(m)
        s = Mul(m, t)  y = Add(s, table)"""
    assert_follows_the_input(
        folded(nodes, np.eye(7)),
        lambda x: x.max(2)[..., None] * x.max(2)[:, None] + np.eye(x.shape[1]),
    )


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(
    ("parts", "cut"), [("1, 7", lambda n: 1), ("4, 4", lambda n: n // 2)], ids=["token", "halves"]
)
def test_the_parts_of_a_split_follow_its_data(opset, parts, cut):
    split = f"Split<axis = 1, split = [{parts}]>(x)" if opset < 13 else "Split<axis = 1>(x, parts)"
    text = f"""m (float[1,S] x) => (float[1,?] y) <int64[2] parts = {{{parts}}}> {{
        a, b = {split}  y = Concat<axis = 1>(b, a) }}"""
    repair = onnxdbg.diagnose(parse(text, opset), [normal(1, 6)]).repair()

    for length in (6, 12):
        x = normal(1, length)
        expected = np.roll(x, -cut(length), 1)
        np.testing.assert_array_equal(run_repaired(repair, {"x": x})["y"], expected)


def test_a_size_in_the_body_of_a_scan_is_traced_to_the_input():
    nodes = """y = Scan<num_scan_inputs = 1, body = b (float[?,?] row) => (float[?,?] o) {
        a = Concat<axis = 0>(LENGTH, two, two)  h = Reshape(row, a)  e = Softmax(h)
        s = Shape(row)  o = Reshape(e, s) }>(x)"""
    assert_follows_the_input(*(model_of(nodes, length) for length in ("S7", "S")))


def test_a_dimension_that_a_reshape_leaves_free_is_not_said_to_be_fixed():
    model = parse("""m (float[S,B,8] x) => (float[?,?,?] y) <int64[3] fixed = {5, -1, 8}> {
        t = Tanh(x)  y = Reshape(t, fixed) }""")
    report = onnxdbg.diagnose(model, [normal(6, 2, 8)])
    x = normal(7, 3, 8)

    assert "That fits S = 5," in report.findings[0].message
    assert report.findings[0].remedy.startswith("Compute S from the input")
    np.testing.assert_allclose(run_repaired(report.repair(), {"x": x})["y"], np.tanh(x), rtol=1e-5)


def test_a_length_beside_a_free_batch_is_mended_and_not_padded_into_more_rows():
    nodes = """a = Concat<axis = 0>(free, S7, four)  w = Reshape(x, a)
        y = ReduceMean<axes = [1], keepdims = 0>(w)"""
    baked = model_of(nodes, "", rank=2)
    finding = assert_follows_the_input(baked, lambda x: x.mean(1), given=10)
    assert 'runs at S = 14 too, but gives "y" 4 rows for 2 rows of input' in finding.message


def test_a_batch_that_was_merged_with_heads_is_mended():
    model = parse("""m (float[5,B,12] x) => (float[?,?,?] y) <int64[3] heads = {5, 8, 6}> {
        h = Reshape(x, heads)  y = Softmax(h) }""")
    x = normal(5, 2, 12)
    powers = np.exp(x.reshape(5, 4, 6))

    y = run_repaired(onnxdbg.diagnose(model, [normal(5, 3, 12)]).repair(), {"x": x})["y"]
    np.testing.assert_allclose(y, powers / powers.sum(-1, keepdims=True), rtol=1e-5)


WINDOWS = parse("""m (float[1,H,W,2] x) => (float[?,?,?,?,?,?] y)
    <int64[6] windows = {1, 3, 4, 3, 4, 2}> { y = Reshape(x, windows) }""")


def test_a_fixed_number_of_windows_is_mended():
    repair, x = onnxdbg.diagnose(WINDOWS, [normal(1, 20, 16, 2)]).repair(), normal(1, 8, 24, 2)
    np.testing.assert_equal(run_repaired(repair, {"x": x})["y"], x.reshape(1, 2, 4, 6, 4, 2))


def test_the_export_size_is_the_one_that_was_found_to_work():
    # Both 3 and 4 divide 24, so either could be the size of a window.
    (finding,) = onnxdbg.diagnose(WINDOWS, [normal(1, 24, 24, 2)]).findings
    assert "That fits H = 12 and W = 12," in finding.message
    assert "Compute" not in (finding.remedy or "")


def test_a_pooling_and_a_last_resize_that_keep_the_exports_size_are_pointed_out():
    model = parse("""m (float[1,1,H,W] x) => (float[?,?,?,?] y) <int64[4] size = {1, 1, 6, 6}> {
        [pool] p = AveragePool<kernel_shape = [6, 6], strides = [6, 6]>(x)
        [first] g = Resize(p, "", "", size)  s = Add(x, g)  [last] y = Resize(s, "", "", size) }""")
    (finding,) = onnxdbg.diagnose(model, [normal(1, 1, 9, 8)]).findings

    assert finding.remedy.startswith('Compute H and W from the input in Resize "first".')
    assert 'AveragePool "pool" and Resize "last" may come from that size too' in finding.message


def test_a_batch_of_one_behind_the_length_is_found_in_the_heads_and_the_tokens():
    baked = parse("""m (float[5,1,4] x) => (float[5,1,4] y)
        <int64[3] heads = {5, 2, 2}, int64[2] tokens = {5, 4}, int64[3] back = {5, 1, 4}> {
        h = Reshape(x, heads)  e = Softmax<axis = 0>(h)  a = Softmax(e)  r = Reshape(a, back)
        t = Reshape(r, tokens)  s = Softmax(t)  y = Reshape(s, back) }""")
    report, x = onnxdbg.diagnose(baked, [normal(5, 3, 4)]), normal(5, 4, 4, seed=1)
    rows = [run_plainly(baked, {"x": row})["y"] for row in np.split(x, 4, 1)]

    assert "Its last row agrees with that row alone" in report.findings[0].message
    y = run_repaired(report.repair(), {"x": x})["y"]
    np.testing.assert_allclose(y, np.concatenate(rows, 1), rtol=1e-5)


ROW_INDICES = {
    "pairs": "i = Constant<value = int64[1,2,2] {0, 2, 0, 0}>()  g = GatherND(m, i)",
    "flattened": """f = Reshape(m, free)  i = Constant<value = int64[1,2] {2, 0}>()
        g = Gather(f, i)""",
    "computed": """f = Reshape(m, free)  n = Shape<start = 1>(m)
        row = Constant<value = int64[1,1] {0}>()  at = Constant<value = int64[1,2] {2, 0}>()
        start = Mul(row, n)  i = Add(at, start)  g = Gather(f, i)""",
}


@pytest.mark.parametrize("kind", ROW_INDICES)
def test_each_row_gets_its_own_mask_even_if_the_given_masks_are_equal(kind):
    baked = parse(f"""m (float[1,2,1] x, float[1,3] m) => (float[1,2] y)
        <int64[1] free = {{-1}}, int64[2] flat = {{1, 2}}> {{
        {ROW_INDICES[kind]}  r = Reshape(x, flat)  y = Mul(r, g) }}""")
    repair = onnxdbg.diagnose(baked, [normal(3, 2, 1), np.ones((3, 3), np.float32)]).repair()
    x, m = normal(4, 2, 1), normal(4, 3, seed=1)

    y = run_repaired(repair, {"x": x, "m": m})["y"]
    np.testing.assert_array_equal(y, x[..., 0] * m[:, [2, 0]])


def test_a_repair_that_would_mix_the_rows_is_not_offered():
    baked = parse("""m (float[1,2,2] x) => (float[1,4] y) <int64[2] flat = {1, 4}> {
        r = Reshape(x, flat)  top = ReduceMax(r)  y = Div(r, top) }""")
    (finding,) = onnxdbg.diagnose(baked, [np.arange(12.0, 0, -1).reshape(3, 2, 2)]).findings

    assert finding.remedy is None
    assert "its last row differs from that row alone" in finding.message


def test_a_batch_of_one_is_mended_in_a_dynamically_quantised_model():
    baked = parse("""m (float[1,2,2] x) => (float[1,2] y)
        <int64[2] flat = {1, -1}, uint8[4,2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
        r = Reshape(x, flat)  q, s, z = DynamicQuantizeLinear(r)  p = MatMulInteger(q, w, z)
        f = Cast<to = 1>(p)  y = Mul(f, s) }""")
    x = normal(3, 2, 2) * np.float32([5, 1, 1]).reshape(3, 1, 1)
    report, w = onnxdbg.diagnose(baked, [x]), np.arange(1, 9).reshape(4, 2)
    half_a_step = np.ptp(x) / 255 / 2

    assert "inner sizes must be equal" in report.findings[0].message
    assert "The rows share their quantisation's scales" in report.findings[0].message
    y = run_repaired(report.repair())["y"]
    np.testing.assert_allclose(y, x.reshape(3, 4) @ w, atol=half_a_step * w.sum(0).max())
