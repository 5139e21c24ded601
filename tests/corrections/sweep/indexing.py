"""Nodes that rearrange, select and scatter, and sequences."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.corrections.sweep.draw import generates

_INT64 = np.iinfo(np.int64)


@generates("Shape Size NonZero")
def inspection(d):
    return d.case(d.data(), start=d.maybe(d.int(-5, 5)), end=d.maybe(d.int(-5, 5)))


@generates("Reshape")
def reshape(d):
    x = d.data()
    shape = d.rng.permutation(np.array(x.shape, np.int64))
    if not x.size:
        return d.case(x, shape, allowzero=1) if d.has("allowzero") else d.case(x, shape=x.shape)
    if x.ndim and d.chance():
        shape[d.int(0, x.ndim - 1)] = -1
    return d.case(x, np.where((shape == x.shape) & d.chance(), 0, shape))


@generates("Flatten")
def flatten(d):
    x = d.data(1)
    return d.case(x, axis=d.pick(None, x.ndim, d.axis(x.ndim)))


@generates("Transpose")
def transpose(d):
    x = d.data()
    return d.case(x, perm=d.maybe(d.rng.permutation(x.ndim).tolist() or None))


@generates("Squeeze Unsqueeze")
def squeeze(d):
    x = d.data()
    count = d.int(1, 3)
    axes = d.axes(x.ndim + count, least=count)[:count]
    if d.op_type == "Unsqueeze":
        return d.case(x, axes=axes)
    return d.case(np.expand_dims(x, axes), axes=d.maybe(axes, 0.8))


@generates("Expand")
def expand(d):
    shape = d.shape()
    return d.case(d.tensor(d.broadcastable(shape), d.dtype()), shape=d.broadcastable(shape))


@generates("Tile")
def tile(d):
    x = d.data()
    return d.case(x, repeats=d.ints(0, 3, x.ndim))


@generates("Concat")
def concat(d):
    x = d.data(1)
    axis, shape, parts = d.axis(x.ndim), list(x.shape), [x]
    for _ in range(d.int(0, 2)):
        shape[axis] = d.int(0, 3)
        parts.append(d.tensor(shape, x.dtype))
    return d.case(*parts, axis=axis)


@generates("Split SplitToSequence")
def split(d):
    shape, sizes = d.shape(1), d.ints(0, 3, d.int(1, 3))
    axis = d.axis(len(shape))
    given = d.chance()
    shape[axis] = sum(sizes) if given else 3 * len(sizes) - d.has("num_outputs") * d.int(0, 1)
    if d.op_type == "SplitToSequence" and not given:
        sizes, given = d.int(1, 4), d.chance()
    count = len(sizes) if d.op_type == "Split" else 1
    return d.case(
        d.tensor(shape, d.dtype()),
        outputs=count,
        split=sizes if given else None,
        num_outputs=None if given else count,
        axis=axis,
        keepdims=d.flag(),
    )


@generates("Slice")
def slice_(d):
    x = d.data(1)
    axes = d.maybe(d.axes(x.ndim))
    count = len(axes or x.shape)
    starts, ends = (
        [d.pick(*d.ints(-7, 7, 6), _INT64.min, _INT64.max) for _ in range(count)] for _ in range(2)
    )
    steps = d.maybe([d.pick(1, 2, -1, -2) for _ in range(count)])
    return d.case(x, starts=starts, ends=ends, axes=axes, steps=steps)


@generates("Pad")
def pad(d):
    mode = d.pick(None, "reflect", "edge", *(["wrap"] if d.opset >= 19 else []))
    x = d.tensor(d.ints(4, 6, d.int(1, 3)), d.dtype())
    axes = d.maybe(d.axes(x.ndim)) if d.has("axes") else None
    pads = d.ints(
        d.pick(0, 0, -1), 1 if mode == "reflect" else d.pick(2, 6), 2 * len(axes or x.shape)
    )
    value = d.maybe(d.tensor((), x.dtype))
    return d.case(x, pads=pads, axes=axes, mode=mode, value=value, constant_value=value)


def _indices(d, size, shape, dtype=np.int64):
    return d.integers(-size if d.opset >= 11 else 0, size - 1, shape, dtype)


@generates("Gather")
def gather(d):
    x = d.data(1, empty=0)
    axis = d.axis(x.ndim)
    return d.case(x, _indices(d, x.shape[axis], d.shape(0, 2), d.dtype(1)), axis=axis)


def _reduction(d, x):
    if not d.has("reduction") or x.dtype.kind not in "fiu":
        return None
    return d.pick(None, "add", "mul", *(["max", "min"] if d.opset >= 18 else []))


@generates("GatherElements Scatter ScatterElements")
def elements(d):
    x = d.data(1, empty=0)
    axis, reduction = d.axis(x.ndim), _reduction(d, x)
    shape = [d.int(1, size) for size in x.shape]
    indices = _indices(d, x.shape[axis], shape, d.dtype(1))
    if d.has("updates") and not reduction:  # Then no index may repeat.
        indices = np.argsort(d.tensor(shape), axis) - d.pick(0, x.shape[axis]) * (d.opset >= 11)
    return d.case(x, indices, updates=d.tensor(shape, x.dtype), axis=axis, reduction=reduction)


@generates("GatherND")
def gather_nd(d):
    x = d.data(1, empty=0)
    batch = d.int(0, x.ndim - 1) if d.has("batch_dims") else 0
    shape = [*x.shape[:batch], *d.shape(0, 2)]
    columns = [_indices(d, size, shape) for size in x.shape[batch : d.int(batch + 1, x.ndim)]]
    return d.case(x, np.stack(columns, -1), batch_dims=batch)


@generates("ScatterND")
def scatter_nd(d):
    x = d.data(1, empty=0)
    depth, reduction = d.int(1, x.ndim), _reduction(d, x)
    places = math.prod(x.shape[:depth])
    flat = d.rng.choice(places, d.int(0, min(places, 6)), replace=bool(reduction))
    indices = np.stack(np.unravel_index(flat, x.shape[:depth]), -1)
    indices -= d.pick(0, np.array(x.shape[:depth]))
    return d.case(x, indices, d.tensor([len(flat), *x.shape[depth:]], x.dtype), reduction=reduction)


@generates("TensorScatter")
def tensor_scatter(d):
    count, mode = d.int(1, 3), d.pick(None, "circular")
    starts = d.maybe(d.integers(0, 7 if mode else 5 - count, 2))
    return d.case(d.tensor([2, 3, 5, 2]), d.tensor([2, 3, count, 2]), starts, mode=mode)


@generates("TopK")
def top_k(d):
    x = np.round(d.data(1, empty=0))
    axis = d.axis(x.ndim)
    k = d.int(0 if d.has("K") else 1, x.shape[axis])
    return d.case(x, outputs=2, k=k, K=[k], axis=axis, largest=d.flag())


@generates("OneHot")
def one_hot(d):
    index_type, depth_type, value_type = d.pick(
        (np.int64, np.int64, np.float32),
        (np.int64, np.int64, np.int64),
        (np.int64, np.int64, object),
        (np.float32, np.float32, np.float32),
        (np.int32, np.float32, np.int32),
    )
    indices = d.uniform(-6 if d.opset >= 11 else 0, 6, d.shape(1, 3)).astype(index_type)
    depth = d.uniform(1, 5, d.pick([], [1])).astype(depth_type)
    return d.case(indices, depth, d.tensor([2], value_type), axis=d.maybe(d.axis(indices.ndim + 1)))


@generates("Compress")
def compress(d):
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    size = x.size if axis is None else x.shape[axis]
    return d.case(x, d.tensor([d.int(0, size)], np.bool_), axis=axis)


@generates("Unique")
def unique(d):
    x = d.data(1, 3)
    x = np.round(x) + 0 if x.dtype.kind == "f" else x
    # Empty slices along an axis can abort onnxruntime's process.
    axis = d.maybe(d.axis(x.ndim)) if x.size else None
    return d.case(x, outputs=d.int(1, 4), axis=axis, sorted=d.flag())


@generates("Trilu")
def trilu(d):
    return d.case(d.data(2), k=d.maybe(d.int(-6, 6)), upper=d.flag())


@generates("EyeLike")
def eye_like(d):
    return d.case(d.data(2, 2), k=d.maybe(d.int(-6, 6)), dtype=d.maybe(TensorProto.INT64))


@generates("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(d.tensor([1], d.pick(np.float16, np.int64, np.bool_)))
    return d.case(np.array(d.shape(), np.int64), value=d.maybe(value))


@generates("ReverseSequence")
def reverse_sequence(d):
    x, time = d.data(2, empty=0), d.int(0, 1)
    lengths = d.integers(0, x.shape[time], x.shape[1 - time])
    return d.case(x, lengths, time_axis=time, batch_axis=1 - time)


@generates("ConcatFromSequence SequenceAt SequenceErase SequenceInsert SequenceLength")
def sequence(d):
    shape, count, new_axis = d.shape(1, 3), d.int(1, 3), d.flag()
    position = np.array(d.int(-count, count - (not d.has("tensor"))), d.pick(np.int32, np.int64))
    return d.case(
        [d.tensor(shape) for _ in range(count)],
        tensor=d.tensor(shape),
        position=d.maybe(
            position.reshape(d.pick((), (1,))), 1 if d.op_type == "SequenceAt" else 0.8
        ),
        axis=d.axis(len(shape) + bool(new_axis)),
        new_axis=new_axis,
    )
