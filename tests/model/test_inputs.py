import codecs
import io
import zipfile
from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pandas as pd
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from tests.support import LFS_POINTER, floats, parse

PAIR = parse("""m (float[N] values, int64[N] counts) => (float[N] y) {
    c = Cast<to = 1>(counts)  y = Mul(values, c) }""")
VALUES, COUNTS = floats(0.5, 2), np.array([4, 3])


def result(inputs):
    return onnxdbg.record(PAIR, inputs).outputs["y"].tolist()


@pytest.mark.parametrize(
    "inputs",
    [
        {"counts": COUNTS, "values": VALUES},
        (VALUES, COUNTS),
        [[0.5, 2], [4, 3]],
        {"values": pd.Series([0.5, 2]), "counts": np.array([3, 0, 4], np.int32)[::-2]},
        pd.DataFrame({"counts": COUNTS, "values": VALUES}),
        {"values": VALUES.astype(">f4"), "counts": [4.0, 3.0]},
    ],
)
def test_inputs_may_come_in_any_usual_form(inputs):
    assert result(inputs) == [2, 6]


@pytest.mark.parametrize("inputs", [floats(-1), [floats(-1)], [-1], [[-1]], {"x": (-1,)}])
def test_a_single_input_needs_no_name(inputs):
    model = parse("m (float[1] x) => (float[1] y) { y = Abs(x) }")
    assert onnxdbg.record(model, inputs).outputs["y"].tolist() == [1]


def test_inputs_may_come_from_files(tmp_path):
    np.savez(tmp_path / "named.npz", counts=COUNTS, values=VALUES)
    np.savez_compressed(tmp_path / "positional.npz", VALUES, COUNTS)
    text = b'{"values": [0.5, 2],\r\n "counts": [4, 3]}\r\n'
    (tmp_path / "plain.JSON").write_bytes(codecs.BOM_UTF8 + text)
    (tmp_path / "test_data_set_0").mkdir()
    for position, array in enumerate((VALUES, COUNTS)):
        path = tmp_path / "test_data_set_0" / f"input_{position}.pb"
        onnx.save_tensor(onnx.numpy_helper.from_array(array), path)

    assert [result(path) for path in tmp_path.iterdir()] == [[2, 6]] * 4


@pytest.mark.needs("torch")
def test_pytorch_tensors_are_inputs():
    import torch

    counts = torch.tensor([4, 0, 3], dtype=torch.int32)[::2]
    for dtype in (torch.float32, torch.bfloat16):
        assert result([torch.tensor([0.5, 2], dtype=dtype, requires_grad=True), counts]) == [2, 6]


def test_a_single_input_may_be_a_python_number_or_a_file(tmp_path):
    model = parse("m (float x) => (float y) { y = Abs(x) }")
    np.save(tmp_path / "x.npy", np.float32(-2))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array(-2, np.float32)), tmp_path / "x.pb")
    for inputs in (-2, tmp_path / "x.npy", tmp_path / "x.pb"):
        assert onnxdbg.record(model, inputs).outputs["y"] == 2


def test_a_ragged_single_input_is_refused():
    with pytest.raises(OnnxDbgError, match="cannot be made an array"):
        onnxdbg.debug(parse("m (float[N] x) => (float[N] y) { y = Abs(x) }"), [[[1], [1, 2]]])


@pytest.mark.parametrize(("names", "expected"), [("ba", 1), ("pq", -1), ("bb", -1)])
def test_a_folder_goes_by_name_where_its_names_are_the_models(names, expected, tmp_path):
    for position, name in enumerate(names):
        tensor = onnx.numpy_helper.from_array(floats(position), name)
        onnx.save_tensor(tensor, tmp_path / f"input_{position}.pb")
    model = parse("m (float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }")
    assert onnxdbg.record(model, tmp_path).outputs["y"].tolist() == [expected]


def test_a_folder_may_hold_sequences_and_optionals(tmp_path):
    model = parse("""m (seq(float[2]) a, optional(float[2]) b, optional(float[2]) c) => (int64 y) {
        y = SequenceLength(a) }""")
    helper = onnx.numpy_helper
    protos = helper.from_list([VALUES] * 3), helper.from_optional(VALUES), onnx.OptionalProto()
    for position, proto in enumerate(protos):
        (tmp_path / f"input_{position}.pb").write_bytes(proto.SerializeToString())
    session = onnxdbg.debug(model, tmp_path)
    assert (len(session["a"]), session["b"].tolist(), session["c"]) == (3, [0.5, 2], None)


