"""The same two results get the same verdict, wherever the second one comes from."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx.reference.op_run import OpRun

import onnxdbg
from onnxdbg import Tolerance
from onnxdbg._analysis.comparing import compared
from onnxdbg._analysis.counterparts.optimised_graph import OptimisedGraph
from onnxdbg._api.arguments import prepare
from onnxdbg._model.values import Ref
from onnxdbg._progress import silent
from onnxdbg._runtimes.saved_graph import SavedGraph
from tests.support import floats, normal, parse


class Sample(NamedTuple):
    """`change` turns the right result of `node` into the other side's."""

    node: str
    inputs: dict
    change: object
    verdict: str
    tolerance: Tolerance | None = None

    @property
    def model(self):
        declared = ", ".join(f"float{list(array.shape)} {n}" for n, array in self.inputs.items())
        return parse(f"m ({declared}) => (y) {{ [node] y = {self.node} }}", 17)

    @property
    def theirs(self):
        right = onnxdbg.record(self.model, self.inputs).outputs["y"]
        changed = self.change(right.copy()).astype(np.float32)
        assert not np.array_equal(changed, right)
        return changed

    @property
    def runtime(self):
        theirs, op_type = self.theirs, self.model.graph.node[0].op_type
        kernel = type(op_type, (OpRun,), {"_run": lambda *_, **__: (theirs,)})
        return onnxdbg.runtime("reference", new_ops=[kernel])


def scaled(factor, where=...):
    def change(y):
        y[where] *= factor
        return y

    return change


def with_outlier(x, factor, where):
    x[where] *= factor
    return x


def one_ulp_up(y):
    return np.nextafter(y, np.float32(np.inf))


X = {"x": normal(8, 16)}
MASKED = X | {"m": np.float32([0] * 14 + [-1e9] * 2)}
PRODUCT = X | {"w": with_outlier(normal(16, 32, seed=1), 1e4, np.s_[:, 0])}
WIDE = normal(8, 4096) * 100
CENTRED = {"x": WIDE - WIDE.mean(-1, keepdims=True)}
MEAN = "ReduceMean<axes = [1]>(x)"
SIGNALS = {"x": with_outlier(normal(2, 400, 1), 1e5, 0)}
IMAGE = {"x": with_outlier(normal(1, 2, 16, 16), -1e9, (0, 0, 4, 1)), "s": floats(1, 1, 2, 2)}
ENLARGED = 'Resize<mode = "linear">(x, "", s)'
SAMPLES = {
    "the last bit": Sample("Tanh(x)", X, one_ulp_up, "agree"),
    "a thousandth": Sample("Tanh(x)", X, scaled(1.001), "differ"),
    "one element": Sample("Tanh(x)", X, scaled(1.01, np.s_[3, 5]), "differ"),
    "one NaN": Sample("Tanh(x)", X, scaled(np.nan, np.s_[3, 5]), "differ"),
    "beside a mask": Sample("Add(x, m)", MASKED, scaled(0, np.s_[:, :14]), "differ"),
    "the last bit of a mask": Sample("Add(x, m)", MASKED, one_ulp_up, "agree"),
    "beside a large element": Sample(
        "Exp(x)", {"x": np.where(np.eye(8, 16), 20, X["x"])}, scaled(0, np.s_[:, 8:]), "differ"
    ),
    "beside a large channel": Sample("MatMul(x, w)", PRODUCT, scaled(1.01, np.s_[:, 1:]), "differ"),
    "a sum in float64": Sample(
        "MatMul(x, w)", PRODUCT, lambda _: PRODUCT["x"].astype(float) @ PRODUCT["w"], "agree"
    ),
    "a sum that cancels": Sample(
        MEAN, CENTRED, lambda _: CENTRED["x"].cumsum(1)[:, -1:] / 4096, "agree"
    ),
    "a sum that lacks a term": Sample(
        MEAN, CENTRED, lambda _: CENTRED["x"][:, 1:].sum(1, keepdims=True) / 4096, "differ"
    ),
    "a transform beside a loud one": Sample("DFT(x)", SIGNALS, scaled(-1, np.s_[1]), "differ"),
    "an image beside a mask": Sample(ENLARGED, IMAGE, scaled(-1, np.s_[..., 8:]), "differ"),
    "a given rtol beside a large channel": Sample(
        "MatMul(x, w)", PRODUCT, scaled(1.1, np.s_[:, 9]), "differ", Tolerance(rtol=1e-4)
    ),
    "a strict tolerance": Sample("Tanh(x)", X, one_ulp_up, "differ", Tolerance(rtol=0, atol=0)),
    "a wide tolerance": Sample("Tanh(x)", X, scaled(1.001), "agree", Tolerance(rtol=0.01)),
}


def verdict_against(sample, against):
    report = onnxdbg.compare(
        sample.model, sample.inputs, against=against, tolerance=sample.tolerance
    )
    (verdict,) = report.to_pandas().verdict
    assert report.ok == (verdict == "agree")
    return verdict


def live_runtime(sample, _):
    return verdict_against(sample, sample.runtime)


def trace(sample, _):
    recorded = onnxdbg.record(sample.model, sample.inputs, runtime=sample.runtime)
    return verdict_against(sample, recorded)


def dump(sample, folder):
    np.savez(folder / "dump.npz", y=sample.theirs)
    return verdict_against(sample, folder / "dump.npz")


def expected_values(sample, _):
    return verdict_against(sample, {"y": sample.theirs})


def optimised_graph(sample, _):
    """No optimiser can be made to give chosen values, so its saved graph is written here."""
    given = sample.model, sample.inputs, "reference", "onnxruntime", sample.tolerance
    subject = prepare(*given, dims=None, seed=0, memory_limit=None, limits=None)
    saved = SavedGraph({"y": Ref(sample.theirs)}, kept={}, op_types=())
    with compared(subject, None, silent) as (nodes, _):
        survey = OptimisedGraph(nodes, nodes.kernels.runner, saved).survey()
    assert survey.faulty or survey.clean_outputs
    return "differ" if survey.faulty else "agree"


def second_model(sample, _):
    """Its last node picks the other side's result."""
    candidate = sample.model
    candidate.graph.node[0].output[0] = "right"
    candidate.graph.node.append(onnx.helper.make_node("Where", ["no", "right", "theirs"], ["y"]))
    constants = {"no": np.array(False), "theirs": sample.theirs}
    candidate.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in constants.items()
    )
    report = onnxdbg.compare_models(
        sample.model, candidate, sample.inputs, runtime="reference", tolerance=sample.tolerance
    )
    return report.to_pandas().set_index("value").verdict["y"]


PATHS = [live_runtime, trace, dump, expected_values, optimised_graph, second_model]


@pytest.mark.parametrize("name", SAMPLES)
def test_every_path_gives_the_same_verdict(name, tmp_path):
    sample = SAMPLES[name]
    verdicts = {path.__name__: path(sample, tmp_path) for path in PATHS}
    assert verdicts == dict.fromkeys(verdicts, sample.verdict)
