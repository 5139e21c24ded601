"""onnxruntime's log and errors as they read on Windows."""

import pytest

import onnxdbg
from onnxdbg._runtimes.ort_messages import cleaned
from onnxdbg._runtimes.worker.process import Worker
from tests.support import case

PATH = r"D:\a\_work\1\s\onnxruntime\core\providers\cpu"
RUNNING = "Non-zero status code returned while running Reshape node. Name:'n6' Status Message:"


@pytest.mark.parametrize(
    "place",
    [
        rf"{PATH}\tensor\reshape_helper.h:47 onnxruntime::ReshapeHelper::ReshapeHelper",
        rf"{PATH}\math\element_wise_ops.h:560 onnxruntime::BroadcastIterator::Append",
        rf"{PATH}\nn\pool.cc:12 onnxruntime::Pool<float,class onnxruntime::MaxPool<1> >::Compute",
        r"C:\src\session.cc:2 onnxruntime::Session::Initialize::<lambda_4f>::operator ()",
        "/src/reshape_helper.h:47 onnxruntime::ReshapeHelper::ReshapeHelper(const Shape&, bool)",
    ],
)
def test_cleaning_keeps_the_whole_message(place):
    message = "size != 0 && (shape.Size() % size) == 0 was false. Input shape:{5,1,4} (asked {7,2})"
    assert cleaned(f"[ONNXRuntimeError] : 1 : FAIL : {RUNNING} {place} {message}") == message


def test_a_pass_is_found_in_a_log_of_wide_characters(monkeypatch):
    take_log = Worker.take_log

    def take_wide_log(worker):
        worker._log.seek(0)
        wide = worker._log.read().decode().encode("utf-16-le")
        worker._log.seek(0)
        worker._log.truncate()
        worker._log.write(wide)
        return take_log(worker)

    monkeypatch.setattr(Worker, "take_log", take_wide_log)
    (finding,) = onnxdbg.diagnose(*case("double_qdq")).findings
    assert finding.optimizer == "DoubleQDQPairsRemover"
