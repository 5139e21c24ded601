import json

import numpy as np
import onnx
import pytest

from onnxdbg._model.values import numpy_dtype
from onnxdbg._ui.workbench.planes import cells, tile
from onnxdbg._ui.workbench.tensors import Side, collection_summary, tensor_summary

DTYPES = [numpy_dtype(number) for number in onnx.TensorProto.DataType.values() if number]
MATRIX = {"axes": (0, 1), "point": (0, 0)}


def grids(sides, plane, region):
    described, buffers = tile(sides, plane, region)
    return [
        np.frombuffer(buffer).reshape(side["height"], side["width"])
        for side, buffer in zip(described["sides"], buffers, strict=True)
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_and_rank_can_be_shown(dtype):
    for shape in [(), (0,), (3,), (1, 1), (2, 0, 3), (2, 1, 3, 1, 4)]:
        array = np.full(shape, "1" if dtype.kind == "O" else 1, dtype)
        sides = [Side("a", array), Side("b", array)]
        summary = tensor_summary(sides)
        json.dumps(summary, allow_nan=False)
        assert summary["shape"] == list(shape)
        if array.size:
            plane = {"axes": summary["axes"], "point": summary["start"]}
            assert cells(sides, plane)["sides"][0]["rows"][0][0] in ("1", "1.0", "True", "(1+0j)")
        if array.size and summary["numeric"]:
            assert [grid.max() for grid in grids(sides, plane, (0, 9, 0, 9))] == [1, 1, 0]


def test_a_large_plane_is_sent_small_and_keeps_its_outliers():
    array = np.zeros((2000, 3000), np.float32)
    array[0, 1], array[1001, 1501], array[-1, -1] = -9, np.nan, np.inf

    (grid,) = grids([Side("a", array)], MATRIX, (0, 2000, 0, 3000))

    assert grid.shape == (192, 192)
    np.testing.assert_equal(grid[grid != 0], [-9, np.nan, np.inf])


def test_any_two_axes_make_the_plane():
    array = np.arange(24).reshape(2, 3, 4)

    (grid,) = grids([Side("a", array)], {"axes": (2, 0), "point": (0, 1, 0)}, (1, 3, 0, 2))

    np.testing.assert_equal(grid, array[:, 1, 1:3].T)


def test_the_worst_element_is_the_largest_difference_and_not_a_shared_mask():
    ours = np.array([[-np.inf, 1, 2], [3, 4, 5]], np.float32)
    theirs = ours + np.array([[0, 0.25, 0], [0, 0, 0.5]], np.float32)

    summary = tensor_summary([Side("a", ours), Side("b", theirs)])

    assert summary["worst"]["index"] == [1, 2]
    assert summary["sides"][0]["statistics"].items() >= {"mean": "3", "Inf": "1"}.items()
    assert sum(summary["sides"][0]["histogram"]) == 5
    assert summary["sides"][2]["statistics"]["max"] == "0.5"


def test_large_integers_keep_every_digit():
    ours = np.array([[2**62 + 1, -1]])

    shown = cells([Side("a", ours), Side("b", ours + np.array([[1, 3]]))], MATRIX)

    assert [side["rows"][0][0] for side in shown["sides"]] == [str(2**62 + 1), str(2**62 + 2), "1"]
    assert shown["sides"][2]["rows"][0][1] == "3"


def test_the_ends_of_float64_do_not_overflow_the_histogram():
    summary = tensor_summary([Side("a", np.array([-1.7e308, 1.7e308]))])

    histogram = summary["sides"][0]["histogram"]
    assert (histogram[0], histogram[-1]) == (1, 1)


def test_sides_of_two_sizes_lead_to_an_element_that_only_one_has():
    small, large = Side("a", np.ones((1, 2, 2))), Side("b", np.full((2, 3, 3), 7.0))

    for sides in ([small, large], [large, small]):
        summary = tensor_summary(sides)
        assert (summary["shape"], summary["worst"]["index"]) == ([2, 3, 3], [0, 0, 2])
        assert summary["worst"]["why"] == "Only b has this element"
    plane = {"axes": (1, 2), "point": [0, 0, 2]}
    assert [side["rows"][0] for side in cells([small, large], plane)["sides"]] == [
        ["1.0", "1.0", None],
        ["7.0"] * 3,
    ]
    beyond = {"axes": (1, 2), "point": [1, 0, 0]}
    assert [grid.shape for grid in grids([small, large], beyond, (0, 3, 0, 3))] == [(0, 0), (3, 3)]


def test_no_element_is_the_worst_where_the_ranks_differ():
    assert tensor_summary([Side("a", np.ones(4)), Side("b", np.ones((2, 2)))])["worst"] is None


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int64])
def test_an_integer_type_s_lowest_value_has_the_largest_magnitude(dtype):
    array = np.array([5, np.iinfo(dtype).min, 100], dtype)

    assert tensor_summary([Side("a", array)])["worst"]["index"] == [1]


def test_sequences_and_maps_come_a_page_at_a_time():
    page = collection_summary([np.array(i) for i in range(120)], 100)

    assert (page["length"], len(page["rows"])) == (120, 20)
    assert page["rows"][0] == ("100", "int64[] = 100")
    assert collection_summary({"cat": 0.25}, 0)["rows"] == [("cat", "0.25")]
    assert collection_summary(None, 0)["type"] == "empty optional"
