import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun, OpRunExpand
from onnx.reference.ops import load_op

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._runtimes import log_hook
from tests.support import floats, parse


class Triple(OpRun):
    op_domain = "custom"

    def _run(self, x):
        scratch = x * 2
        self._log("doubled to %s in %d pass", scratch, 1)
        scratch += x
        return (scratch,)


CUSTOM = onnxdbg.runtime("reference", new_ops=[Triple])


@pytest.mark.parametrize(
    ("op_type", "inputs", "logged"),
    [
        ("Transpose", 1, ["-- begin %s.run(%d inputs)", "-- done %s.run -> %d outputs"]),
        ("Neg", 1, ["-- begin %s.run(1 input)", "-- done %s.run -> %d outputs"]),
        ("Add", 2, ["-- begin %s.run(2 inputs)", "-- done %s.run -> %d outputs"]),
    ],
)
def test_upstream_still_logs_in_the_way_that_the_hook_reads(op_type, inputs, logged):
    patterns = []
    node = onnx.helper.make_node(op_type, ["x"] * inputs, ["y"])
    params = {"log": lambda pattern, *args: patterns.append(pattern), "opsets": {"": 21}}
    load_op("", op_type, 21)(node, params | {"new_ops": {}}).run(*[floats(1)] * inputs)
    assert patterns == logged


def test_begin_and_done_time_the_kernel_alone(monkeypatch):
    monkeypatch.setattr(log_hook, "perf_counter", iter([0, 10, 13, 99]).__next__)
    hook = log_hook.LogHook()
    hook("-- begin %s.run(1 input)", "Neg")
    hook("-- done %s.run -> %d outputs", "Neg", 1)
    assert (hook.seconds, hook.messages) == (3, [])


def test_an_operator_that_never_logs_is_recorded_all_the_same():
    (step,) = onnxdbg.record(parse("m (float[1] x) => (float[1] y) { y = Max(x, x) }"), [floats(4)])
    assert step.outputs["y"].tolist() == [4]
    assert step.seconds > 0


def test_a_custom_operator_logs_to_its_own_step_in_bodies_and_functions():
    model = parse(
        """
        m (int64 n, float[1] x) => (float[1] y) {
          y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
            d = Identity(c)
            t = local.Wrap(s)
          }>
        }
        <domain: "local", opset_import: ["custom" : 1]>
        Wrap (v) => (w) { w = custom.Triple(v) }""",
        local=1,
        custom=1,
    )
    trace = onnxdbg.record(model, {"n": 2, "x": [1]}, runtime=CUSTOM)
    logs = [step.log for step in trace if step.log]

    assert trace.outputs["y"].tolist() == [9]
    assert logs == [(f"doubled to float32[1] = [{n}.0] in 1 pass",) for n in (2, 6)]
    assert [log[0].tensors[0].tolist() for log in logs] == [[2], [6]]


def test_an_evaluator_brings_its_custom_operators_along():
    model = parse("m (float[1] x) => (float[1] y) { a = custom.Triple(x) y = Neg(a) }", custom=1)
    evaluator = ReferenceEvaluator(model, new_ops=[Triple])
    report = onnxdbg.diagnose(evaluator, [floats(2)])

    assert onnxdbg.record(evaluator, [floats(2)]).outputs["y"].tolist() == [-6]
    assert report.ok
    assert report.to_dict()["counts"] == {"agree": 1, "differ": 0, "unchecked": 1}


def test_a_failing_operator_keeps_its_log_and_its_real_cause():
    class Neg(OpRun):
        def _run(self, x):
            self._log("about to fail")
            return (x.no_such_attribute,)

    model = parse("m (float x) => (float y) { y = Neg(x) }")
    error = onnxdbg.record(model, runtime=onnxdbg.runtime("reference", new_ops=[Neg])).error

    assert "no_such_attribute" in str(error)
    assert error.log == ("about to fail",)


def test_an_operator_cannot_overwrite_a_recorded_value():
    class Neg(OpRun):
        def _run(self, x):
            x *= -1
            return (x,)

    model = parse("m (float[1] x) => (float[1] y) { y = Neg(x) }")
    trace = onnxdbg.record(model, [floats(1)], runtime=onnxdbg.runtime("reference", new_ops=[Neg]))
    assert "read-only" in str(trace.error)


def test_an_operator_that_reuses_its_buffer_does_not_change_history():
    buffer = floats(0)

    class Neg(OpRun):
        def _run(self, x):
            return (np.negative(x, out=buffer),)

    model = parse("m (float[1] x) => (float[1] y) { a = Neg(x)  y = Neg(a) }")
    trace = onnxdbg.record(model, [floats(1)], runtime=onnxdbg.runtime("reference", new_ops=[Neg]))
    assert trace.value("a").tolist() == [-1]


