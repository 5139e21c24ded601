"""Compares a converted model with the one that it was made from."""

from onnxdbg._analysis.two_models.entry import compare_models

__all__ = ["compare_models"]