def test_bfloat16_survives_being_saved_by_numpy(tmp_path):
    np.save(tmp_path / "x.npy", np.array([1.5], ml_dtypes.bfloat16))
    model = parse("m (bfloat16[1] x) => (float[1] y) { y = Cast<to = 1>(x) }")
    assert onnxdbg.record(model, tmp_path / "x.npy").outputs["y"].tolist() == [1.5]


def test_a_conversion_is_noted():
    report = onnxdbg.compare(PAIR, {"values": VALUES.astype(float), "counts": COUNTS})
    assert report.notes == [
        '"values" was converted from float64 to float32. onnxruntime would refuse it as it was '
        "given: pass it with .astype(np.float32)."
    ]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"values": VALUES}, r'also needs "counts" int64\[N\]'),
        ({"values": VALUES, "count": COUNTS}, 'Did you mean "counts"'),
        ([VALUES], "takes 2 inputs"),
        ((VALUES[None], COUNTS), "of rank 1"),
        ((VALUES, [0.5, 1]), r"0\.5, which int64 cannot hold"),
        ((VALUES, [2**63, 1]), "cannot hold"),
        (([1e39, 1], COUNTS), "float32 cannot hold"),
        (([1j, 1], COUNTS), "complex"),
        ((["a", "b"], COUNTS), "text"),
        (([[1], [1, 2]], COUNTS), "cannot be made an array"),
        ("no such file.npz", "No such file"),
    ],
)
def test_inputs_that_do_not_fit_are_refused_with_the_cause(inputs, message):
    with pytest.raises(OnnxDbgError, match=message):
        onnxdbg.debug(PAIR, inputs)


