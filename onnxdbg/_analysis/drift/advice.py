"""Which nodes to keep in float, in the form that converters take."""

import math
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import onnx

from onnxdbg._analysis.compare import Changes
from onnxdbg._analysis.counterparts.second_model.alignment import CARRIERS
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
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators, protos
from onnxdbg._model.values import Array, Ref, float_info, frozen, is_float, tensors_in
from onnxdbg._runtimes.failures import RunFailure

_ADVISED = 5
# An error is amplified once it is this many times larger. So many nodes are run to see where.
_AMPLIFIED, _FOLLOWED = 10, 16
_FLOAT16_TOOL = "OnnxModel.convert_float_to_float16"
_BUILDER = "onnxruntime-genai"
# What a quantiser appends to the name of a node that it replaces.
_REPLACED = re.compile(r"_(quant|Q\d|Bnb4)$")


class Kept(NamedTuple):
    """The tool that lowered the precision, if one did, and the nodes to tell it of.

    It is `incomplete` if a node that belongs in the list has no name.
    """

    tool: str = ""
    names: Sequence[str] = ()
    incomplete: bool = False

    @property
    def told(self) -> str:
        more = ". The list lacks nodes that have no name, so name the baseline's nodes first."
        return f"{self.tool} {self.argument}{more if self.incomplete else ''}"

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


def to_keep_in_float(
    both: BothModels, effect: Effect, matches: Sequence[Match] = (), *, with_readers: bool = True
) -> Kept:
    """A repair has measured which readers of a result it needs, and so asks for none.

    `matches` tell what the nodes around the effect's regions have become in the candidate.
    """
    steps = [step for region in effect.regions for step in region.steps]
    originals = [step for region in effect.regions for step in region.originals]
    first = effect.regions[0]
    renamed: list[str] = []
    if tool := quantiser_of(both, first):
        only_stores = steps and all(step.node.op_type in QUANTISERS for step in steps)
        # A quantiser enters the bodies of a node even if that node is excluded.
        nodes = _with_bodies(_around(both.baseline, first) if only_stores else originals)
        lookups = _lookups(both.baseline, originals)
        if not only_stores and tool != "quantize_static":
            # Only products and tables are quantised, and not the nodes around them.
            products = [node for node in nodes if is_product_type(node.op_type)]
            nodes = products or lookups or nodes
        else:
            nodes += lookups
        if any(node.op_type in ACCUMULATING for node in _with_bodies(steps)):
            # Dynamic quantisation splits a Gemm, and renames it, before it looks at this list.
            renamed = [f"{n.name}_MatMul" for n in nodes if n.op_type == "Gemm" and n.name]
    elif is_narrower(first):
        tool = _FLOAT16_TOOL
        kept = [*(originals or _around(both.baseline, first)), *until_it_fits(both.baseline, first)]
        if with_readers and amplifies_rounding(effect):
            kept += _until_amplified(both.baseline, first)
        for region in effect.regions if with_readers else ():
            if underflows(region) or (region is first and _loses_by_rounding(first)):
                kept += _until_rounding_is_harmless(both.baseline, region)
        nodes = [step.op.proto for step in (*kept, *_for_constants(both.baseline, kept, first))]
    else:
        return Kept()
    if any(is_quantised_type(node.op_type) for node in nodes):
        return Kept()
    names = list(dict.fromkeys([*(node.name for node in nodes if node.name), *renamed]))
    beyond = set(names).difference(step.op.name for step in originals)
    around = [m for m in matches if any(step.op.name in beyond for step in m.originals)]
    for region in dict.fromkeys([*effect.regions, *around]):
        names = _as_converted(names, region, tool)
    return Kept(tool, names, tool == _FLOAT16_TOOL and not all(node.name for node in nodes))


def _lookups(baseline: Flow, steps: Sequence[StepRecord]) -> list[onnx.NodeProto]:
    """The Gathers from a table of floats. With constant indices, one lies ahead of its region."""
    constants = [r for step in steps for r in step.inputs.values() if r not in baseline.varying]
    ahead = baseline.behind(constants, baseline.varying.__contains__)
    gathers = (step for step in (*ahead, *steps) if step.op.is_standard("Gather"))
    return [step.op.proto for step in gathers if any(map(_floats, step.outputs.values()))]


def _as_converted(names: list[str], region: Match, tool: str) -> list[str]:
    """The list for a model that was optimised before it was converted, and so has other nodes.

    A node that a quantiser replaced shows the name that it had then. Any other new node may have
    been fused before the conversion or after it, so it is listed beside the baseline's.
    """
    originals = {step.op.name for step in region.originals}
    steps = [step for step in region.steps if step.op.op_type not in CARRIERS]
    before = {step.op.name: _REPLACED.sub("", step.op.name) for step in steps}
    new = {now: was for now, was in before.items() if was and was not in (*originals, *names)}
    if replaced := [was for now, was in new.items() if was != now]:
        gone = originals.difference(before.values())
        return [name for name in names if name not in gone] + replaced
    return [*names, *new] if tool in ("quantize_static", _FLOAT16_TOOL) else names


