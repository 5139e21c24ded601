"""Which of the baseline's nodes to keep in float, in the form that converters take."""

import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.counterparts.second_model.baseline import Match
from onnxdbg._analysis.counterparts.second_model.both import BothModels, lowest_precision
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.quantised import (
    ACCUMULATING,
    QUANTISERS,
    grid_of,
    is_quantised,
)
from onnxdbg._analysis.drift.effects import Effect
from onnxdbg._analysis.drift.products import is_product
from onnxdbg._engine.step import StepRecord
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
    if not ((steps := list(filter(is_quantised, steps))) or grid_of(flow, region.value)):
        return ""
    if any("Bnb4" in step.node.op_type for step in steps):
        return "MatMulBnb4Quantizer"
    if any(step.node.attributes.get("block_size") for step in steps):
        built = flow.model.proto.producer_name == _BUILDER
        return f"{_BUILDER}'s builder" if built else "MatMulNBitsQuantizer"
    dynamic = any(step.node.op_type.startswith("DynamicQuantize") for step in flow.steps)
    return "quantize_dynamic" if dynamic else "quantize_static"


def to_keep_in_float(both: BothModels, effect: Effect) -> Kept:
    steps = [step for region in effect.regions for step in region.steps]
    originals = [step for region in effect.regions for step in region.originals]
    first = effect.regions[0]
    names: list[str] = []
    if tool := quantiser_of(both, first):
        if steps and all(step.node.op_type in QUANTISERS for step in steps):
            originals = _around(both.baseline, first)
        elif tool != "quantize_static":
            # Only the products are quantised, and not the nodes around them.
            originals = list(filter(is_product, originals)) or originals
        if any(step.node.op_type in ACCUMULATING for step in steps):
            # Dynamic quantisation splits a Gemm, and renames it, before it looks at this list.
            gemms = [s.node.name for s in originals if s.node.op_type == "Gemm"]
            names = [f"{name}_MatMul" for name in gemms if name]
    elif is_narrower(first):
        tool = _FLOAT16_TOOL
        originals = originals or _around(both.baseline, first)
        originals += until_it_fits(both.baseline, first)
    if not tool or any(map(is_quantised, originals)):
        return Kept()
    return Kept(
        tool, list(dict.fromkeys([*(s.node.name for s in originals if s.node.name), *names]))
    )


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