def test_pickles_and_broken_files_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", values=np.array([{}]), counts=COUNTS)
    with pytest.raises(OnnxDbgError, match="Pickles are never loaded"):
        result(tmp_path / "objects.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "objects.npz").read_bytes()[:60])
    with pytest.raises(OnnxDbgError, match=r"cut\.npz"):
        result(tmp_path / "cut.npz")


def checkpoint():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02")
    return content.getvalue()


def corrupt_npz():
    np.savez_compressed(content := io.BytesIO(), values=np.arange(1000))
    return content.getvalue()[:60] + b"\xff" * 30 + content.getvalue()[90:]


def tensor_in_another_file():
    tensor = onnx.TensorProto(dims=[2], data_type=1, data_location=1)
    tensor.external_data.add(key="location", value="README.md")
    return tensor.SerializeToString()


FILES = {
    "pointer.npz": (LFS_POINTER, "LFS"),
    "pointer.pb": (LFS_POINTER, "LFS"),
    "empty.npy": (b"", "truncated"),
    "corrupt.npz": (corrupt_npz(), "save it again"),
    "tensors.pt": (checkpoint(), "PyTorch"),
    "cut.json": (b'{"values": [1,', "not valid JSON"),
    "external.pb": (tensor_in_another_file(), "refers to another file"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_holds_no_inputs_is_refused_with_the_cause(name, tmp_path):
    content, message = FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OnnxDbgError, match=f"{name}.*{message}"):
        result(tmp_path / name)


TEXT = parse("""
    m (int64[batch,length] ids, int64[batch,length] attention_mask,
       float[batch,2,past_length,4] cache) => (float[?,?] y)
      <float[3] table = {1, 2, 3}> { same = Identity(ids)  y = Gather(table, same) }""")


def test_generated_ids_fit_their_table_and_masks_hide_nothing():
    session = onnxdbg.debug(TEXT, dims={"batch": 50})

    assert session["ids"].shape == (50, 8)
    assert set(session["ids"].ravel()) == {0, 1, 2}
    assert session["attention_mask"].all()
    assert session["cache"].shape == (50, 2, 0, 4)


def test_generated_inputs_follow_the_seed_and_every_result_says_so():
    first, again, other = (onnxdbg.record(TEXT, seed=seed).value("ids") for seed in (1, 1, 2))

    assert first.tolist() == again.tolist() != other.tolist()
    for shown in (onnxdbg.debug(TEXT), onnxdbg.record(TEXT), onnxdbg.compare(TEXT)):
        assert "The inputs were generated (seed 0)" in repr(shown)


def test_a_generated_padding_mask_is_false():
    model = parse("""m (bool[4] mask, float[4] x) => (float[4] y) <float fill = {-inf}> {
        a = Where(mask, fill, x)  y = Softmax(a) }""")
    assert onnxdbg.diagnose(model).ok


def test_a_generated_time_axis_is_long_though_it_comes_first():
    model = parse("m (float[time,batch,2] x, int32[batch] lengths) => (y) { y = Identity(x) }")
    session = onnxdbg.debug(model)
    assert (session["x"].shape, session["lengths"].tolist()) == ((8, 1, 2), [8])


@pytest.mark.parametrize(
    ("formula", "size"),
    [("past + n", 8), ("2*n - 1", 9), ("n//2", 2), ("n - 9", 8), ("f(n)", 8), ("a b", 8)],
)
def test_a_dimension_that_is_named_by_a_formula_follows_it(formula, size):
    model = parse("m (float[a] mask, float[n,past] x) => (y) { y = Identity(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = formula
    assert onnxdbg.debug(model, dims={"n": 5, "past": 3})["mask"].shape == (size,)


def test_a_decoder_whose_mask_is_one_longer_than_its_cache_gets_one_token():
    model = parse("m (int64[1,a] mask, int64[1,n] x, float[past] cache) => (y) { y = Abs(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "past + 1"
    session = onnxdbg.debug(model, dims={"past": 3})
    assert (session["mask"].shape, session["x"].shape) == ((1, 4), (1, 1))


@pytest.mark.parametrize(
    ("declared", "weight", "nodes", "shape"),
    [
        ("batch,mels,frames", (4, 5, 3), "y = Conv(x, w)", (1, 5, 8)),
        ("?,?,?", (5, 2), "t = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(t, w)", (1, 5, 8)),
        ("batch,features", (2, 5), "y = Gemm<transB = 1>(x, w)", (1, 5)),
        ("time,batch,?", (1, 5, 5), "y = RNN<hidden_size = 5>(x, w, w)", (8, 1, 5)),
    ],
)
def test_a_generated_axis_fits_the_first_layers_weights(declared, weight, nodes, shape):
    model = parse(f"m (float[{declared}] x) => (y) {{ {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(weight, np.float32), "w"))
    trace = onnxdbg.record(model)
    assert (trace.error, trace.value("x").shape) == (None, shape)


def test_many_generated_inputs_of_one_shape_are_said_once():
    caches = ", ".join(f"float[2] cache{n}" for n in range(9))
    (note,) = onnxdbg.record(parse(f"m (float x, {caches}) => (y) {{ y = Abs(x) }}")).notes
    assert note.endswith('"x" float32[], "cache0" and 8 more float32[2].')


def test_a_dimension_beyond_the_memory_is_refused():
    with pytest.raises(OnnxDbgError, match="does not fit in memory"):
        onnxdbg.debug(TEXT, dims={"length": 10**15})


def test_an_unknown_dimension_is_refused():
    with pytest.raises(OnnxDbgError, match='Did you mean "length"'):
        onnxdbg.debug(TEXT, dims={"lenght": 2})


def test_an_open_archive_that_needs_pickle_is_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    model = parse("m (float[1] x) => (float[1] y) { y = Neg(x) }")
    refused = pytest.raises(OnnxDbgError, match=r"objects\.npz.*pickled")
    with np.load(tmp_path / "objects.npz") as archive, refused:
        onnxdbg.record(model, archive)


@pytest.mark.parametrize("name", ["inputs.npy", "inputs.npz", "run.trace"])
def test_a_flipped_bit_is_read_or_refused(tmp_path, name):
    model, x = parse("m (float[4] x) => (float[4] y) { y = Neg(x) }"), np.ones(4, np.float32)
    np.save(tmp_path / "inputs.npy", x)
    np.savez_compressed(tmp_path / "inputs.npz", x=x)
    onnxdbg.record(model, [x]).save(tmp_path / "run.trace")
    path = tmp_path / name
    read = onnxdbg.load_trace if name == "run.trace" else partial(onnxdbg.record, model)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            dict(read(path).outputs)
        except OnnxDbgError:
            refused += 1
    assert refused > len(whole) / 3


def test_null_in_json_is_read_as_nan_with_a_note(tmp_path):
    (tmp_path / "inputs.json").write_text('{"x": [null, 1.0]}')
    model = parse("m (float[2] x) => (float[2] y) { y = Neg(x) }")
    trace = onnxdbg.record(model, tmp_path / "inputs.json")

    np.testing.assert_array_equal(trace.value("x"), [np.nan, 1])
    assert trace.notes == ('"x" holds 1 null, read as NaN.',)


@pytest.mark.parametrize("keys", ["k", "turned"])
def test_a_generated_cache_has_the_sizes_of_what_is_appended_to_it(keys):
    model = parse(f"""m (float[batch,heads,past,width] past_key, float[batch,3,tokens,64] k,
                         float[batch,tokens,3,64] rows) => (present) {{
        turned = Transpose<perm = [0, 2, 1, 3]>(rows)
        present = Concat<axis = -2>(past_key, {keys}) }}""")
    assert onnxdbg.record(model).value("past_key").shape == (1, 3, 0, 64)
