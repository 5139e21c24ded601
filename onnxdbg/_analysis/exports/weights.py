"""Whether the graph has the module's weights, however it has transposed, joined or folded them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnxdbg._analysis.counterparts.eager.following import with_originals
from onnxdbg._analysis.counterparts.eager.recording import Operation, Tensor, layer_of
from onnxdbg._analysis.exports.piece import Cause, Piece, where
from onnxdbg._analysis.numerics.distances import percent, relative_error
from onnxdbg._analysis.numerics.tolerance import coarsest, ulp
from onnxdbg._errors import quoted
from onnxdbg._model.values import Array, as_native, is_float

_ULPS_OF_FOLDING = 32
_GLANCE = 64
# ONNX has the gates of an LSTM and of a GRU in another order than PyTorch.
_GATE_ORDERS = [0, 3, 1, 2], [1, 0, 2]
ADVICE = "Export again, or load the checkpoint that the file was exported from."


def other_weights(piece: Piece) -> Cause | None:
    if piece.gap:
        return None
    constants = [a for a in piece.arrays_read(constant=True) if is_float(a.dtype) and a.size]
    operations = [op for op in piece.every_operation if op not in piece.cleared]
    stale: dict[str, str] = {}
    culprits: list[Operation] = []
    folded: dict[Tensor, str | None] = {}
    for norm in (op for op in operations if "batch_norm" in op.name):
        folded |= _folded(norm, constants)
    found = {
        weight: next((c for form in forms for c in constants if _holds(c, form.array)), None)
        for weight, forms in _forms(operations).items()
        if weight not in folded
    }
    # A constant that is one weight cannot be the stale form of another. But an exporter stores
    # the zeros or ones of an untrained layer once, for all of its weights.
    taken = {id(c) for weight, c in found.items() if c is not None and c.size == weight.size}
    spare = [c for c in constants if id(c) not in taken or (c.size > 1 and (c == c.flat[0]).all())]
    for weight, forms in _forms(operations).items():
        text = folded.get(weight)
        if weight not in folded and found[weight] is None:
            text = _stale_form(piece, weight, forms, spare)
        elif weight not in folded and _is_turned_over(piece, weight):
            text = f"{quoted(weight.name)} is transposed in the graph."
        if text:
            stale.setdefault(layer_of(weight), text)
            culprits += [op for op in operations if weight in map(root_of, op.inputs)][-1:]
    if not stale:
        return None
    place = culprits[0].place
    layer = next(iter(stale))
    place = place if place.module == layer else replace(place, module=layer, kind="")
    text = f"The weights of {where(place)} are not those in the graph."
    return Cause(text, place.source, tuple(stale), [*stale.values()], ADVICE, stale)


def root_of(tensor: Tensor) -> Tensor:
    """The parameter or buffer, if it is a view of one."""
    while tensor.is_weight and tensor.maker:
        tensor = tensor.maker.inputs[0]
    return tensor


def _forms(operations: Sequence[Operation]) -> dict[Tensor, list[Tensor]]:
    """Each weight, with what is computed from weights alone, as an exporter may have done."""
    forms: dict[Tensor, list[Tensor]] = {}
    roots: dict[Tensor, list[Tensor]] = {}
    for operation in operations:
        for tensor in operation.inputs:
            if (root := root_of(tensor)).name and is_float(root.array.dtype):
                roots[tensor] = [root]
                forms.setdefault(root, [root])
        if not any(tensor.varies for tensor in operation.inputs):
            made_of = [root for tensor in operation.inputs for root in roots.get(tensor, ())]
            for tensor in operation.outputs:
                roots[tensor] = made_of
                for root in made_of if len(with_originals(tensor)) == 1 else ():
                    if len(set(made_of)) == 1 or tensor.size >= root.size:
                        forms[root].append(tensor)
    return forms


def _holds(constant: Array, weight: Array) -> bool:
    """Whether it has all the weight's numbers in any order, or is itself a part of the weight."""
    with np.errstate(over="ignore"):
        ours, theirs = as_native(constant), as_native(weight.astype(constant.dtype, copy=False))
    if ours.size == theirs.size and any(np.array_equal(ours, f) for f in (theirs, theirs.T)):
        return True
    small, large = sorted((ours.ravel(), theirs.ravel()), key=np.size)
    if small.size == large.size:
        glance = small[:: max(small.size // _GLANCE, 1)]
        return bool(np.isin(glance, large).all() and np.array_equal(np.sort(small), np.sort(large)))
    is_part = large.size % small.size == 0 and (small.size > 1 or theirs.size == 1)
    is_part &= ours.size > theirs.size or bool(np.ptp(small))
    return is_part and bool(np.isin(small[:_GLANCE], large).all() and np.isin(small, large).all())


def _is_turned_over(piece: Piece, weight: Tensor) -> bool:
    """A square matrix of a linear layer fits either way, and only one is right."""
    readers = piece.following.recording.readers.get(weight, ())
    if len(weight.shape) != 2 or any(op.function != "linear" for op in readers):
        return False
    for step in (one for one in piece.suspects if one.op.is_standard("Gemm", "MatMul")):
        ours = np.asarray(step.inputs[step.op.inputs[1]].get())
        ours = ours if step.op.attributes.get("transB") else ours.T
        if np.array_equal(ours, weight.array.T) and not np.array_equal(ours, weight.array):
            return True
    return False


def _stale_form(
    piece: Piece, weight: Tensor, forms: Sequence[Tensor], spare: Sequence[Array]
) -> str | None:
    rivals = [
        (_distance(c, f.array), n) for f in forms for n, c in enumerate(spare) if c.size == f.size
    ]
    if not rivals:
        joined = any(c.size > weight.size > 1 and c.size % weight.size == 0 for c in spare)
        is_plain = not np.ptp(as_native(weight.array))  # ones or zeros may have been left out
        return f"{quoted(weight.name)} is not in the graph." if joined and not is_plain else None
    error, number = min(rivals)
    rival = spare[number]
    if error <= _ULPS_OF_FOLDING * ulp(coarsest(rival.dtype, weight.array.dtype) or rival.dtype):
        return None
    if weight.size == 1:
        return f"{quoted(weight.name)} is {weight.array.item():.6g}, and {rival.item():.6g} there."
    if np.isfinite(as_native(rival)).all() != np.isfinite(as_native(weight.array)).all():
        side = "module" if np.isfinite(as_native(rival)).all() else "graph"
        return f"{quoted(weight.name)} has NaN or Inf in the {side} only."
    others = (one for one in piece.following.recording.weights.values() if one.size == rival.size)
    if np.ptp(as_native(rival)) and any(_distance(rival, one.array) == 0 for one in others):
        return None  # the graph runs another layer here
    return f"{quoted(weight.name)} differs from the graph's by {percent(error)}."


def _distance(ours: Array, theirs: Array) -> float:
    """Of two with the same size."""
    ours, theirs = (as_native(one).astype(np.float32, copy=False) for one in (ours, theirs))
    forms = [theirs, theirs.T]
    forms += [
        theirs.reshape(len(order), -1)[order]
        for order in _GATE_ORDERS
        if theirs.ndim and not len(theirs) % len(order)
    ]
    return min(relative_error(ours.ravel(), form.ravel()) for form in forms)


def _folded(norm: Operation, constants: Sequence[Array]) -> dict[Tensor, str | None]:
    """A verdict on the weights of a BatchNorm and the layer before it, if the graph joins them."""
    layer, tensors = norm.inputs[0].maker, norm.operands
    given = list(_weights_read(layer)) if layer else []
    if not given or "running_var" not in tensors or len(given[0].shape) < 2 or layer is None:
        return {}
    if any(_holds(constant, tensors["running_var"].array) for constant in constants):
        return {}
    kernel, *biases = given
    values = {key: as_native(one.array).astype(np.float64) for key, one in tensors.items()}
    scale = values.get("weight", 1) / np.sqrt(values["running_var"] + norm.settings["eps"])
    bias = sum(as_native(one.array) for one in biases) - values["running_mean"]
    bias = bias * scale + values.get("bias", 0)
    axis = 1 if layer.settings.get("transposed") else 0
    rivals = [constant for constant in constants if constant.size == kernel.size]
    if not rivals or kernel.shape[axis] != scale.size:
        return {}
    rows = np.moveaxis(as_native(kernel.array), axis, 0).reshape(scale.size, -1)
    ours = rivals[0] if rivals[0].shape == kernel.shape else rivals[0].T
    ours = np.moveaxis(as_native(ours).reshape(kernel.shape), axis, 0).reshape(rows.shape)
    allowed = _ULPS_OF_FOLDING * ulp(coarsest(rivals[0].dtype, kernel.array.dtype) or rows.dtype)
    verdicts: dict[Tensor, str | None] = dict.fromkeys([*given, *_weights_read(norm)])
    own, names = tensors["running_var"], quoted(norm.place.module)
    # The scale of each channel that fits best is the BatchNorm's part, and the rest the layer's.
    fitted = (ours * rows).sum(1) / np.maximum((rows * rows).sum(1), np.finfo(np.float32).tiny)
    whole = relative_error(ours, (rows * scale[:, None]).astype(np.float32))
    shifts = [_distance(one, bias) for one in constants if one.size == bias.size]
    ratio = (fitted / np.where(scale == 0, 1, scale))[(scale != 0) & rows.any(1)]
    is_scaled = (
        whole > allowed and np.ptp(ratio) < allowed * 8 and min(shifts, default=0) <= allowed
    )
    if is_scaled or relative_error(ours, (rows * fitted[:, None]).astype(np.float32)) > allowed:
        verdicts[kernel] = (
            f"With {names} folded in, {quoted(kernel.name)} differs from the graph's by "
            f"{percent(whole)}."
        )
    elif whole > allowed:
        verdicts[own] = (
            f"The graph has it folded into {quoted(layer_of(kernel))}, with scales that differ by "
            f"{percent(whole)}. Those come from its weight, running_var and eps."
        )
    elif min(shifts, default=0) > allowed:
        also = f", and from {quoted(biases[0].name)}" if biases else ""
        verdicts[own] = (
            f"The graph has it folded into {quoted(layer_of(kernel))}, with a bias that differs "
            f"by {percent(min(shifts))}. That comes from its bias and running_mean{also}."
        )
    return verdicts


def _weights_read(operation: Operation) -> Iterator[Tensor]:
    """The largest first."""
    roots = (root_of(tensor) for tensor in operation.inputs if tensor.is_weight)
    yield from sorted(roots, key=lambda tensor: -len(tensor.shape))
