"""Attention."""

from typing import Any

from onnxdbg._model.values import Array
from onnxdbg._runtimes.corrections.registry import Call, corrects


@corrects("Attention")
def attention(
    *inputs: Array | None, call: Call, qk_matmul_output_mode: int, softcap: float, **_: Any
) -> tuple[Any, ...]:
    """In mode 0 the fourth output is the raw product of Q and K. Upstream applies `softcap`."""
    outputs = call.upstream(*inputs)
    if softcap and qk_matmul_output_mode == 0 and call.wants(3):
        return *outputs[:3], call.upstream(*inputs, softcap=0.0)[3]
    return outputs
