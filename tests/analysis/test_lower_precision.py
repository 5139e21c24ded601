"""An accelerator's habits, imitated in the reference's kernels."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference.op_run import OpRun

import onnxdbg
from tests.support import names, normal, parse


def tf32(array):
    return np.asarray((array.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(
        np.float32
    )


def tf32_product(a, b):
    return tf32(a) @ tf32(b)


def bfloat16_product(a, b):
    a, b = (factor.astype(ml_dtypes.bfloat16).astype(np.float32) for factor in (a, b))
    return a @ b


def float16_product(a, b):
    return (a.astype(np.float16) @ b.astype(np.float16)).astype(np.float32)


def float16_sums(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float16)
    for column, row in zip(a.T, b, strict=True):
        total += np.outer(column, row)
    return total


def imitating(**kernels):
    """Each kernel is a function of a node's name and its inputs."""

    def operator(op_type, kernel):
        def run(self, *inputs, **attributes):
            return (kernel(self.onnx_node.name, *inputs),)

        return type(op_type, (OpRun,), {"_run": run})

    return onnxdbg.runtime("reference", new_ops=[operator(*pair) for pair in kernels.items()])


def layers(dtype=np.float32, width=64):
    kind = "float16" if dtype == np.float16 else "float"
    model = parse(f"""m ({kind}[8,{width}] x) => (y) {{
        [first] a = MatMul(x, v)  b = Tanh(a)  [second] y = MatMul(b, w) }}""")
    for seed, name in enumerate("vw", 1):
        weight = (normal(width, width, seed=seed) / width**0.5).astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model, {"x": normal(8, width).astype(dtype)}


def as_dump(model, inputs, product):
    return onnxdbg.record(model, inputs, runtime=imitating(MatMul=lambda _, a, b: product(a, b)))


@pytest.mark.parametrize(
    ("product", "model", "cause"),
    [
        (tf32_product, layers(), "TF32"),
        (bfloat16_product, layers(), "bfloat16 products"),
        (float16_product, layers(), "float16 arithmetic"),
        (float16_sums, layers(np.float16, 512), "float16 accumulation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_cause_is_said_once_with_its_effect(product, model, cause):
    report = onnxdbg.diagnose(*model, against=as_dump(*model, product))
    (note,) = report.notes

    assert report.ok, report
    assert f": {cause} in 2 nodes (MatMul)" in note
    assert "and the outputs by" in note


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a @ b * np.float32(1.0005),
        lambda a, b: a @ b + np.float32(3e-4) * normal(8, 64, seed=9),
        lambda a, b: tf32_product(a, b) + np.eye(8, 64, dtype=np.float32) / 20,
    ],
    ids=["a wrong factor", "noise of TF32's size", "TF32 and a few wrong elements"],
)
def test_an_error_of_the_same_size_is_not_excused(product):
    model = layers()
    report = onnxdbg.diagnose(*model, against=as_dump(*model, product))

    assert [names(finding) for finding in report.findings] == [["first"], ["second"]]
    assert "TF32" not in str(report)


def test_a_factor_like_that_of_cut_off_bits_is_not_excused():
    model, inputs = layers()
    dump = as_dump(model, inputs, lambda a, b: a @ b * np.float32(0.9993))
    assert len(onnxdbg.compare(model, inputs, against=dump).findings) == 2


def test_products_with_their_bits_cut_off_are_tf32_too():
    def cut(array):
        return (array.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)

    model, inputs = layers()
    dump = as_dump(model, inputs, lambda a, b: cut(a) @ cut(b))
    report = onnxdbg.compare(model, inputs, against=dump)
    assert report.ok
    assert "TF32" in str(report)


def test_under_a_given_tolerance_it_is_one_finding():
    model, tolerance = layers(), onnxdbg.Tolerance(rtol=1e-5)
    report = onnxdbg.compare(*model, against=as_dump(*model, tf32_product), tolerance=tolerance)
    (finding,) = report.findings

    assert sorted(names(finding)) == ["first", "second"]
    assert "use_tf32" in finding.message
    assert 1e-4 < finding.effect < 2e-3


def test_a_real_fault_in_minilm_comes_before_tf32(minilm):
    path, inputs = minilm
    inputs = {name: array[:, :32] for name, array in inputs.items()}
    target = "/encoder/layer.2/attention/output/Add"
    runtime = imitating(
        MatMul=lambda name, a, b: tf32_product(a, b),
        Add=lambda name, a, b: np.asarray(a + b * np.float32(1.01) if name == target else a + b),
    )
    report = onnxdbg.diagnose(path, inputs, runtime=runtime)

    assert [names(finding) for finding in report.findings] == [[target]]
    assert str(report).count(": TF32 in 48 nodes") == 1


def test_in_a_region_the_products_are_named_and_not_its_last_node():
    model, inputs = layers()
    model.graph.node.append(onnx.helper.make_node("Neg", ["y"], ["z"]))
    model.graph.output[0].name = "z"
    report = onnxdbg.diagnose(
        model, inputs, against=dict(as_dump(model, inputs, tf32_product).outputs)
    )

    assert "TF32 in 2 nodes (MatMul)" in str(report)


@pytest.mark.parametrize(("scale", "findings"), [(2, 1), (0.2, 0)])
def test_only_an_exact_tie_must_go_to_even(scale, findings):
    model = parse(f"""m (float[4] x) => (uint8[4] y) <float s = {{{scale}}}, uint8 z = {{3}}> {{
        y = QuantizeLinear(x, s, z) }}""")
    ties = np.float32([0.5, 1.5, 2.5, 3.5]) * np.float32(scale)
    to_odd = {"y": np.uint8([1, 1, 3, 3]) + 3}

    assert len(onnxdbg.compare(model, [ties], against=to_odd).findings) == findings


def in_bfloat16(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float32)


def chain(length):
    nodes = " ".join(f"p{n} = MatMul(t{n}, w)  t{n + 1} = Tanh(p{n})" for n in range(length))
    model = parse(f"m (float[8,64] t0) => (t{length}) {{ {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 64, seed=1) / 6, "w"))
    return model, {"t0": normal(8, 64)}


def test_a_wrong_factor_does_not_pass_for_the_rounding_of_many_nodes():
    model = chain(12)
    wrong = in_bfloat16(onnxdbg.record(*model).outputs["t12"] * np.float32(1.04))
    (finding,) = onnxdbg.compare(*model, against={"t12": wrong}).findings
    assert "bfloat16" not in finding.message


def test_after_bfloat16_has_shown_a_region_that_it_can_explain_is_unchecked():
    model = chain(4)
    runtime = imitating(
        MatMul=lambda _, a, b: bfloat16_product(a, b),
        Tanh=lambda _, a: np.tanh(in_bfloat16(a * np.float32(1.3)) / np.float32(1.3)),
    )
    trace = onnxdbg.record(*model, runtime=runtime)
    dump = {name: value for step in trace for name, value in step.outputs.items()}
    report = onnxdbg.compare(*model, against={name: dump[name] for name in ("p0", "t4")})

    assert not report.findings, report
    assert "no more than bfloat16 products may cause: 7 nodes" in str(report)
    assert onnxdbg.compare(*model, against={"p0": dump["p0"], "t4": dump["t4"] * 0.9}).findings
