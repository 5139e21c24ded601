"""Moves float16 nodes to float32, from the one that overflows to where the values fit again.

Widening a single node does not help, since the Cast after it would overflow instead.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from onnxdbg._analysis.compare import Comparison, Run
from onnxdbg._analysis.compare.noise import has_float16
from onnxdbg._analysis.experiments.experiment import Experiment
from onnxdbg._analysis.explain.nonfinite import NonFinite
from onnxdbg._analysis.remedies.fault import named
from onnxdbg._analysis.remedies.true_sizes import LARGEST, TrueSizes
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import listed, quoted
from onnxdbg._model.values import holds
from onnxdbg._model.widening import Link, Widened

# Many findings may lie in one long stretch of nodes. This bounds the walk for each of them.
_LONGEST_TOLD = 100


def with_widening(nodes: Comparison, findings: Sequence[FindingRecord]) -> Sequence[FindingRecord]:
    """Adds the float32 remedy to overflow findings. All share one remedy, so it takes two runs."""
    steps = {f: nodes.run.by_address[f.nodes[0].address] for f in findings if f.kind == "nonfinite"}
    steps = {finding: step for finding, step in steps.items() if has_float16(step.outputs)}
    if not steps:
        return findings
    sizes = TrueSizes(nodes)
    steps = {finding: step for finding, step in steps.items() if sizes.is_finite_if_wide(step)}
    if not steps:
        return findings
    wide = sizes.stretch([*(step.op for step in steps.values()), *sizes.hidden_overflows()])
    widened = [nodes.run.by_address[node.address] for node in sizes.nodes_of(wide)]
    names, warning = _for_a_converter(nodes.run, widened), _clamped_constants(widened)
    experiment = Experiment(nodes, replace(_remedy(sizes, wide), keep_in_float=names))
    works, alone = _works(nodes, experiment, wide), len(steps) == 1

    def explained(finding: FindingRecord) -> FindingRecord:
        finding = _with_cause(sizes, finding.without_advice(), steps[finding])
        finding = replace(finding, lines=[*finding.lines, *warning])
        remedy, effect = experiment.remedy if works else None, sizes.effect if alone else None
        return replace(finding, remedy=remedy, effect=effect, keep_in_float=names if works else ())

    return [explained(finding) if finding in steps else finding for finding in findings]


def _for_a_converter(run: Run, widened: Sequence[StepRecord]) -> tuple[str, ...]:
    """The nodes' names, and those of their Constant nodes, which a converter would round."""
    read = (ref for step in widened for ref in step.inputs.values() if ref.constant)
    makers = filter(None, map(run.producers.get, read))
    steps = [*widened, *(step for step in makers if has_float16(step.outputs))]
    return tuple(dict.fromkeys(step.node.name for step in steps if step.node.name))


def _clamped_constants(widened: Sequence[StepRecord]) -> list[str]:
    """A warning, since no remedy can know what they were. The lowest float16 is a usual mask."""
    clamped = {
        name: None
        for step in widened
        for name, ref in step.inputs.items()
        if ref.constant and has_float16({name: ref}) and holds(lambda x: x == LARGEST, [ref])
    }
    warning = (
        f"The constant {listed(list(clamped))} holds {LARGEST:.0f}, the largest float16. If the "
        "converter clamped a larger number to that, the results stay wrong after the remedy. Then "
        "convert the original again, with keep_in_float as the node_block_list."
    )
    return [warning] if clamped else []


def _works(nodes: Comparison, experiment: Experiment, wide: Collection[Link]) -> bool:
    """Tests the remedy node by node, since a whole model on the CPU hides float16 overflows."""
    if experiment.run.error is not None and nodes.run.error is None:
        return False
    if experiment.run.error is None and not experiment.runs_through:
        return False
    known = {name for step in nodes.run.steps for name in step.outputs}
    widened = {value.name for link in wide for value in link.makes}
    found = NonFinite(experiment.run, nodes.progress)
    left = [birth for birth in found.births if found.does_harm(birth)]
    return not any(birth.name in widened or birth.name not in known for birth in left)


def _remedy(sizes: TrueSizes, wide: Collection[Link]) -> Remedy:
    text = f"Compute {named(sizes.nodes_of(wide), 8)} in float32, with Casts around."
    if ends := sorted(link.reads[0].value.name for link in wide if link.is_output):
        text += f" The output {listed(ends)} does not fit float16, and becomes float32."
    return Remedy(text, Widened(sizes.wiring, wide, sizes.half))


def _with_cause(sizes: TrueSizes, finding: FindingRecord, step: StepRecord) -> FindingRecord:
    """Adds the first overflow or underflow that led to the finding's NaN or Inf."""
    lines, nodes = list(finding.lines), finding.nodes
    if first := sizes.first_loss(step):
        how = "overflows float16" if first.overflows else "underflows to 0 in float16"
        lines[0] = f"{first.step.node} {how}, in {quoted(first.value.name)}. So {lines[0]}"
        nodes = (first.step.node, *nodes)
    elif step.op.is_standard("Cast") and (maker := sizes.first_too_large(step)):
        lines.insert(1, f"  It is in {maker.node} that the values outgrow float16.")
        nodes = (*nodes, maker.node)
    wide = sizes.stretch([step.op], limit=_LONGEST_TOLD)
    if (largest := sizes.largest_in(wide)) > LARGEST and len(wide) < _LONGEST_TOLD:
        ends = any(link.is_output for link in wide)
        until = "reach an output" if ends else f"fit again after {sizes.nodes_of(wide)[-1]}"
        lines.append(f"In float32 the values grow to {largest:.3g}, and {until}.")
    value = first.value.name if first else finding.value
    return replace(finding, lines=lines, nodes=nodes, value=value)
