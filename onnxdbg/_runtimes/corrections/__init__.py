"""Operators that replace upstream's where those break the specification, are missing or are slow.

docs/operators.md lists them. Importing a module registers its kernels.
"""

from onnxdbg._runtimes.corrections import (  # noqa: F401
    arithmetic,
    attention,
    casts,
    convolution,
    grid_sample,
    indexing,
    ml,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    regions,
    resize,
    sampling,
    sequences,
    shapes,
    signal,
    text,
)
from onnxdbg._runtimes.corrections.registry import corrected_operator

__all__ = ["corrected_operator"]
