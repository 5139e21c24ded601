import codecs
import warnings

import numpy as np
import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from tests.support import LFS_POINTER, case, floats, normal, parse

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


@pytest.mark.parametrize(
    "name",
    ["m.onnx", "M.ONNX", "modèle final", "~old.onnx", "m.json", "m.txtpb", "m.ort"],
)
def test_any_name_and_serialisation_gives_the_same(model, tmp_path, name, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model, name)
    assert_runs(name)


def test_bytes_protos_and_a_home_path_give_the_same(model, tmp_path, monkeypatch):
    onnx.save(model, tmp_path / "m.onnx")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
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
        ("m.json", b"", "empty"),
        ("m.onnx", LFS_POINTER, "LFS"),
        ("m.pt", b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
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
    (external.parent / "weights").write_bytes(LFS_POINTER)
    with pytest.raises(OnnxDbgError, match='"weights", which is a Git LFS pointer'):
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


def stored_in(location):
    """Two floats, with no length given."""
    tensor = onnx.TensorProto(name="w", dims=[2], data_type=1, data_location=1)
    tensor.external_data.add(key="location", value=location)
    return tensor


def negating(tensor, place, path):
    """Saves a model that holds the tensor in that place, and negates it."""
    model = parse("m () => (float[2] y) { y = Neg(w) }", local=1)
    indices = onnx.numpy_helper.from_array(np.arange(2, dtype=np.int64))
    sparse = onnx.helper.make_sparse_tensor(tensor, indices, [2])
    if place == "initializer":
        model.graph.initializer.append(tensor)
    elif place == "sparse initializer":
        model.graph.sparse_initializer.append(sparse)
    elif place == "sparse constant":
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse)
        )
    else:
        function = onnx.parser.parse_function("""<domain: "local", opset_import: ["" : 21]>
            F () => (v) { v = Constant<value: tensor = @default>() }""")
        function.attribute_proto.append(onnx.helper.make_attribute("default", tensor))
        model.functions.append(function)
        model.graph.node.insert(0, onnx.helper.make_node("F", [], ["w"], domain="local"))
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("place", ["sparse initializer", "sparse constant", "function's default"])
def test_external_data_in_any_place_is_read_from_the_models_folder_only(place, tmp_path):
    path = tmp_path / "folder" / "m.onnx"
    path.parent.mkdir()
    for folder in (tmp_path, path.parent):
        floats(1, 2).tofile(folder / "data")

    trace = onnxdbg.record(negating(stored_in("data"), place, path))
    assert trace.outputs["y"].tolist() == [-1, -2]
    with pytest.raises(OnnxDbgError, match="outside the model's folder"):
        onnxdbg.debug(negating(stored_in("../data"), place, path))


def test_external_data_without_a_length_is_as_long_as_its_tensor(tmp_path):
    path = negating(stored_in("data"), "initializer", tmp_path / "m.onnx")
    floats(1, 2, 3).tofile(tmp_path / "data")
    assert onnxdbg.record(path).outputs["y"].tolist() == [-1, -2]

    floats(1).tofile(tmp_path / "short")
    with pytest.raises(OnnxDbgError, match='"short", which has 4 bytes where 8'):
        onnxdbg.debug(negating(stored_in("short"), "initializer", path))


@pytest.mark.parametrize("location", ["a\0b", "a" * 5000], ids=["null", "long"])
def test_a_location_that_no_file_can_have_is_refused(location, tmp_path):
    with pytest.raises(OnnxDbgError, match="missing"):
        onnxdbg.debug(negating(stored_in(location), "initializer", tmp_path / "m.onnx"))


def test_a_type_from_a_later_onnx_is_refused_with_the_mend(model):
    model.graph.initializer[0].data_type = 99
    with pytest.raises(OnnxDbgError, match=r'weight "w".*Upgrade onnx'):
        onnxdbg.record(model)
    model.graph.input[0].type.tensor_type.elem_type = 99
    with pytest.raises(OnnxDbgError, match=r'input "x".*Upgrade onnx'):
        onnxdbg.record(model)


@pytest.mark.parametrize("path", ["~nobody-at-all/m.onnx", "a\0b", "x" * 5000])
@pytest.mark.parametrize("argument", ["model", "inputs", "against"])
def test_text_that_cannot_be_a_path_is_refused(path, argument):
    model = parse("m (float x) => (float y) { y = Neg(x) }")
    with pytest.raises(OnnxDbgError):
        onnxdbg.debug(**{"model": model, argument: path})


@pytest.mark.parametrize("name", [b"Tanh", b"data"])
def test_a_name_that_is_not_utf8_is_refused(name):
    content = parse("m (float data) => (float y) { y = Tanh(data) }").SerializeToString()
    with pytest.raises(OnnxDbgError, match="not UTF-8"):
        onnxdbg.diagnose(content.replace(name, b"\xff" + name[1:]))
