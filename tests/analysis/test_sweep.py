import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._api import sweep
from tests.support import floats, parse, unavailable

MODEL = parse(
    "m (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { a = Mul(x, w) [root] y = Sqrt(a) }"
)
SAMPLES = [{"x": floats(1, 4)}, {"x": floats(1, -4)}, {"z": floats(1, 4)}, floats(9, 4)]
VERDICTS = ["ok", "finding", "invalid", "ok"]


def test_each_sample_gets_a_row_that_opens_in_the_debugger():
    table = onnxdbg.sweep(MODEL, SAMPLES)
    row = table.loc[1]

    assert table["verdict"].tolist() == VERDICTS
    assert (row["kind"], row["node"], row["worst_error"]) == ("nonfinite", "root", 0)
    assert 'no input "z"' in table.loc[2, "message"]
    session = onnxdbg.debug(MODEL, row["inputs"])
    session.goto(row["address"])
    assert session["a"].tolist() == [1, -4]


def test_a_stream_is_read_as_work_goes_on_and_not_kept(monkeypatch):
    monkeypatch.setattr(sweep, "_IN_FLIGHT", 2)
    read, read_when_done = [], []

    def stream():
        for sample in SAMPLES:
            read.append(sample)
            yield sample

    with ThreadPoolExecutor(1) as executor:
        table = onnxdbg.sweep(
            MODEL, stream(), executor=executor, progress=lambda *_: read_when_done.append(len(read))
        )
    assert read_when_done[0] == 2
    assert table["verdict"].tolist() == VERDICTS
    assert [kept is not None for kept in table["inputs"]] == [False, True, True, False]


def test_other_processes_get_the_model_with_its_external_data(tmp_path):
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(floats(1, 1), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    np.savez(tmp_path / "sample.npz", x=floats(1, 1))
    unsendable = {"x": lambda: None}

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        samples = [*SAMPLES, tmp_path / "sample.npz", unsendable]
        table = onnxdbg.sweep(tmp_path / "m.onnx", samples, executor=executor)
    assert table["verdict"].tolist() == [*VERDICTS, "ok", "failed"]


def count_arrivals(folder):
    """Leaves a file for each copy of the model that this worker unpacks."""
    opened = sweep._Parcel.opened

    def counting(parcel):
        (folder / f"{os.getpid()}-{len(list(folder.iterdir()))}").touch()
        return opened(parcel)

    sweep._Parcel.opened = counting


def test_a_dask_cluster_gets_the_model_once_for_each_worker(tmp_path, monkeypatch):
    if find_spec("distributed") is None:
        unavailable("distributed is missing: install the extra `test`")
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        client.run(count_arrivals, tmp_path)
        executor, parcels = client.get_executor(), []
        submit = executor.submit
        monkeypatch.setattr(executor, "submit", lambda *a: parcels.append(a[2]) or submit(*a))
        table = onnxdbg.sweep(MODEL, SAMPLES * 2, executor=executor)

    workers = [file.name.partition("-")[0] for file in tmp_path.iterdir()]
    assert table["verdict"].tolist() == VERDICTS * 2
    assert 1 <= len(workers) == len(set(workers))
    assert all(isinstance(parcel, distributed.Future) for parcel in parcels)


def test_one_sample_is_not_taken_for_many():
    with pytest.raises(OnnxDbgError, match="many inputs"):
        onnxdbg.sweep(MODEL, SAMPLES[0])
