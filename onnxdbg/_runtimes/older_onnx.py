"""The nodes that `onnx.reference` gets wrong before onnx 1.24, beyond what is corrected.

Such a node is treated as one that the reference lacks. It runs as its schema function or on
onnxruntime, and so raises no false alarm.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnxdbg._model.graph import Op

_IS_OLDER = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)

# Each takes the node's attributes, and then its inputs.
_Test = Callable[..., Any]


def _always(*_: Any) -> bool:
    return True


def _reduces_nothing(given: Mapping[str, Any], x: Any, axes: Any = None) -> bool:
    return bool(given.get("noop_with_empty_axes")) and (axes is None or not axes.size)


def _attends_wrongly(given: Mapping[str, Any], q: Any, k: Any, _: Any, *optional: Any) -> bool:
    mask, past, *_ = (*optional, None, None)
    heads = (given.get("q_num_heads"), given.get("kv_num_heads"))
    grouped = q.shape[1] != k.shape[1] if q.ndim == 4 else heads[0] != heads[1]
    if grouped or (given.get("is_causal") and past is not None):
        return True
    if mask is None:
        return False
    visible = mask if mask.dtype == bool else mask > -np.inf
    return bool(given.get("softcap")) or not visible.any(axis=-1).all()


_FAULTS: dict[str, _Test] = {
    "Attention": _attends_wrongly,
    **dict.fromkeys(("CenterCropPad", "LRN"), _always),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMin"), _reduces_nothing),
    "GlobalMaxPool": lambda _, x: x.ndim != 4,
    # It takes the logarithm of a softmax, which underflows.
    "LogSoftmax": lambda _, x: x.size and np.ptp(x) > 80,
    "LpNormalization": lambda given, x: given.get("p") == 1 or not x.all(),
    "MaxUnpool": lambda _, x, indices, shape=None: shape is not None,
    "NonMaxSuppression": lambda _, *inputs: sum(np.ndim(one) > 0 for one in inputs) < 5,
    "Pad": lambda given, x, pads=None, *_: np.any(np.less(given.get("pads", pads), 0)),
    "ReverseSequence": lambda _, x, lengths: not lengths.all(),
    "Shape": lambda given, x: given.get("end", 0) < -x.ndim,
    "Unique": lambda given, x: not given.get("sorted", 1),
}


def function_is_wrong_too(op: Op) -> bool:
    return _IS_OLDER and op.is_standard("Attention")


def is_wrong_in_this_onnx(op: Op, inputs: Sequence[Any]) -> bool:
    if not _IS_OLDER or op.domain or op.op_type not in _FAULTS:
        return False
    try:
        return bool(_FAULTS[op.op_type](op.attributes, *inputs))
    except (AttributeError, TypeError):
        return False  # the node is malformed, and its kernel says how
