"""onnxruntime's own operators, each written as a function body of standard ones.

docs/operators.md lists them. Importing a module registers its operators.
"""

from onnxdbg._runtimes.microsoft import (  # noqa: F401
    attention,
    block_quantised,
    fused,
    grouped_attention,
    normalization,
    quantised,
    rotary,
)
from onnxdbg._runtimes.microsoft.block_quantised import lowered_type, quantises
from onnxdbg._runtimes.microsoft.body import Contradiction, DoesNotFit, NotCovered
from onnxdbg._runtimes.microsoft.registry import (
    body_of,
    has_body,
    input_names,
    is_default,
    leeway_of,
    objection,
)

__all__ = [
    "Contradiction",
    "DoesNotFit",
    "NotCovered",
    "body_of",
    "has_body",
    "input_names",
    "is_default",
    "leeway_of",
    "lowered_type",
    "objection",
    "quantises",
]
