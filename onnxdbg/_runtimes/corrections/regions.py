"""Pooling over regions of interest."""

import itertools
import math

import numpy as np

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.registry import corrects


@corrects("RoiAlign")
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    """Before opset 16 the regions are not shifted by half a pixel. Upstream shifts them."""
    if rois.shape != (len(batch_indices), 4):
        raise ValueError(f"the rois are {list(rois.shape)} for {len(batch_indices)} batch indices")
    shifted = coordinate_transformation_mode == "half_pixel"
    y = np.zeros((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for region, box in enumerate(rois * spatial_scale - (0.5 if shifted else 0)):
        image = _image(x, batch_indices[region])
        extent = box[2:] - box[:2] if shifted else np.maximum(box[2:] - box[:2], 1)
        rows = _samples(box[1], extent[1], output_height, sampling_ratio, x.shape[2])
        columns = _samples(box[0], extent[0], output_width, sampling_ratio, x.shape[3])
        # [corner, channel, output row, sample, output column, sample]
        terms = np.array(
            [
                image[:, row[..., None, None], column] * (row_weight[..., None, None] * weight)
                for (row, row_weight), (column, weight) in itertools.product(rows, columns)
            ]
        )
        if not terms.size:
            continue
        if mode.lower() == "max":
            # Of the weighted corners, not of their sums: onnx's node tests fix this reading.
            y[region] = terms.max(axis=(0, 3, 5))
        else:
            y[region] = terms.sum(axis=0).mean(axis=(2, 4))
    return y


def _samples(
    start: np.floating, extent: np.floating, bins: int, sampling_ratio: int, size: int
) -> list[tuple[Array, Array]]:
    """The lower and the upper neighbours along one axis: indices and weights, [bin, sample]."""
    width = extent / bins
    count = sampling_ratio if sampling_ratio > 0 else max(math.ceil(width), 0)
    offsets = (np.arange(count, dtype=width.dtype) + 0.5) * width / count
    position = start + np.arange(bins, dtype=width.dtype)[:, None] * width + offsets
    inside = (position >= -1) & (position <= size)
    position = position.clip(0, size - 1)
    lower, fraction = position.astype(np.intp), position % 1
    return [(lower, (1 - fraction) * inside), (np.minimum(lower + 1, size - 1), fraction * inside)]


@corrects("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: list[int], spatial_scale: float) -> Array:
    """The maximum of each bin of each region, and 0 for an empty bin. Upstream lacks it."""
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError(f"the rois must be [count, 5], not {list(rois.shape)}")
    y = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
    scaled = rois[:, 1:] * spatial_scale
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int64)
    for region, (left, top, right, bottom) in enumerate(corners.tolist()):
        image = _image(x, rois[region, 0])
        rows = enumerate(_bins(top, bottom, pooled_shape[0]))
        columns = enumerate(_bins(left, right, pooled_shape[1]))
        for (i, row), (j, column) in itertools.product(rows, columns):
            if (cell := image[:, row, column]).size:
                y[region, :, i, j] = cell.max(axis=(1, 2))
    return y


def _bins(first: int, last: int, count: int) -> list[slice]:
    """Bins of whole pixels that cover `first` to `last`. Neighbours may overlap."""
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / count)
    return [
        slice(max(first + math.floor(start), 0), max(first + math.ceil(end), 0))
        for start, end in itertools.pairwise(edges)
    ]


def _image(x: Array, index: np.number) -> Array:
    if not 0 <= int(index) < len(x):
        raise IndexError(f"a region is in image {int(index)} of a batch of {len(x)}")
    image: Array = x[int(index)]
    return image
