import codecs
import warnings

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from tests.support import case, normal, parse

WEIGHT = normal(64, 64)
X = normal(1, 64, seed=1)


@pytest.fixture
def model():
    model = parse("m (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model


@pytest.fixture
def external(model, tmp_path):
    path = tmp_path / "real" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights")
    return path


def assert_runs(source):
    np.testing.assert_allclose(onnxdbg.record(source, [X]).outputs["y"], X @ WEIGHT, rtol=1e-6)
    report = onnxdbg.compare(source, [X])
    assert (report.ok, report.notes) == (True, [])


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "modèle final", "m.json", "m.txtpb", "m.ort"])
def test_any_name_and_serialisation_gives_the_same(model, tmp_path, name):
    onnx.save(model, tmp_path / name)
    assert_runs(tmp_path / name)


def test_bytes_protos_and_a_home_path_give_the_same(model, tmp_path, monkeypatch):
    onnx.save(model, tmp_path / "m.onnx")
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (model, model.SerializeToString(), "~/m.onnx"):
        assert_runs(source)


def test_text_saved_on_windows_gives_the_same(tmp_path):
    path, inputs = case("softmax_opset11")
    (tmp_path / "m.ONNXTXT").write_bytes(
        codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n")
    )
    saved, clean = (onnxdbg.record(p, inputs).outputs["y"] for p in (tmp_path / "m.ONNXTXT", path))
    np.testing.assert_array_equal(saved, clean)


def test_external_data_is_read(external):
    assert_runs(external)


def test_external_data_is_read_through_the_links_of_a_hub_cache(external, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("model.onnx", "weights"):
        (snapshot / name).symlink_to(
            (external.parent / name).rename(external.parent / f"blob-{name}")
        )
    assert_runs(snapshot / "model.onnx")


def test_constants_and_bodies_may_hold_external_data_too(tmp_path):
    model = parse("""m (bool c) => (float[2] y) { k = Constant<value = float[2] {1, 2}>()
        y = If(c) <then_branch = t () => (float[2] a) <float[2] w = {3, 4}> { a = Add(k, w) },
                   else_branch = e () => (float[2] b) { b = Neg(k) }> }""")
    constant, branch = (node.attribute[0] for node in model.graph.node)
    for tensor in (constant.t, branch.g.initializer[0]):
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)

    assert onnxdbg.record(path, [True]).outputs["y"].tolist() == [4, 6]
    assert onnxdbg.compare(path, [True]).ok


def test_an_initializer_that_is_listed_as_an_input_may_be_left_out_or_given(model):
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [64, 64]))
    assert_runs(model)
    assert onnxdbg.compare(model, {"x": X, "w": np.eye(64)}).ok
    np.testing.assert_array_equal(onnxdbg.record(model, {"x": X, "w": np.eye(64)}).outputs["y"], X)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"", "empty"),
        ("m.onnx", b"\x08\x08\x3a\xff\x7fabc", "truncated"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS"),
        ("m.pt", b"PK\x03\x04" + bytes(30), "PyTorch"),
        ("m.ort", b"\x14\x00\x00\x00ORTM" + bytes(30), r"\.ort format"),
        ("m.onnxtxt", b"<ir_version: 8> m (float x", "line: 1"),
    ],
)
def test_a_file_that_is_no_model_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(OnnxDbgError, match=message) as raised,
    ):
        onnxdbg.debug(tmp_path / name)
    assert name in str(raised.value)


def test_what_is_no_file_is_refused(tmp_path):
    for source, message in (
        (tmp_path / "nope.onnx", "No such file"),
        (tmp_path, "directory"),
        (3, "int"),
    ):
        with pytest.raises(OnnxDbgError, match=message):
            onnxdbg.debug(source)


def test_missing_short_or_unlocatable_external_data_is_refused(external):
    with pytest.raises(OnnxDbgError, match="Pass the model's path"):
        onnxdbg.debug(external.read_bytes())
    (external.parent / "weights").write_bytes(bytes(10))
    with pytest.raises(OnnxDbgError, match="10 bytes where 16,384"):
        onnxdbg.debug(external)
    (external.parent / "weights").unlink()
    with pytest.raises(OnnxDbgError, match='"weights", which is missing'):
        onnxdbg.debug(external)


@pytest.mark.parametrize("location", ["../outside", "{}/outside", "link"])
def test_external_data_outside_the_models_folder_is_refused(external, tmp_path, location):
    (external.parent / "weights").rename(tmp_path / "outside")
    (external.parent / "link").symlink_to(tmp_path / "outside")
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(OnnxDbgError, match="outside the model's folder"):
        onnxdbg.debug(external)


def test_a_weight_whose_bytes_do_not_fit_its_shape_is_refused(model):
    model.graph.initializer[0].raw_data = bytes(12)
    with pytest.raises(OnnxDbgError, match='weight "w"'):
        onnxdbg.compare(model, [X])
