import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._model.store import parse_limit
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
    assert tight._run.graph.model.store.held <= max(limit, TENSOR_BYTES)
    assert onnxdbg.diagnose(VIEWS, inputs, memory_limit=limit).ok


def test_views_are_counted_once():
    session = onnxdbg.debug(VIEWS)
    session.goto("a")
    assert session._model.store.held == TENSOR_BYTES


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
    assert parse_limit(text) == size


@pytest.mark.parametrize("text", [-1, "lots", "2XB", True])
def test_anything_else_is_refused(text):
    with pytest.raises(OnnxDbgError, match="2GB"):
        onnxdbg.record(VIEWS, memory_limit=text)
