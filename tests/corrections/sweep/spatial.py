"""Nodes that pool, convolve, resample and sample."""

import math

import numpy as np

from tests.corrections.sweep.draw import generates


def window_attributes(d, rank):
    """The spatial sizes of an input, and the attributes of a window that fits it."""
    kernel = d.ints(1, 3, rank)
    dilations = d.maybe(d.ints(1, 2, rank), 0.4) if d.has("dilations") else None
    spans = [(k - 1) * step + 1 for k, step in zip(kernel, dilations or [1] * rank, strict=True)]
    auto_pad = d.pick(None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = [d.int(0, k - 1) for k in kernel * 2]
    return [span + d.int(0, 5) for span in spans], {
        "kernel_shape": kernel,
        "dilations": dilations,
        "strides": d.maybe(d.ints(1, 3, rank), 0.7),
        "auto_pad": auto_pad,
        "pads": d.maybe(pads, 0.7) if auto_pad in (None, "NOTSET") else None,
    }


@generates("AveragePool LpPool MaxPool")
def pool(d):
    sizes, window = window_attributes(d, d.int(1, 3))
    x = d.tensor([*d.ints(1, 2, 2), *sizes], d.dtype())
    if x.dtype.kind == "f" and d.chance(0.1):
        x.flat[d.int(0, x.size - 1)] = np.nan
    return d.case(
        x,
        outputs=d.int(1, 2),
        ceil_mode=d.flag(),
        count_include_pad=d.flag(),
        storage_order=d.flag(),
        p=d.pick(None, 1, 3),
        **window,
    )


@generates("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return d.case(d.data(3, 5, empty=0), p=d.pick(None, 1, 3))


@generates("MaxUnpool")
def max_unpool(d):
    rank = d.int(1, 3)
    x = d.tensor(d.ints(1, 3, rank + 2))
    shape = [*x.shape[:2], *(2 * size for size in x.shape[2:])]
    larger = d.maybe([*shape[:2], *(size + d.int(0, 1) for size in shape[2:])])
    indices = d.rng.permutation(math.prod(shape))[: x.size].reshape(x.shape)
    return d.case(x, indices, output_shape=larger, kernel_shape=[2] * rank, strides=[2] * rank)


def conv_shapes(d):
    """The shapes of an input and of weights, and the attributes of their convolution."""
    sizes, window = window_attributes(d, d.int(1, 3))
    group = d.int(1, 3)
    depth, maps = d.int(1, 3), group * d.int(1, 2)
    weights = [maps, depth, *window["kernel_shape"]]
    window["kernel_shape"] = d.maybe(window["kernel_shape"])
    return [d.int(1, 2), group * depth, *sizes], weights, {"group": group, **window}


@generates("Conv")
def conv(d):
    x, w, attributes = conv_shapes(d)
    dtype = d.dtype()
    bias = d.maybe(d.tensor(w[:1], dtype))
    return d.case(d.tensor(x, dtype), d.tensor(w, dtype), bias, **attributes)


@generates("ConvTranspose")
def conv_transpose(d):
    x, w, attributes = conv_shapes(d)
    rank, dtype = len(x) - 2, d.dtype()
    strides, dilations = (attributes[name] or [1] * rank for name in ("strides", "dilations"))
    x[1] = w[0]
    axes = zip(x[2:], w[2:], strides, dilations, strict=True)
    full = [(size - 1) * stride + (k - 1) * dilation + 1 for size, k, stride, dilation in axes]
    near_full = [max(1, size + d.int(-3, s - 1)) for size, s in zip(full, strides, strict=True)]
    return d.case(
        d.tensor(x, dtype),
        d.tensor(w, dtype),
        d.maybe(d.tensor([w[1] * attributes["group"]], dtype)),
        output_padding=d.maybe([d.int(0, stride - 1) for stride in strides]),
        output_shape=d.maybe(near_full, 0.25),
        **attributes,
    )


@generates("DeformConv")
def deform_conv(d):
    group, offset_group, pad, stride = d.int(1, 2), d.int(1, 2), d.int(0, 1), d.int(1, 2)
    size = (4 + 2 * pad - 2) // stride + 1
    return d.case(
        d.tensor([2, 4, 4, 4]),
        d.tensor([2, 4 // group, 2, 2]),
        d.tensor([2, offset_group * 8, size, size]),
        d.maybe(d.tensor([2])),
        d.maybe(d.uniform(0, 1, [2, offset_group * 4, size, size])),
        group=group,
        offset_group=offset_group,
        pads=[pad] * 4,
        strides=[stride] * 2,
    )


@generates("Col2Im")
def col2im(d):
    rank = d.int(1, 3)
    image, block = d.ints(3, 5, rank), d.ints(1, 2, rank)
    pads, strides, dilations = d.ints(0, 1, 2 * rank), d.ints(1, 2, rank), d.ints(1, 2, rank)
    count = math.prod(
        (image[i] + pads[i] + pads[i + rank] - dilations[i] * (block[i] - 1) - 1) // strides[i] + 1
        for i in range(rank)
    )
    x = d.tensor([d.int(1, 2), d.int(1, 2) * math.prod(block), count])
    return d.case(
        x, image_shape=image, block_shape=block, pads=pads, strides=strides, dilations=dilations
    )


@generates("Resize Upsample")
def resize(d):
    mode = d.pick("nearest", "linear", *(["cubic"] if d.opset >= 11 else []))
    leading = d.pick([], d.ints(1, 2, 2))
    sizes = d.ints(1, 12, 2 if mode == "cubic" else d.pick(2, 2, 3))
    dtype = d.pick(np.float32, np.float32, np.float32, np.uint8, np.int32)
    x = d.tensor(leading + sizes, dtype)
    choices = [1, 1.5, 1.7, 2, 3] + ([0.3, 0.5, 0.6, 0.7] if d.op_type == "Resize" else [])
    factors = [max(d.pick(*choices), 1.01 / size) for size in sizes]
    if d.opset < 11:
        return d.case(x, scales=np.array([1] * len(leading) + factors, np.float32), mode=mode)

    axes = d.maybe(list(range(len(leading), x.ndim))) if d.has("axes") else None
    kept = [] if axes else leading
    transformation = d.pick(
        *("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"),
        *(["half_pixel_symmetric"] if d.opset >= 19 else []),
        *(["tf_half_pixel_for_nn"] if d.opset < 13 and mode == "nearest" else []),
    )
    roi = scales = nothing = np.zeros(0, np.float32) if d.opset < 13 else None
    if transformation == "tf_crop_and_resize":
        starts, ends = d.uniform(-0.2, 0.4, len(sizes)), d.uniform(0.6, 1.2, len(sizes))
        roi = np.array([*[0] * len(kept), *starts, *[1] * len(kept), *ends], np.float32)
    new_sizes = d.maybe(kept + d.ints(1, 14, len(sizes)))
    if new_sizes is None:
        scales = np.array([1] * len(kept) + factors, np.float32)
    return d.case(
        x,
        roi,
        nothing if new_sizes else scales,
        sizes=new_sizes,
        axes=axes,
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode=d.pick(None, "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.flag() if mode == "cubic" else None,
        extrapolation_value=d.maybe(7.0),
        antialias=d.maybe(1, 0.3) if mode != "nearest" else None,
        keep_aspect_ratio_policy=d.pick(None, "not_smaller") if axes and new_sizes else None,
    )


@generates("GridSample")
def grid_sample(d):
    rank = 2 if d.opset < 20 else d.int(2, 3)
    prefix = "bi" if d.opset < 20 else ""
    batch, dtype = d.int(1, 2), d.pick(np.float32, np.float32, np.float64)
    grid = d.uniform(-2.5, 2.5, [batch, *d.ints(1, 4, rank), rank], dtype)
    return d.case(
        d.tensor([batch, d.int(1, 2), *d.ints(1, 5, rank)], dtype),
        np.round(grid * 4) / 4 if d.chance(0.3) else grid,
        mode=d.pick(None, "nearest", prefix + "linear", prefix + "cubic" if rank == 2 else None),
        padding_mode=d.pick(None, "border", "reflection"),
        align_corners=d.flag(),
    )


@generates("AffineGrid")
def affine_grid(d):
    rank, batch = d.int(2, 3), d.int(1, 2)
    size = [batch, 1, *d.ints(1, 7, rank)]
    return d.case(d.tensor([batch, rank, rank + 1]), size=size, align_corners=d.flag())


def _boxes(d, count):
    corner = d.uniform(-2, 8, [count, 2])
    boxes = np.hstack([corner, corner + d.uniform(0, 8, [count, 2])])
    return np.round(boxes) if d.chance() else boxes


@generates("RoiAlign")
def roi_align(d):
    count = d.int(0, 3)
    return d.case(
        d.tensor([2, 2, *d.ints(1, 9, 2)]),
        _boxes(d, count),
        d.integers(0, 1, count),
        mode=d.pick(None, "max"),
        output_height=d.maybe(d.int(1, 4)),
        output_width=d.maybe(d.int(1, 4)),
        sampling_ratio=d.pick(None, 1, 2),
        spatial_scale=d.maybe(0.5),
        coordinate_transformation_mode=d.pick(None, "output_half_pixel"),
    )


@generates("MaxRoiPool")
def max_roi_pool(d):
    rois = np.hstack([d.integers(0, 1, [3, 1], np.float32), _boxes(d, 3)])
    x = d.tensor([2, 2, *d.ints(3, 12, 2)])
    return d.case(x, rois, pooled_shape=d.ints(1, 7, 2), spatial_scale=d.maybe(0.5))


@generates("NonMaxSuppression")
def non_max_suppression(d):
    batch, count = d.int(1, 2), d.int(0, 8)
    boxes = np.stack([_boxes(d, count) for _ in range(batch)])
    centered = d.flag()
    if not centered and d.chance(0.3):
        boxes = boxes[..., [2, 1, 0, 3]]
    scores = d.uniform(0, 1, [batch, d.int(1, 2), count])
    return d.case(
        np.abs(boxes) if centered else boxes,
        np.round(scores * 4) / 4 if d.chance() else scores,
        d.maybe(np.array([d.int(0, 6)]), 0.9),
        d.maybe(np.array([d.pick(0, 0.1, 0.5)], np.float32), 0.8),
        d.maybe(np.array([d.pick(0, 0.25, 0.4)], np.float32)),
        center_point_box=centered,
    )


@generates("DepthToSpace SpaceToDepth")
def blocks(d):
    size = d.int(1, 3)
    x = d.tensor([d.int(1, 2), 2 * size * size, 2 * size, size], d.dtype())
    return d.case(x, blocksize=size, mode=d.pick(None, "DCR", "CRD"))


@generates("CenterCropPad")
def center_crop_pad(d):
    x = d.tensor(d.shape(1, empty=0))
    axes = d.maybe(d.axes(x.ndim))
    return d.case(x, shape=d.ints(1, 7, len(axes or x.shape)), axes=axes)
