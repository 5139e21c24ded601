"""A seeded differential sweep: random valid nodes on the reference and on onnxruntime."""

from tests.corrections.sweep import (  # noqa: F401
    indexing,
    layers,
    ml,
    pointwise,
    quantized,
    spatial,
)