def is_narrower(region: Match) -> bool:
    return region.precision not in (None, lowest_precision([region.partner]))


def underflows(region: Match) -> bool:
    """Whether a whole row of the baseline's result is too small for the narrower type's digits."""
    if region.precision is None or not (region.unspoilt.error > 0 and is_narrower(region)):
        return False
    tiny = float(float_info(region.precision).tiny)
    peaks = (np.abs(np.atleast_1d(t)).max(-1, initial=0) for t in _floats(region.partner))
    return any(np.any((peak > 0) & (peak < tiny)) for peak in peaks)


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


def _floats(ref: Ref) -> list[Array]:
    return [tensor for tensor in tensors_in(ref.get()) if is_float(tensor.dtype)]


def _rounded(tensor: Array, region: Match) -> Array:
    with np.errstate(all="ignore"):
        return tensor.astype(region.precision).astype(tensor.dtype)


def _rounding(ref: Ref, region: Match) -> float:
    """The relative error of the value, when it is merely stored in the region's precision."""
    return max((relative_error(_rounded(t, region), t) for t in _floats(ref)), default=0.0)


def _loses_by_rounding(region: Match) -> bool:
    """Whether storing its exact result in the narrower type makes much of the region's error."""
    return 0 < region.unspoilt.error / 3 < _rounding(region.partner, region) < math.inf


def amplifies_rounding(effect: Effect) -> bool:
    """Whether a result that is as exact as its narrower type allows does far more harm later."""
    region = effect.regions[0]
    own = region.unspoilt
    return is_narrower(region) and not own.difference and 0 < _AMPLIFIED * own.error < effect.error


def _until_amplified(baseline: Flow, region: Match) -> list[StepRecord]:
    """The nodes up to one that amplifies the region's error, since their rounding does the same."""
    if not isinstance(exact := region.partner.get(), np.ndarray):
        return []
    start = _rounding(region.partner, region)
    changes: Changes = {region.partner: Ref(frozen(_rounded(exact, region)))}
    reached = (
        step for step in baseline.steps if not changes.keys().isdisjoint(step.inputs.values())
    )
    amplified: list[Ref] = []
    with suppress(RunFailure):
        for step in islice(reached, _FOLLOWED):
            baseline.rerun(step, changes)
            for ref in changes.keys() & step.outputs.values():
                if relative_error(changes[ref].get(), ref.get()) > _AMPLIFIED * start:
                    amplified.append(ref)
                    del changes[ref]
    return baseline.behind(amplified, lambda ref: ref is region.partner or ref not in changes)


def _until_rounding_is_harmless(baseline: Flow, region: Match) -> list[StepRecord]:
    """The readers of the result, and those of theirs that only move it or are still too small."""
    usual = float(float_info(region.precision).eps) if region.precision else math.inf
    found: set[StepRecord] = set()
    pending = [region.partner]
    while pending:
        for step in baseline.consumers.get(pending.pop(), ()):
            if step not in found and not step.op.is_standard("Shape", "Size"):
                found.add(step)
                moves = step.op.op_type in operators.EXACT
                made = filter(_floats, step.outputs.values())
                pending += [ref for ref in made if moves or _rounding(ref, region) > usual]
    return [step for step in baseline.steps if step in found]


def _for_constants(baseline: Flow, kept: Sequence[StepRecord], region: Match) -> list[StepRecord]:
    """The nodes that must be listed for the constants of the kept ones to stay in float.

    The converter rounds what a Constant node holds or a node makes of it, whoever reads that. It
    rounds an initializer unless all of its readers are listed.
    """

    def is_no_constant(ref: Ref) -> bool:
        return ref in baseline.varying or not _floats(ref)

    read = [ref for step in kept for ref in step.inputs.values() if not is_no_constant(ref)]
    makers = baseline.behind(read, is_no_constant)
    read += [ref for step in makers for ref in step.inputs.values() if not is_no_constant(ref)]
    stored = (ref for ref in dict.fromkeys(read) if ref not in baseline.producer)
    spoilt = [ref for ref in stored if baseline.consumers[ref][1:] and _rounding(ref, region)]
    return [*makers, *(step for ref in spoilt for step in baseline.consumers[ref])]


def worst_few(sizes: Sequence[float]) -> int:
    """How many of the first findings come near the worst."""
    return sum(size >= sizes[0] / 10 for size in sizes[:_ADVISED])


def merged(kept: Iterable[Kept]) -> list[Kept]:
    """One list for each tool."""
    lists: dict[str, Kept] = {}
    for one in kept:
        known = lists.get(one.tool, one)
        names = list(dict.fromkeys([*known.names, *one.names]))
        lists[one.tool] = Kept(one.tool, names, known.incomplete or one.incomplete)
    return [one for one in lists.values() if one.tool]


def advice(kept: Iterable[Kept]) -> Iterator[str]:
    for one in merged(kept):
        if one.names:
            yield f"To keep the worst in float, give {one.told}"
        else:
            yield f"Name the baseline's nodes, so that {one.tool} can keep the worst in float."
