"""Which of the baseline's nodes to keep in float, in the form that converters take."""

import math
from collections.abc import Iterator, Sequence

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
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.values import float_info, is_float, tensors_in

_ADVISED = 5
QUANTISER_OPTION, FLOAT16_OPTION = "nodes_to_exclude", "node_block_list"


def involves_quantisation(both: BothModels, region: Match) -> bool:
    flow = both.candidate
    constants = [r for step in region.steps for r in step.inputs.values() if r not in flow.varying]
    steps = [*region.steps, *flow.behind(constants, flow.varying.__contains__)]
    return any(map(is_quantised, steps)) or bool(grid_of(flow, region.value))


def to_keep_in_float(both: BothModels, effect: Effect) -> tuple[str, list[str]]:
    """The converter's option, and the baseline's nodes to give it."""
    steps = [step for region in effect.regions for step in region.steps]
    originals = [step for region in effect.regions for step in region.originals]
    first = effect.regions[0]
    names: list[str] = []
    if involves_quantisation(both, first):
        option = QUANTISER_OPTION
        if steps and all(step.node.op_type in QUANTISERS for step in steps):
            originals = _around(both.baseline, first)
        if any(step.node.op_type in ACCUMULATING for step in steps):
            # Dynamic quantisation splits a Gemm, and renames it, before it looks at this list.
            gemms = [s.node.name for s in originals if s.node.op_type == "Gemm"]
            names = [f"{name}_MatMul" for name in gemms if name]
    elif first.precision not in (None, lowest_precision([first.partner])):
        option = FLOAT16_OPTION
        originals = originals or _around(both.baseline, first)
        originals += _until_it_fits(both.baseline, first)
    else:
        return "", []
    if any(map(is_quantised, originals)):
        return "", []
    return option, list(dict.fromkeys([*(s.node.name for s in originals if s.node.name), *names]))


def _around(baseline: Flow, region: Match) -> list[StepRecord]:
    """A value stays in float only if the nodes on both sides of it do."""
    values = [region.partner, *(ref for step in region.originals for ref in baseline.sources(step))]
    makers = [baseline.producer[ref] for ref in reversed(values) if ref in baseline.producer]
    return [*makers, *baseline.consumers.get(region.partner, ())]


def _until_it_fits(baseline: Flow, region: Match) -> list[StepRecord]:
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


def advice(both: BothModels, effects: Sequence[Effect]) -> Iterator[str]:
    """One list for each converter, of the few findings that come near the worst."""
    worst = [e for e in effects[:_ADVISED] if e.error >= effects[0].error / 10]
    kept = [to_keep_in_float(both, effect) for effect in worst]
    for option, tool in (
        (QUANTISER_OPTION, "quantize_static or quantize_dynamic"),
        (FLOAT16_OPTION, "OnnxModel.convert_float_to_float16"),
    ):
        lists = [names for chosen, names in kept if chosen == option]
        if names := list(dict.fromkeys(name for each in lists for name in each)):
            yield f"To keep the worst in float, give {tool} {option}={names!r}"
        elif lists:
            yield f"Give the baseline's nodes names, so that {tool} can keep the worst in float."
