"""The operators of `ai.onnx.ml`."""

from onnxdbg._runtimes.corrections.ml import features, linear, mappings, trees  # noqa: F401
