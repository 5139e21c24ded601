"""What the specification forbids must fail, and say why."""

import numpy as np
import pytest

from tests.corrections.nodes import ML, error_of, floats, ints, noise

IMAGE = noise(1, 2, 4, 4)
RNN = [noise(3, 1, 2), noise(1, 4, 2), noise(1, 4, 4)]


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_integer_division_by_zero_names_the_element(op_type):
    message = error_of(op_type, 14, ints(4, 5, 6), ints(2, 0, 1))

    assert "division by zero: the divisor is 0 at [1]" in message


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "reason"),
    [
        ("Gather", [noise(0, 3), ints(7)], {"axis": 1}, "index 7 is out of range for axis 1"),
        ("Gather", [noise(0), ints(0)], {}, "index 0 is out of range for axis 0, which has size 0"),
        ("Gather", [noise(3), floats(1)], {}, "indices must be integers"),
        ("Gather", [noise(3), ints(1)], {"axis": 1}, "axis 1 is out of range"),
        ("GatherElements", [noise(1, 3), ints([0], [1])], {"axis": 1}, "do not fit the data"),
        ("GatherND", [noise(2, 3), ints([1, -4])], {}, "index -4 is out of range for axis 1"),
        ("GatherND", [noise(2, 3), ints([1])], {"batch_dims": 1}, "differ in their first 1 axes"),
        ("ScatterND", [noise(4), ints([1]), noise(2)], {}, "updates are [2], but must be [1]"),
        ("ScatterElements", [noise(4), ints(4), noise(1)], {}, "index 4 is out of range"),
        ("Squeeze", [noise(1, 3), ints(1)], {}, "axis 1 of [1, 3] has size 3, not 1"),
        ("Squeeze", [noise(1, 3), ints(0, -2)], {}, "name one axis twice"),
        ("Split", [noise(5), ints(2, 2)], {"outputs": 2}, "sizes [2, 2] do not fit axis 0"),
        ("Split", [noise(5), ints(2, 2, 1)], {"outputs": 2}, "has 2 outputs"),
        ("Split", [noise(5)], {"outputs": 2}, "not 2 equal parts"),
        ("SplitToSequence", [noise(5), ints(4, 4)], {}, "do not fit axis 0"),
        ("SequenceInsert", [[noise(1)], noise(1), np.array(2)], {}, "position 2 is out of range"),
        ("SequenceInsert", [[noise(1)], ints(1)], {}, "cannot hold"),
        ("SequenceAt", [[noise(1)], np.array(1)], {}, "position 1 is out of range"),
        ("Reshape", [noise(6), ints(-2, 3)], {}, "below -1"),
        ("Flatten", [noise(2, 3)], {"axis": 3}, "axis 3 is out of range"),
        ("Tile", [noise(2, 3), ints(2)], {}, "the input has 2 axes"),
        ("Slice", [noise(2, 3), ints(0, 0), ints(1)], {}, "must have the same length"),
        ("TopK", [noise(3), ints(4)], {"outputs": 2}, "k is 4, but axis 0 has size 3"),
        ("ReverseSequence", [noise(3, 1), ints(4)], {}, "length 4, but there are 3 steps"),
        ("PRelu", [IMAGE, noise(2)], {}, "does not broadcast to [1, 2, 4, 4]"),
        ("Clip", [noise(2), noise(2)], {}, "must be a scalar"),
        ("Gemm", [noise(2, 2, 3), noise(3, 2)], {}, "must be matrices"),
        ("Conv", [IMAGE, noise(3, 2, 1, 1), noise(1)], {}, "bias is [1] for 3 output channels"),
        ("Conv", [IMAGE, noise(3, 5, 1, 1)], {}, "the input has 2 channels"),
        ("Conv", [IMAGE, noise(3, 2, 1, 1)], {"kernel_shape": [2, 2]}, "kernel_shape is [2, 2]"),
        ("Conv", [IMAGE, noise(3, 2, 5, 5)], {}, "the kernel [5, 5] does not fit the input"),
        ("ConvTranspose", [IMAGE, noise(3, 2, 1, 1)], {}, "the input has 2 channels"),
        ("MaxPool", [IMAGE], {"kernel_shape": [2]}, "the input's rank needs 2"),
        ("MaxPool", [IMAGE], {"kernel_shape": [9, 9]}, "a window of 9 does not fit"),
        ("BatchNormalization", [IMAGE, *noise(4, 1)], {}, "scale is [1], but the input"),
        ("Resize", [noise(2), None, floats(2), ints(4)], {}, "exactly one of scales and sizes"),
        ("Resize", [IMAGE, None, floats(2, 2)], {}, "one value for each of 4 axes"),
        ("GridSample", [IMAGE, noise(1, 2, 2, 3)], {}, "does not fit the input"),
        ("RoiAlign", [IMAGE, floats([0, 0, 1, 1]), ints(1)], {}, "image 1 of a batch of 1"),
        ("QuantizeLinear", [IMAGE, floats(1, 2, 3)], {}, "axis 1 of [1, 2, 4, 4] needs [2]"),
        ("RNN", [*RNN, None, np.array([4], np.int32)], {}, "length 4, but there are 3 steps"),
        ("RNN", RNN, {"direction": "bidirectional"}, "W is [1, 4, 2], but must be [2, 4, 2]"),
        ("STFT", [noise(1, 4, 1), np.array(1), noise(6)], {}, "does not fit a signal of 4"),
    ],
)
def test_an_invalid_node_fails_with_its_reason(op_type, inputs, attributes, reason):
    assert reason in error_of(op_type, 17, *inputs, **attributes)


def test_an_unknown_category_fails_on_request():
    message = error_of("OneHotEncoder", 1, ints(1, 3), domain=ML, cats_int64s=[1, 2], zeros=0)

    assert "3 is not among the categories" in message
