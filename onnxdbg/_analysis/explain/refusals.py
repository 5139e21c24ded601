"""Why a runtime will not load a model whose nodes the first runtime has run."""

from functools import partial

from onnxdbg._analysis.compare import Comparison
from onnxdbg._analysis.report import Case, FindingRecord, case_of_step
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import counted
from onnxdbg._model.extract import with_only_fed_inputs
from onnxdbg._model.loading import self_contained
from onnxdbg._model.values import describe
from onnxdbg._runtimes.failures import RunFailure, TooNew, Unsupported

# onnxruntime has kernels for few operators of older opsets.
OLDEST_OPSET = 7


def refusals(nodes: Comparison, refusal: Unsupported) -> list[FindingRecord]:
    """Findings for a refused model: one for its version, or else one for each missing operator."""
    lacking: dict[str, list[tuple[StepRecord, RunFailure]]] = {}
    for step in nodes.run.steps:
        failure = nodes.verdicts[step.node.address].failure
        if isinstance(failure, Unsupported) and failure.runtime == refusal.runtime:
            lacking.setdefault(step.node.op_type, []).append((step, failure))
    leaves = [found for found in lacking.values() if not found[0][0].entered]
    head = f"{refusal.runtime} cannot load the model"
    whole = partial(_whole_case, nodes, refusal)
    if not leaves or isinstance(refusal, TooNew):
        return [FindingRecord("error", [f"{head}: {refusal.reason}."], case=whole)]
    if (opset := nodes.run.graph.opsets.get("", OLDEST_OPSET)) < OLDEST_OPSET:
        lines = [
            f"{head}: its opset {opset} is too old. The oldest is {OLDEST_OPSET}.",
            f"  {refusal}",
        ]
        return [FindingRecord("error", lines, case=whole)]
    findings = []
    for (step, failure), *others in leaves:
        op = step.op
        # A user who supplies a custom operator already knows that the runtime lacks it.
        sides = filter(None, (nodes.kernels, nodes.other.kernels))
        if op.domain and any(side.overrides(op) for side in sides):
            continue
        types = ", ".join(describe(value) for value in step.input_values.values())
        lines = [
            f"{head}: it has no kernel for {step.node} on {types or 'no input'}.",
            f"  {failure}",
        ]
        if is_deprecated := bool(op.schema and op.schema.deprecated):
            lines = [f"{head}: {step.node} uses an operator that opset {opset} no longer has."]
        if repeats := len({other.op for other, _ in others} - {op}):
            lines.append(f"  The same goes for {counted(repeats, 'more node')}.")
        case = partial(case_of_step, "error", step, nodes.subject, [failure.runtime])
        suspect = "model" if is_deprecated else None
        findings.append(FindingRecord("error", lines, (step.node,), suspect, case=case))
    return findings


def _whole_case(nodes: Comparison, refusal: Unsupported) -> Case:
    subject = nodes.subject
    sides = filter(None, (subject.against, subject.runtime))
    runtime = next(side for side in sides if side.name == refusal.runtime)
    piece = with_only_fed_inputs(self_contained(subject.model), nodes.run.inputs)
    return Case("error", piece, runtime, subject.tolerance)
