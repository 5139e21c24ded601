import onnx
import onnxruntime
import pytest

import onnxdbg
from tests.faults import fusable, planted

# The last four add rare fusions: QLinearSoftmax, Attention, BiasGelu and QLinearMatMul.
SEEDS = [*range(21), 28, 30, 56, 24]
# In these, rounding is amplified or falls on ties.
SEEDS += [66, 73, 93, 132, 138, 183]


def test_the_graphs_are_valid_and_the_optimiser_fuses_them(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    made = set()
    for seed in SEEDS:
        model = fusable.graph(seed).model
        onnx.checker.check_model(model, full_check=True)
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        made |= {node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node}

    assert made >= {"Attention", "FusedConv", "FusedMatMul", "Gelu", "Gemm", "QuickGelu"}
    assert made >= {"LayerNormalization", "SimplifiedLayerNormalization", "SkipLayerNormalization"}
    assert made >= {"QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearSoftmax"}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_healthy_graph_has_no_finding(seed):
    report = onnxdbg.compare(*fusable.graph(seed))
    assert report.ok, report


@pytest.mark.parametrize("form", ["full", "sparse"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_healthy_dump_has_no_finding(seed, form, tmp_path):
    graph = fusable.graph(seed)
    report = onnxdbg.compare(*graph, against=planted.Healthy(*graph).dump(form, tmp_path))
    assert report.ok, report


@pytest.mark.parametrize("form", ["full", "sparse"])
@pytest.mark.parametrize("seed", range(8))
def test_one_wrong_element_is_found_alone(seed, form, tmp_path):
    graph = fusable.graph(seed)
    faulty = fusable.plant(planted.Healthy(*graph), seed=seed)
    report = onnxdbg.compare(*graph, against=faulty.dump(form, tmp_path))
    assert faulty.found_alone(report), f"planted in {faulty.node.name}: {report}"


@pytest.mark.parametrize("form", ["full", "sparse"])
@pytest.mark.parametrize("seed", [1, 2])
def test_a_wrong_border_is_found_alone(seed, form, tmp_path):
    graph = fusable.graph(seed, rank=4)
    faulty = fusable.plant(planted.Healthy(*graph), planted.border, "Conv")
    report = onnxdbg.compare(*graph, against=faulty.dump(form, tmp_path))
    assert faulty.found_alone(report), f"planted in {faulty.node.name}: {report}"
