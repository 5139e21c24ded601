"""Which of the baseline's nodes to keep in float, in the form that converters take."""

import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels, lowest_precision
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.quantised import (
    ACCUMULATING,
    QUANTISERS,
    grid_of,
    is_quantised_type,
)
from onnxdbg._analysis.drift.effects import Effect
from onnxdbg._analysis.drift.products import is_product_type
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import protos
from onnxdbg._model.values import float_info, is_float, tensors_in

_ADVISED = 5
_FLOAT16_TOOL = "OnnxModel.convert_float_to_float16"
_BUILDER = "onnxruntime-genai"


class Kept(NamedTuple):
    """The tool that lowered the precision, if one did, and the baseline's nodes to tell it of."""

    tool: str = ""
    names: Sequence[str] = ()

    @property
    def argument(self) -> str:
        if self.tool.startswith(_BUILDER):
            return f"--extra_options {shlex.quote('nodes_to_exclude=' + ','.join(self.names))}"
        option = "node_block_list" if self.tool == _FLOAT16_TOOL else "nodes_to_exclude"
        return f"{option}={list(self.names)!r}"


def quantiser_of(both: BothModels, region: Match) -> str:
    """The tool that makes such nodes. Empty if nothing in the region is quantised."""
    flow = both.candidate
    constants = [r for step in region.steps for r in step.inputs.values() if r not in flow.varying]
    steps = [*region.steps, *flow.behind(constants, flow.varying.__contains__)]
    nodes = [node for node in _with_bodies(steps) if is_quantised_type(node.op_type)]
    if not (nodes or grid_of(flow, region.value)):
        return ""
    if any("Bnb4" in node.op_type for node in nodes):
        return "MatMulBnb4Quantizer"
    if any(a.name == "block_size" and a.i for node in nodes for a in node.attribute):
        built = flow.model.proto.producer_name == _BUILDER
        return f"{_BUILDER}'s builder" if built else "MatMulNBitsQuantizer"
    types = {step.op.op_type for step in flow.steps} | {node.op_type for node in nodes}
    dynamic = any(op_type.startswith("DynamicQuantize") for op_type in types)
    return "quantize_dynamic" if dynamic else "quantize_static"


def _with_bodies(steps: Iterable[StepRecord]) -> list[onnx.NodeProto]:
    return list(protos.nested_nodes(step.op.proto for step in steps))


def to_keep_in_float(both: BothModels, effect: Effect) -> Kept:
    steps = [step for region in effect.regions for step in region.steps]
    originals = [step for region in effect.regions for step in region.originals]
    first = effect.regions[0]
    renamed: list[str] = []
    if tool := quantiser_of(both, first):
        only_stores = steps and all(step.node.op_type in QUANTISERS for step in steps)
        # A quantiser enters the bodies of a node even if that node is excluded.
        nodes = _with_bodies(_around(both.baseline, first) if only_stores else originals)
        if not only_stores and tool != "quantize_static":
            # Only the products are quantised, and not the nodes around them.
            nodes = [node for node in nodes if is_product_type(node.op_type)] or nodes
        if any(node.op_type in ACCUMULATING for node in _with_bodies(steps)):
            # Dynamic quantisation splits a Gemm, and renames it, before it looks at this list.
            renamed = [f"{n.name}_MatMul" for n in nodes if n.op_type == "Gemm" and n.name]
    elif is_narrower(first):
        tool = _FLOAT16_TOOL
        originals = originals or _around(both.baseline, first)
        nodes = [step.op.proto for step in (*originals, *until_it_fits(both.baseline, first))]
    else:
        return Kept()
    if any(is_quantised_type(node.op_type) for node in nodes):
        return Kept()
    return Kept(tool, list(dict.fromkeys([*(node.name for node in nodes if node.name), *renamed])))


def is_narrower(region: Match) -> bool:
    return region.precision not in (None, lowest_precision([region.partner]))


def _around(baseline: Flow, region: Match) -> list[StepRecord]:
    """A value stays in float only if the nodes on both sides of it do."""
    values = [region.partner, *(ref for step in region.originals for ref in baseline.sources(step))]
    makers = [baseline.producer[ref] for ref in reversed(values) if ref in baseline.producer]
    return [*makers, *baseline.consumers.get(region.partner, ())]


def until_it_fits(baseline: Flow, region: Match) -> list[StepRecord]:
    """A value beyond the range of float16 must stay in float until a node brings it back."""
    largest = float(float_info(region.precision).max) if region.precision else math.inf
    found: dict[StepRecord, None] = {}
    pending = [region.partner]
    while pending:
        ref = pending.pop()
        floats = (np.abs(t) for t in tensors_in(ref.get()) if is_float(t.dtype))
        if any(np.any(np.isfinite(sizes) & (sizes > largest)) for sizes in floats):
            readers = [step for step in baseline.consumers.get(ref, ()) if step not in found]
            found |= dict.fromkeys(readers)
            pending += [made for step in readers for made in step.outputs.values()]
    return [step for step in baseline.steps if step in found]


def worst_few(sizes: Sequence[float]) -> int:
    """How many of the first findings come near the worst."""
    return sum(size >= sizes[0] / 10 for size in sizes[:_ADVISED])


def merged(kept: Iterable[Kept]) -> list[Kept]:
    """One list for each tool."""
    lists: dict[str, dict[str, None]] = {}
    for one in kept:
        lists.setdefault(one.tool, {}).update(dict.fromkeys(one.names))
    return [Kept(tool, list(names)) for tool, names in lists.items() if tool]


def advice(kept: Iterable[Kept]) -> Iterator[str]:
    for one in merged(kept):
        if one.names:
            yield f"To keep the worst in float, give {one.tool} {one.argument}"
        else:
            yield f"Name the baseline's nodes, so that {one.tool} can keep the worst in float."
