import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.corrections.nodes import floats, ints, noise, run
from tests.corrections.sweep.draw import draw_case
from tests.corrections.sweep.judge import difference

RAMP = np.arange(36, dtype=np.float32).reshape(1, 1, 6, 6)  # 6 * row + column


@pytest.mark.parametrize(("op_type", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizing_measures_from_the_origin(op_type, opset, mode):
    x, scales = noise(1, 4), [1, 2.5]
    places = np.arange(10) / 2.5
    expected = x[0, places.astype(int)] if mode == "nearest" else np.interp(places, range(4), x[0])

    if opset == 7:
        y = run(op_type, opset, x, scales=[float(scale) for scale in scales], mode=mode)
    else:
        y = run(op_type, opset, x, floats(*scales), mode=mode)

    assert_allclose(y[0], expected, atol=1e-6)


def test_resize_10_rounds_up_when_it_shrinks():
    assert run("Resize", 10, floats(1, 2, 3, 4), floats(0.6)).tolist() == [1, 3]


@pytest.mark.parametrize(
    "x", [floats(1, np.inf, np.nan), ints(2**60 + 1, 3), np.array(["a", "b"], object)]
)
def test_nearest_copies_elements_of_any_type(x):
    assert_array_equal(run("Resize", 13, x, None, floats(2)), np.repeat(x, 2))


def test_resize_11_takes_empty_scales_beside_sizes_and_the_mode_for_tensorflow():
    mode = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}

    y = run("Resize", 11, floats(0, 1, 2, 3, 4), floats(), floats(), ints(2), **mode)

    assert y.tolist() == [1, 3]


def test_the_rounding_error_of_a_scale_does_not_cost_a_pixel():
    assert run("Resize", 13, noise(10), None, floats(0.7)).shape == (7,)


def test_the_rounding_error_of_a_scale_does_not_decide_a_tie():
    mode = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "round_prefer_ceil"}

    assert run("Resize", 13, ints(*range(7)), None, None, ints(4), **mode).tolist() == [0, 2, 4, 5]


def test_interpolation_to_given_sizes_matches_upstream():
    cases = [draw_case("Resize", seed) for seed in range(150)]
    cases = [
        case
        for case in cases
        if case.opset >= 13
        and case.attributes["mode"] != "nearest"
        and case.inputs[0].dtype == np.float32
        and case.input(3) is not None
    ]

    assert len(cases) >= 10
    for case in cases:
        assert difference(case.run(), case.run(corrections=False)) is None, case


def test_grid_sample_matches_upstream_but_for_cubic_at_a_border():
    cases = [draw_case("GridSample", seed) for seed in range(40)]
    cases = [
        case
        for case in cases
        if "cubic" not in case.attributes.get("mode", "")
        or case.attributes.get("padding_mode") != "border"
    ]

    assert len(cases) >= 30
    for case in cases:
        assert difference(case.run(), case.run(corrections=False)) is None, case


def test_cubic_sampling_beyond_a_border_reads_the_repeated_edge():
    half_a_pixel_outside = floats(-1.5).reshape(1, 1, 1)
    options = {"mode": "cubic", "padding_mode": "border", "align_corners": 1}

    y = run("GridSample", 20, floats([0, 32, 7])[None], half_a_pixel_outside, **options)

    # The weights halfway between two pixels are -3, 19, 19 and -3 in 32, here on 0, 0, 0 and 32.
    assert y.item() == -3


@pytest.mark.parametrize(("opset", "shift"), [(10, 0), (16, 0.5)])
def test_roi_align_shifts_by_half_a_pixel_only_from_opset_16(opset, shift):
    bins = {"output_height": 2, "output_width": 2}
    # On a ramp, the mean of a bin is the value at its centre.
    rows, columns = np.array([[1.5], [2.5]]) - shift, np.array([2, 4]) - shift

    y = run("RoiAlign", opset, RAMP, floats([1, 1, 5, 3]), ints(0), **bins)

    assert_allclose(y[0, 0], 6 * rows + columns, rtol=1e-6)


def test_max_roi_pool_takes_the_maximum_of_each_bin():
    rois = floats([1, 2, 0, 8, 4], [0, 20, 20, 22, 22])

    y = run(
        "MaxRoiPool",
        22,
        np.vstack([RAMP, RAMP + 100]),
        rois,
        pooled_shape=[2, 2],
        spatial_scale=0.5,
    )

    assert y[:, 0].tolist() == [[[108, 110], [114, 116]], [[0, 0], [0, 0]]]


@pytest.mark.parametrize("last_axis", [(), (1,)])
def test_stft_takes_a_real_signal_with_or_without_its_last_axis(last_axis):
    signal, window = noise(2, 12), noise(6)
    basis = np.exp(-2j * np.pi * np.outer(range(6), range(4)) / 6)
    expected = np.stack([signal[:, start : start + 6] * window @ basis for start in (0, 3, 6)], 1)

    y = run("STFT", 17, signal.reshape(2, 12, *last_axis), np.array(3), window)

    assert_allclose(y[..., 0] + 1j * y[..., 1], expected, atol=1e-5)
