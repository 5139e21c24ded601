import sys

import onnx
import psutil
import pytest

import onnxdbg
from tests.large_model import LAYERS, WEIGHT_BYTES, peak_of, write_large_model
from tests.support import normal, parse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it tells mapped pages apart")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    assert LAYERS * WEIGHT_BYTES > 2**31
    path = write_large_model(tmp_path_factory.mktemp("large"))
    yield path
    path.with_name("weights.bin").unlink()


def test_the_first_stop_reads_no_weight(large):
    before = psutil.Process().memory_info().rss
    with onnxdbg.debug(large) as session:
        assert session.stop.reason == "start"
        assert psutil.Process().memory_info().rss - before < WEIGHT_BYTES / 2


def test_compare_stays_within_the_limit_and_twice_the_largest_weight(large):
    script = f"""if True:
        import onnxdbg, sys
        report = onnxdbg.compare(sys.argv[1], memory_limit=200_000_000)
        assert report.ok and report.to_dict()["counts"]["agree"] == {2 * LAYERS}, report
        assert "the whole model ran" in report.notes[-1]"""

    assert peak_of(script, large) < 200_000_000 + 2 * WEIGHT_BYTES


def test_many_weights_in_one_file_take_one_descriptor(tmp_path):
    weights = [onnx.numpy_helper.from_array(normal(400), f"w{n}") for n in range(200)]
    model = parse(f"m () => (float[400] y) {{ y = Sum({', '.join(w.name for w in weights)}) }}")
    model.graph.initializer.extend(weights)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    before = psutil.Process().num_fds()
    trace = onnxdbg.record(tmp_path / "m.onnx")

    assert trace.error is None
    assert psutil.Process().num_fds() <= before + 1
