import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._api.view import unwrap
from onnxdbg._model.limits import parse_memory_limit
from onnxdbg._runtimes.worker.pool import SHARED_WORKERS
from tests.support import normal, parse

VIEWS = parse("""
    m (float[64,64] x) => (float[?,?] y)
      <int64[1] last = {-2}, int64[1] first = {0}, int64[1] back = {-3}> {
      r = RandomNormalLike<seed = 1.0>(x)  t = Transpose(r)  s = Slice(t, last, first, first, back)
      a = Add(x, t)  b = Neg(a)  c = Tanh(b)  h = Cast<to = 16>(c)  y = MatMul(s, c)
    }""")
TENSOR_BYTES = 64 * 64 * 4


def chain(length):
    nodes = " ".join(f"v{number + 1} = Neg(v{number})" for number in range(length))
    return parse(f"m (float[N] v0) => (float[N] v{length}) {{ {nodes} }}")


@pytest.mark.parametrize("limit", [0, 2 * TENSOR_BYTES])
def test_values_beyond_the_limit_stay_readable(limit):
    inputs = [normal(64, 64)]
    free, tight = (onnxdbg.record(VIEWS, inputs, memory_limit=m) for m in (None, limit))

    for name in "rtsabchy":
        np.testing.assert_array_equal(tight.value(name), free.value(name), strict=True)
        assert not tight.value(name).flags.writeable
    assert unwrap(tight).execution.resources.store.held <= max(limit, TENSOR_BYTES)
    assert onnxdbg.diagnose(VIEWS, inputs, memory_limit=limit).ok


def test_views_are_counted_once():
    session = onnxdbg.debug(VIEWS)
    session.goto("a")
    assert unwrap(session).kernels.resources.store.held == TENSOR_BYTES


def test_sequences_and_stacked_outputs_move_to_disk_too():
    model = parse("""
        m (float[4096] x) => (seq(float[4096]) all, float[?,4096] rows, float[4096] y)
          <int64 trips = {6}> {
          none = SequenceEmpty()
          last, all, rows = Loop(trips, "", x, none) <
            body = b (int64 i, bool on, float[4096] a, seq(float[4096]) so_far)
              => (bool on, float[4096] twice, seq(float[4096]) more, float[4096] row) {
              twice = Add(a, a)  more = SequenceInsert(so_far, twice)  row = Neg(twice)
            }>
          y = Neg(last)
        }""")
    x = normal(4096)
    trace = onnxdbg.record(model, [x], memory_limit=0)
    memory = [weakref.ref(trace.outputs["all"][0].base), weakref.ref(trace.outputs["rows"].base)]
    trace.value("y")

    assert [block() for block in memory] == [None, None]
    expected = x * np.float32(2) ** np.arange(1, 7, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(trace.outputs["all"], expected)
    np.testing.assert_array_equal(trace.outputs["rows"], -expected)
    assert onnxdbg.diagnose(model, [x], memory_limit=0).ok


def test_each_element_of_a_growing_sequence_is_written_once():
    model = parse("""m (float[4096] x) => (seq(float[4096]) all) <int64 trips = {40}> {
        none = SequenceEmpty()
        all = Loop(trips, "", none) <
          body = b (int64 i, bool on, seq(float[4096]) s) => (bool on, seq(float[4096]) more) {
            new = Neg(x)  more = SequenceInsert(s, new)
          }> }""")
    trace = onnxdbg.record(model, memory_limit=50_000)

    assert len(trace.outputs["all"]) == 40
    assert unwrap(trace).execution.resources.store._file.seek(0, 2) <= 40 * 4096 * 4


def spilled_session(x):
    session = onnxdbg.debug(chain(5), [x], memory_limit=x.nbytes)
    session.resume()
    return session


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_close_leaves_no_file_no_shared_memory_and_no_worker():
    def held():
        mapped = Path("/proc/self/maps").read_text().count("memfd:onnxdbg")
        return psutil.Process().num_fds(), mapped, psutil.Process().children()

    SHARED_WORKERS.end_idle()
    gc.collect()
    before = held()
    with spilled_session(normal(4096)) as session:
        session.diagnose()
        session.watch("mismatch")
        session.resume_back()
        assert all(now != then for now, then in zip(held(), before, strict=True))

    assert held() == before
    with pytest.raises(OnnxDbgError, match=r"hold on to session\.trace"):
        session.trace.value("v3")


@pytest.mark.parametrize("keep", [lambda s: s.trace, lambda s: s.compare(), lambda s: s.fork({})])
def test_what_was_taken_from_a_session_keeps_its_values_after_close(keep):
    x = normal(4096)
    with spilled_session(x) as session:
        kept = keep(session)

    np.testing.assert_array_equal(session["v1"], -x)
    assert kept is not None


def test_a_finding_and_a_second_session_keep_their_values_after_close(tmp_path):
    model = parse("m (float[4096] x) => (float[4096] y) { a = Neg(x)  b = Log(a)  y = Neg(b) }")
    with onnxdbg.debug(model, memory_limit=0) as session:
        session.resume()
        (finding,) = session.diagnose().findings
    assert finding.reproduce(tmp_path / "case").is_dir()

    x = normal(4096)
    with spilled_session(x) as session:
        other = onnxdbg.debug(chain(5), [x], against=session.trace)
    assert other.compare().ok


def test_a_closed_sessions_trace_can_run_again_under_a_limit():
    with spilled_session(normal(4096)) as session:
        pass
    assert onnxdbg.compare(session.trace, memory_limit=0).ok


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_4_gb_of_values_peak_below_1_gb_and_leave_no_file(tmp_path):
    onnx.save(chain(100), tmp_path / "chain.onnx")
    (tmp_path / "temporary").mkdir()
    script = """if True:
        import onnxdbg, os, pathlib
        trace = onnxdbg.record("chain.onnx", dims={"N": 10_000_000}, memory_limit="512MB")
        assert all(trace.value(f"v{n + 1}")[-1] == -trace.value(f"v{n}")[-1] for n in range(100))
        status = pathlib.Path("/proc/self/status").read_text()
        print(status.split("VmHWM:")[1].split()[0], flush=True)
        os.kill(os.getpid(), 9)"""
    env = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True
    )

    assert int(done.stdout) * 1024 < 1e9
    assert not any((tmp_path / "temporary").iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it writes to /dev/full")
def test_a_full_disk_is_an_error_that_loses_nothing(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: PTH123, SIM115
    x = normal(4096)
    session = onnxdbg.debug(chain(5), [x], memory_limit=2.5 * x.nbytes)
    with pytest.raises(OnnxDbgError, match="No space left"):
        session.resume()

    np.testing.assert_array_equal(session["v1"], -x)
    assert session.resume().reason == "end"


@pytest.mark.parametrize(
    ("text", "size"),
    [(5, 5), (2e9, 2 * 10**9), ("2GB", 2 * 10**9), ("1.5 MiB", 3 << 19), ("3k", 3000)],
)
def test_a_limit_is_a_number_or_text(text, size):
    assert parse_memory_limit(text) == size


@pytest.mark.parametrize("text", [-1, "lots", "2XB", True])
def test_anything_else_is_refused(text):
    with pytest.raises(OnnxDbgError, match="2GB"):
        onnxdbg.record(VIEWS, memory_limit=text)
