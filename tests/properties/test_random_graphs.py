import numpy as np
import onnx
import onnxruntime
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference.op_run import OpRun

import onnxdbg
from tests.engine.test_trace_file import assert_same, saved
from tests.properties.graphs import graphs
from tests.properties.seeded import seeded
from tests.support import names


def run(graph):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.model.SerializeToString(), options)
    return session.run(None, graph.inputs)


@seeded(100)
@given(graphs())
def test_record_gives_what_onnxruntime_gives(graph):
    trace = onnxdbg.record(*graph)
    half = any(value.dtype == np.float16 for step in trace for value in step.outputs.values())
    bound = 1e-2 if half else 1e-4
    for ours, theirs in zip(trace.outputs.values(), run(graph), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=bound, atol=bound, strict=True)


@seeded(15)
@given(graphs())
def test_a_valid_graph_has_no_finding(graph):
    report = onnxdbg.diagnose(*graph)
    assert report.ok, report
    assert report.to_dict()["counts"]["agree"] == len(graph.model.graph.node), report


@seeded(15)
@given(graphs(), st.data())
def test_a_wrong_node_is_the_one_finding(graph, data):
    right = {step.node.name: step for step in onnxdbg.record(*graph)}
    target = data.draw(st.sampled_from(list(right.values()))).node

    def run_wrongly(self, *inputs, **attributes):
        name = self.onnx_node.name
        given = dict(zip(self.onnx_node.input, inputs, strict=True))
        result = alone(graph.model, self.onnx_node, given).copy()
        if name == target.name:
            result.flat[-1] = (
                not result.flat[-1] if result.dtype == bool else abs(result).max() * 2 + 1
            )
        return (result,)

    wrong = type(target.op_type, (OpRun,), {"_run": run_wrongly})
    report = onnxdbg.compare(*graph, runtime=onnxdbg.runtime("reference", new_ops=[wrong]))
    assert [names(finding) for finding in report.findings] == [[target.name]], report


def alone(model, node, given):
    inputs = [onnx.ValueInfoProto(name=name) for name in given]
    graph = onnx.helper.make_graph([node], "alone", inputs, [onnx.ValueInfoProto(name=node.name)])
    model = onnx.helper.make_model(graph, opset_imports=model.opset_import)
    return onnxdbg.record(model, given).outputs[node.name]


@seeded(20)
@given(graphs())
def test_a_trace_comes_back_from_its_file_bit_for_bit(tmp_path_factory, graph):
    trace = onnxdbg.record(*graph)
    assert_same(saved(trace, tmp_path_factory.mktemp("trace")), trace)
