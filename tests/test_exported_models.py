import functools

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg._api.view import unwrap
from tests import exported_models
from tests.real_models import Unavailable
from tests.support import unavailable

pytestmark = pytest.mark.needs("torch")


@functools.cache
def exported(name):
    try:
        return exported_models.exported(name)
    except Unavailable as error:
        unavailable(str(error))


every_model = pytest.mark.parametrize("name", list(exported_models.RECIPES))


@every_model
def test_record_gives_what_pytorch_gives(name):
    path, inputs, expected = exported(name)
    outputs = onnxdbg.record(path, inputs).outputs.values()
    for ours, theirs in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=5e-4 * np.abs(theirs).max(), strict=True)


@every_model
def test_a_healthy_model_has_no_finding_and_no_unchecked_node(name):
    path, inputs, _ = exported(name)
    report = onnxdbg.diagnose(path, inputs)
    assert report.ok, report
    assert report.to_dict()["counts"]["unchecked"] == 0, report


@pytest.mark.parametrize("name", ["whisper_decoder", "t5", "lstm", "scripted_loop"])
def test_generated_inputs_run_it(name):
    trace = onnxdbg.record(exported(name).path)
    assert trace.error is None
    assert all(output.size and np.isfinite(output).all() for output in trace.outputs.values())


@pytest.mark.parametrize("name", ["whisper_decoder", "t5", "lstm", "scripted_loop"])
def test_a_healthy_model_has_no_finding_at_other_sizes(name):
    path, inputs, _ = exported(name)
    report = onnxdbg.diagnose(path, inputs, probe=True)
    assert report.ok, report
    assert report.notes[-1].startswith("Probed without a finding")


def test_audio_that_was_not_padded_is_told_the_length_that_whisper_takes():
    path, inputs, _ = exported("whisper_encoder")
    (finding,) = onnxdbg.diagnose(path, [inputs["features"][..., :200]]).findings
    assert "axis 2 was fixed at 3000" in finding.message


def test_a_cache_beyond_whispers_positions_is_named():
    (finding,) = onnxdbg.diagnose(exported("whisper_decoder").path, dims={"past": 448}).findings
    assert "embed_positions" in finding.nodes[0].name
    assert "past = 448" in finding.message


def test_a_nan_in_an_lstms_weight_is_the_one_finding():
    path, inputs, _ = exported("lstm")
    model = onnx.load(path)
    name = next(node.input[2] for node in model.graph.node if node.op_type == "LSTM")
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    weight = onnx.numpy_helper.to_array(tensor).copy()
    weight[1, 2, 3] = np.nan
    tensor.CopyFrom(onnx.numpy_helper.from_array(weight, name))
    (finding,) = onnxdbg.diagnose(model, inputs).findings

    assert (finding.kind, finding.suspect) == ("nonfinite", "model")
    assert f'the weight "{name}", which is nan at [1, 2, 3]' in finding.message


def test_a_scripted_loop_is_stepped_into_the_branch_that_it_takes():
    path, inputs, (states, _) = exported("scripted_loop")
    with onnxdbg.debug(path, inputs) as session:
        session.break_at(op_type="If", iteration=4)
        branch = session.resume().node
        taken = "then_branch" if session[unwrap(branch).op.inputs[0]] else "else_branch"
        session.step()
        assert [frame.name for frame in session.stack] == ["main", "Loop[4]", taken]

        session.finish()
        np.testing.assert_allclose(session[unwrap(branch).op.outputs[0]], states[4], atol=1e-5)