@pytest.fixture
def scale_schema():
    schema_type = onnx.defs.OpSchema
    schema = schema_type(
        *("Scale", "registered", 1),
        inputs=[schema_type.FormalParameter("X", "T")],
        outputs=[schema_type.FormalParameter("Y", "T")],
        type_constraints=[("T", ["tensor(double)"], "")],
        attributes=[schema_type.Attribute("by", onnx.helper.make_attribute("by", 4.0))],
    )
    schema.set_type_and_shape_inference_function(
        lambda context: context.set_output_type(0, context.get_input_type(0))
    )
    onnx.defs.register_schema(schema)
    yield
    onnx.defs.deregister_schema("Scale", 1, "registered")


@pytest.mark.usefixtures("scale_schema")
def test_a_registered_schema_gives_defaults_and_shape_inference():
    class Scale(OpRun):
        op_domain = "registered"

        def _run(self, x, by):
            return (x * by,)

    model = parse(
        """m (int64 n, double[2] x) => (double[?,2] all) {
          all = Loop(n, "") <body = b (int64 i, bool c) => (bool d, scaled) {
            d = Identity(c)
            scaled = registered.Scale(x)
          }>
        }""",
        registered=1,
    )
    runtime = onnxdbg.runtime("reference", new_ops=[Scale])
    once, never = (
        onnxdbg.record(model, {"n": n, "x": [1, 2]}, runtime=runtime).outputs["all"] for n in (1, 0)
    )
    assert once.tolist() == [[4, 8]]
    assert (never.shape, never.dtype) == ((0, 2), np.float64)


def test_every_attribute_type_reaches_a_custom_operator_and_the_node():
    seen = {}

    class Probe(OpRun):
        op_domain = "custom"

        def _run(self, **attributes):
            seen.update(attributes)
            return (floats(0),)

    helper = onnx.helper
    tensor = onnx.numpy_helper.from_array(floats(5))
    sparse = helper.make_sparse_tensor(tensor, onnx.numpy_helper.from_array(np.array([1])), [2])
    graph = parse("g () => (float y) { y = Constant<value_float = 1.0>() }").graph
    single = {"f": 0.5, "i": 2, "s": "é", "t": tensor, "p": sparse, "g": graph}
    single["y"] = helper.make_tensor_type_proto(1, [2])
    given = single | {f"{name}s": [value] for name, value in single.items()}
    model = parse("m () => (float[1] y) { y = custom.Probe() }", custom=1)
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in given.items())

    (step,) = onnxdbg.record(model, runtime=onnxdbg.runtime("reference", new_ops=[Probe]))

    attributes = step.node.attributes
    assert set(given) <= set(seen)
    assert (attributes["f"], attributes["is"], attributes["ss"]) == (0.5, [2], ["é"])
    assert (attributes["t"].tolist(), attributes["ps"][0].tolist()) == ([5], [0, 5])


def test_an_operator_can_be_made_to_run_as_its_function():
    class Softsign(OpRunExpand):
        pass

    runtime = onnxdbg.runtime("reference", new_ops=[Softsign])
    model = parse("m (float x) => (float y) { y = Softsign(x) }")
    assert onnxdbg.record(model, {"x": 3}, runtime=runtime).outputs["y"] == 0.75


def test_float16_is_computed_in_float32_and_rounded_once():
    model = parse("m (float16[?] x) => (float16[1] y) { y = ReduceMean(x) }")
    x = np.full(4, 60000, np.float16)
    y = onnxdbg.record(model, [x]).outputs["y"]
    assert (y.dtype, y.tolist()) == (np.float16, [60000])


def test_a_node_that_the_reference_lacks_runs_on_onnxruntime_and_says_so():
    model = parse(
        "m (float[2] x) => (float[2] y) { a = com.microsoft.SampleOp(x) y = Neg(a) }",
        com_microsoft=1,
    )
    trace = onnxdbg.record(model, [floats(2, 4)])

    assert [step.runtime for step in trace] == ["onnxruntime", "reference"]
    np.testing.assert_allclose(trace.outputs["y"], [-2, -4], rtol=1e-6)
    assert onnxdbg.compare(model).to_dict()["counts"]["unchecked"] == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tensorrt", {}, 'Use "reference", "onnxruntime"'),
        ("reference", {"new_op": []}, '"new_ops"'),
        ("reference", {"new_ops": [int]}, "subclasses of OpRun"),
        ("onnxruntime", {"optimization": "O3"}, '"extended"'),
        ("onnxruntime", {"providers": "CPUExecutionProvider"}, "a list"),
    ],
)
def test_a_misnamed_runtime_or_option_is_an_error(name, options, message):
    with pytest.raises(OnnxDbgError, match=message):
        onnxdbg.runtime(name, **options)
