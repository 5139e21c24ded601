import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from tests.support import normal, parse


def export(path, seed, **options):
    model = parse("m (float[2000] x) => (float[2000] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(2000, seed=seed), "w"))
    onnx.save(model, path, **options)


def test_a_session_keeps_comparing_the_model_that_it_opened(tmp_path):
    export(tmp_path / "m.onnx", 1)
    with onnxdbg.debug(tmp_path / "m.onnx") as session:
        export(tmp_path / "m.onnx", 2)
        report = session.compare()

    assert report.ok
    assert len(report.notes) == 1


@pytest.mark.parametrize("command", ["resume", "compare"])
def test_external_weights_that_were_written_again_are_refused(tmp_path, command):
    options = {"save_as_external_data": True, "location": "weights"}
    export(tmp_path / "m.onnx", 1, **options)
    with onnxdbg.debug(tmp_path / "m.onnx") as session:
        (tmp_path / "weights").write_bytes(np.zeros(3000, np.float32).tobytes())
        with pytest.raises(OnnxDbgError, match="changed since it was opened"):
            getattr(session, command)()


def test_a_trace_is_not_saved_over_the_weights_that_it_reads(tmp_path):
    export(tmp_path / "m.onnx", 1, save_as_external_data=True)
    onnxdbg.record(tmp_path / "m.onnx").save(tmp_path / "trace")
    loaded = onnxdbg.load_trace(tmp_path / "trace")

    with pytest.raises(OnnxDbgError, match="another name"):
        loaded.save(tmp_path / "trace")
    np.testing.assert_array_equal(loaded.value("w"), normal(2000, seed=1))
