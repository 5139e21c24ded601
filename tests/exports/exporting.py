"""Small modules and their exports. Import it only after `pytest.importorskip("torch")`."""

import linecache
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

import onnxdbg


class Net(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(8, 8), middle, nn.Linear(8, 4)

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


class Export(NamedTuple):
    module: nn.Module
    path: Path
    inputs: dict

    def compared(self, **options):
        return onnxdbg.compare_models(*self, **options)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def export(folder, module, traced=None, later=None, *, dynamo=False, axes=(0,), **options):
    """Traces on one tensor. The inputs to compare on are larger, and have more rows."""
    if traced is None:
        traced, later = randn(3, 8), randn(5, 8, seed=1) * 4 if later is None else later
    dynamic = {axis: f"n{axis}" for axis in axes}
    if dynamo:
        options |= {"dynamic_shapes": (dynamic,), "verbose": False}
    else:
        options |= {"dynamic_axes": {"x": dynamic}}
    path = folder / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (traced,), path, input_names=["x"], dynamo=dynamo, **options)
    return Export(module, path, {"x": (traced if later is None else later).numpy()})


def line_of(finding):
    return linecache.getline(finding.source.file, finding.source.line)


def without_metadata(model):
    """As a file from another tool, in which no name tells of a module."""
    graph, renamed = model.graph, {"": ""}
    renamed |= {value.name: value.name for value in graph.input}

    def rename(name):
        return renamed.setdefault(name, f"v{len(renamed)}")

    for number, node in enumerate(graph.node):
        node.name, node.doc_string = f"n{number}", ""
        del node.metadata_props[:]
        node.input[:], node.output[:] = map(rename, node.input), map(rename, node.output)
    for value in (*graph.initializer, *graph.output, *graph.value_info):
        value.name = rename(value.name)
    return model
