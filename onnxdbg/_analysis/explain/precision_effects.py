"""Reports each kind of lower precision once: where it is, its effect, and how to turn it off."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Comparison, Reusing, Verdict
from onnxdbg._analysis.compare import lower_precision as lower
from onnxdbg._analysis.compare.noise import WrappedLeaves, is_rounded
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.report import FindingRecord, case_of_step
from onnxdbg._engine.execution import Execution
from onnxdbg._errors import counted
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Ref, frozen
from onnxdbg._runtimes.base import Outcome

# Up to this relative error of the outputs, it is a note and no finding.
_HARMLESS = 0.01
_TYPES_LISTED = 5
_NARROW_OPTIONS = (
    "An option of the runtime usually asks for it, such as trtexec's --fp16 or --bf16, "
    "trt_fp16_enable, or OpenVINO's precision."
)
# For each cause: the evidence, and how to turn it off. That advice is not tried.
_WORDING = {
    lower.TF32: (
        "Rounding the factors of each product to 10 bits accounts for the difference.",
        'It should go with providers=[("CUDAExecutionProvider", {"use_tf32": 0})], or for '
        "TensorRT with its builder flag cleared.",
    ),
    lower.BFLOAT16_PRODUCTS: (
        "Rounding the factors of each product to bfloat16 accounts for the difference.",
        'On Arm it should go with config={"mlas.enable_gemm_fastmath_arm64_bfloat16": 0}, and in '
        "OpenVINO with its precision set to float32.",
    ),
    lower.IN_FLOAT16: (
        "Every compared result is a float16 number, within its rounding.",
        _NARROW_OPTIONS,
    ),
    lower.IN_BFLOAT16: (
        "Every compared result is a bfloat16 number, within its rounding.",
        _NARROW_OPTIONS,
    ),
    lower.FLOAT16_SUMS: (
        "The difference is noise, no larger than rounding each partial sum to float16 makes it.",
        "It should go if these nodes are kept in float32.",
    ),
    lower.APPROXIMATION: (
        "They are off by at most 5e-4, which WebGPU allows for Sin and Cos.",
        "It should go if these nodes stay on the CPU, as with WebGPU's forceCpuNodeNames.",
    ),
}


def precision_effects(nodes: Comparison) -> tuple[list[FindingRecord], list[str]]:
    """The findings and notes on lower precision.

    It is a finding if it harms the outputs or exceeds the user's tolerance, and otherwise a note.
    """
    findings, notes = [], []
    by_cause: dict[lower.Cause, dict[str, Verdict]] = {}
    for address, verdict in nodes.verdicts.items():
        if verdict.lowered and verdict.ours:
            by_cause.setdefault(verdict.lowered.cause, {})[address] = verdict
    for cause, verdicts in by_cause.items():
        steps = [nodes.run.by_address[address] for address in verdicts]
        worst = max(steps, key=lambda step: _own_error(verdicts[step.node.address]))
        verdict, effect = verdicts[worst.node.address], _effect(nodes, verdicts)
        assert verdict.lowered is not None
        named = {
            step.op: step.node
            for one in (*reversed(verdicts.values()), verdict)
            for step in (one.lowered.steps if one.lowered else ())
        }
        ops = sorted(named, key=lambda op: op.index)
        moves = f", and the outputs by {effect:.2g}" if effect is not None else ""
        lines = [
            f"Lower precision in {nodes.sides[verdict.lowered.side]}: {cause.name} in "
            f"{counted(len(ops), 'node')} ({_types(op.op_type for op in ops)}).",
            f"That moves {worst.node} most, by {_own_error(verdict):.2g} of its size{moves}.",
            *_WORDING[cause],
        ]
        if any(one.lowered and one.lowered.steps[1:] for one in verdicts.values()):
            lines[2] += (
                " Some nodes were judged together, so a fault of this size could hide there."
            )
        if nodes.criterion.is_automatic and (effect or 0) <= _HARMLESS:
            held = f"Whole models were compared only to {cause.precision.name} precision."
            notes.append(" ".join([*lines, held] if nodes.other.kernels else lines))
            continue
        case = partial(
            case_of_step, "mismatch", worst, nodes.subject, verdict=verdict.as_difference
        )
        first = verdict.lowered.steps[-1].op
        finding = FindingRecord(
            "mismatch",
            [lines[0], *(f"  {line}" for line in lines[1:3]), lines[3]],
            tuple(named[op] for op in dict.fromkeys([first, *ops])),
            value=next(iter(verdict.lowered.differences)),
            case=case if nodes.other.kernels else None,
            advice=lines[3:],
            effect=effect,
        )
        findings.append(finding)
    return findings, notes


def _types(op_types: Iterable[str]) -> str:
    counts = Counter(op_types)
    names = [name for name, _ in counts.most_common(_TYPES_LISTED)]
    return ", ".join([*names, "..."] if len(counts) > _TYPES_LISTED else names)


def _own_error(verdict: Verdict) -> float:
    return max(
        relative_error(verdict.theirs[n].get(), ref.get()) for n, ref in verdict.ours.items()
    )


def _effect(nodes: Comparison, verdicts: Mapping[str, Verdict]) -> float | None:
    """The output error that these nodes alone cause, so that a fault elsewhere does not count."""
    run = nodes.run
    leaves = _WithGaps(Reusing(run, lambda step: run.leaves), verdicts)
    again = Execution(run.graph, run.inputs, leaves)
    again.run(nodes.progress, "Measuring the effect of lower precision")
    if run.error or again.error:
        return None
    steady = run.outputs.keys() - run.drawn(run.whole)
    pairs = ((again.outputs[name].get(), run.outputs[name].get()) for name in steady)
    return max((relative_error(*pair) for pair in pairs), default=None)


class _WithGaps(WrappedLeaves):
    """Runs nodes, and adds to each result the gap that was measured there between the sides."""

    def __init__(self, leaves: Reusing, verdicts: Mapping[str, Verdict]) -> None:
        super().__init__(leaves)
        self._verdicts = verdicts

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        outcome = self._leaves.run(node, values)
        if (verdict := self._verdicts.get(node.address)) is None:
            return outcome
        made = dict(outcome.refs(node.op, self.resources.store))
        for name, ours in verdict.ours.items():
            made[name] = _moved([made[name], ours, verdict.theirs[name]])
        return Outcome((), outcome.runtime, 0.0, recorded=made)


def _moved(refs: Sequence[Ref]) -> Ref:
    now, ours, theirs = (ref.get() for ref in refs)
    if not (
        is_rounded(now) and is_rounded(ours) and is_rounded(theirs) and now.shape == ours.shape
    ):
        return refs[0]
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(theirs.astype(float) - ours.astype(float))
        return Ref(frozen(np.asarray(now.astype(float) + gap).astype(now.dtype)))
