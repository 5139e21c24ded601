"""Finds the faults of a whole model whose outputs are random, and so cannot be compared."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from onnxdbg._analysis.counterparts.optimised_graph import Rewrite, Survey
from onnxdbg._analysis.experiments.locating import located
from onnxdbg._analysis.experiments.optimiser_fault import optimiser_finding
from onnxdbg._analysis.experiments.races import unsteady, unsteady_finding
from onnxdbg._analysis.experiments.trial import Trial
from onnxdbg._analysis.report import FindingRecord

# A sentence on how optimising changes a trial's outputs. Empty if it does not.
Effect = Callable[[Trial], str]


def optimiser_fault_in(whole: Trial, survey: Survey, effect_on: Effect) -> FindingRecord | None:
    if rewrite := survey.faulty:
        return _race(whole, whole.part(rewrite.ops)) or _wrong_rewrite(whole, rewrite, effect_on)
    if survey.is_complete and not survey.draws_less:
        return None
    # No region covers the rewrites of random nodes, next to them, or in their bodies.
    drawn = replace(whole, with_drawn=True)
    # An effect alone proves no fault, since a rewrite that moves a node changes its draws.
    if not (told := effect_on(drawn)):
        return None
    for part in whole.repeatable_parts():
        if part.breaks_when_optimised():
            return _race(whole, part) or optimiser_finding(whole, told, None)
    if survey.draws_less and drawn.breaks_when_optimised():
        return optimiser_finding(drawn, told, None)
    return None


def provider_fault_in(whole: Trial, runtime: str) -> FindingRecord | None:
    """Checks the model without its random nodes, as regions miss an accelerator's fusions."""
    if not (whole.runner.is_accelerated and whole.nodes.nodes_agree):
        return None
    if not ((ops := whole.repeatable_ops()) and whole.part(ops).differs_from_nodes()):
        return None
    message = f"{runtime} gives other results for some nodes together than for each alone."
    return located(whole, "mismatch", message, among=ops)


def _race(whole: Trial, part: Trial) -> FindingRecord | None:
    seen = unsteady(part)
    return None if seen is None else unsteady_finding(whole, seen)


def _wrong_rewrite(whole: Trial, rewrite: Rewrite, effect_on: Effect) -> FindingRecord:
    """A provider may refuse the node that the pass removes. The pass is then sought on the CPU."""
    draws = any(op.address in whole.stepped.random for op in rewrite.ops)
    whole = replace(whole, with_drawn=draws)
    told, runner = effect_on(whole), whole.runner
    symptom, on_cpu = told or "That reaches an output.", runner.runtime.on_cpu()
    if on_cpu is not None and not told:
        with closing(on_cpu.open(runner.model, runner.resources)) as other:
            if (there := replace(whole, runner=other)).breaks_when_optimised():
                return optimiser_finding(there, symptom, rewrite).without_advice()
    return optimiser_finding(whole, symptom, rewrite)
