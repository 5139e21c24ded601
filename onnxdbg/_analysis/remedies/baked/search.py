"""Finds the size that a model was exported in, and makes it follow its inputs again."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxdbg._analysis.compare import Run, same
from onnxdbg._analysis.experiments.amplification import how_far
from onnxdbg._analysis.experiments.annotations import (
    annotation_remedy,
    retract_all,
    stale_annotations,
)
from onnxdbg._analysis.experiments.experiment import graph_key
from onnxdbg._analysis.explain.extra_rows import extra_rows
from onnxdbg._analysis.numerics.distances import distance
from onnxdbg._analysis.remedies.baked.adaptation import Adaptation, apply_patches, run_in
from onnxdbg._analysis.remedies.baked.guesses import export_sizes, is_credible
from onnxdbg._analysis.remedies.baked.left_alone import left_alone
from onnxdbg._analysis.remedies.baked.patches import Entries
from onnxdbg._analysis.remedies.baked.row_indices import batch_of_one
from onnxdbg._analysis.remedies.baked.rows import last_row
from onnxdbg._analysis.remedies.fault import Fault, named
from onnxdbg._analysis.remedies.size_trials import (
    GaveUp,
    SizeFault,
    SizeTrials,
    is_affordable,
    size_trials,
)
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._errors import joined
from onnxdbg._model.dimensions import Dimension, Sizes, told
from onnxdbg._model.editing import Editor

_MOST_EXPORTS = 3
# A rebuilt table may have another memory layout, so a sum over it may round differently.
_ROUNDING = 1e-5


def compute_from_input(fault: Fault) -> FindingRecord | None:
    found = SizeFault(fault)
    in_attribute = fault.step is not None and "split" in fault.step.op.attributes
    is_fixed = in_attribute or any(one and one.is_fixed for one in found.origins)
    # A Reshape with a -1 may have hidden which dimension the size comes from.
    if not (is_fixed and (found.suspects or fault.inputs.undeclared)):
        return None
    with size_trials(fault) as trials:
        working = (sizes for sizes in export_sizes(fault, found) if _works(trials, sizes))
        likeliest = itertools.islice(_distinct(working), _MOST_EXPORTS)
        exports: Iterator[_Export] = (_export(fault, found, trials, one) for one in likeliest)
        if found.knows_only_the_area:
            # A repair from the wrong sides would run and be wrong, so there is no second guess.
            sound = (one for one in exports if is_credible(fault, found, one.exported, one.run))
            exports = itertools.islice(sound, 1)
        for export in exports:
            if finding := _mended(fault, *export):
                return finding
    return None


class _Export(NamedTuple):
    """A run at the sizes `exported`. `base` has the sizes that other dimensions were given."""

    run: Run
    exported: Sizes
    base: Sizes


def _export(fault: Fault, found: SizeFault, trials: SizeTrials, exported: Sizes) -> _Export:
    exported = {one: exported[one] for one in found.dimensions if one in exported}
    base = _without_ones(found.dimensions, trials, exported)
    return _Export(run_in(fault, fault.nodes.run.graph, {**base, **exported}), exported, base)


def _distinct(guesses: Iterator[Sizes]) -> Iterator[Sizes]:
    seen: list[Sizes] = []
    for guess in guesses:
        if guess not in seen:
            seen.append(guess)
            yield guess


def _works(trials: SizeTrials, sizes: Sizes) -> bool:
    with suppress(GaveUp):
        return trials.works(sizes)
    return False


def _mended(fault: Fault, export: Run, exported: Sizes, base: Sizes) -> FindingRecord | None:
    if not fault.sizes_fit(export):
        return None
    sizes = {**base, **exported}
    plain = Adaptation(fault, export, sizes, joins_ones=False)
    if (batch := batch_of_one(exported)) is None:
        return _adapted(fault, plain, exported, base)
    fallback = None
    for adaptation in (plain, Adaptation(fault, export, sizes, joins_ones=True)):
        if (finding := _adapted(fault, adaptation, exported, base)) is None:
            continue
        row = last_row(fault, adaptation.run({**sizes, batch: batch.size}), batch)
        if row and row.agrees:
            return _with_line(finding, "Its last row agrees with that row alone in the original.")
        if adaptation is plain:
            is_mixed = row and (batch.is_named_as_batch or not batch.places[0][1])
            fallback = _with_mixed_rows(fault, finding, row.error) if row and is_mixed else finding
    return fallback


def _with_mixed_rows(fault: Fault, mended: FindingRecord, error: float) -> FindingRecord:
    differs = f"last row differs from that row alone in the original, {how_far(error)}"
    if any("DynamicQuantize" in op.op_type for op in fault.nodes.run.graph.ops):
        return _with_line(mended, f"Its {differs}. The rows share their quantisation's scales.")
    return _with_line(
        fault.finding,
        f"With its sizes computed from the input the model runs, but its {differs}. "
        "So export it again, with a dynamic batch.",
    )


def _with_line(finding: FindingRecord, line: str) -> FindingRecord:
    return replace(finding, lines=[*finding.lines, line])


def _adapted(
    fault: Fault, adaptation: Adaptation, exported: Sizes, base: Sizes
) -> FindingRecord | None:
    nodes, export, given = fault.nodes, adaptation.export, {one: one.size for one in exported}
    if (run := adaptation.adapt_to({**base, **given})) is None:
        return None
    # A constant may do no harm until the input is longer than it.
    longer = {one: one.size + size for one, size in exported.items()}
    runs, tried = [run], [given]
    if is_affordable(nodes.run, longer) and (other := adaptation.adapt_to({**base, **longer})):
        runs, tried = [run, other], [given, longer]
    if not _is_as_before(adaptation.run({**base, **exported}), export):
        return None
    doubts: list[str] = []
    if _may_be_windows(adaptation):
        double = {one: 2 * size for one, size in exported.items()}
        original = run_in(fault, nodes.run.graph, {**base, **double})
        if original.error is None and not _is_misdeclared(original):
            if more := extra_rows(export, original, exported):
                doubts = [
                    f"The original runs at {told(double)} too, but {more}. If those are meant as "
                    "windows, pad the input instead."
                ]
            elif not _is_as_before(adaptation.run({**base, **double}), original):
                return None
    experiment = fault.experiment(_remedy(adaptation, runs, exported))
    if not fault.runs_in(experiment):
        return None
    before = "runs as before" if export.random else "gives the same as before"
    lines = [
        f"With the remedy it {before} at {told(exported)}, and runs at "
        f"{' and at '.join(map(told, tried))}.",
        *doubts,
        *left_alone(adaptation, run, exported),
    ]
    lines = lines if export.error is None else lines[1:]
    return fault.fixed_at(exported).cured_by(experiment, *lines)


def _without_ones(dimensions: Sequence[Dimension], trials: SizeTrials, exported: Sizes) -> Sizes:
    """Larger sizes for the dimensions of size 1, if they work. A factor of 1 cannot be traced."""
    size = next(size for size in (3, 2, 5) if size not in exported.values() or size == 5)
    larger = {one: size for one in dimensions if one.size == 1 and one not in exported}
    return larger if larger and _works(trials, {**exported, **larger}) else {}


def _is_as_before(patched: Run, export: Run) -> bool:
    if patched.outputs.keys() != export.outputs.keys():
        return False
    steady = export.outputs.keys() - export.drawn(export.whole)
    pairs = ((patched.outputs[name], export.outputs[name]) for name in steady)
    return all(same(a, b) or distance(a.get(), b.get()).error < _ROUNDING for a, b in pairs)


def _may_be_windows(adaptation: Adaptation) -> bool:
    """Whether a patched entry may be a window size, like the 7 in [-1, 7, C], and so intended."""
    for patch in adaptation.patches.values():
        if isinstance(patch, Entries) and patch.op.is_standard("Reshape") and -1 in patch.old:
            free = patch.old.tolist().index(-1)
            step = next(step for step in adaptation.export.steps if step.op is patch.op)
            size = np.shape(np.asarray(step.output_values[patch.op.outputs[0]]))[free]
            if free + 1 in patch.sizes or (free - 1 in patch.sizes and size == 1):
                return True
    return False


def _is_misdeclared(run: Run) -> bool:
    return any(one.name in run.outputs for one in stale_annotations(run))


def _remedy(adaptation: Adaptation, runs: Sequence[Run], exported: Sizes) -> Remedy:
    export, patches = adaptation.export, adaptation.patches
    graphs = {graph_key(step.op.graph): step.op.graph for step in export.steps}
    # Annotations that hold the fixed size would be stale from now on.
    stale = [
        one._replace(graph=graphs[graph_key(one.graph)])
        for one in stale_annotations(*runs)
        if graph_key(one.graph) in graphs
    ]

    def edit(editor: Editor) -> None:
        apply_patches(patches, editor)
        retract_all(stale, editor)

    ops = {op for op, _ in patches}
    steps = {step.op: step.node for step in reversed(export.steps) if step.op in ops}
    sizes = joined(str(one) if one.symbol else f"the size of {one}" for one in exported)
    text = f"Compute {sizes} from the input in {named(list(steps.values())[::-1])}."
    return Remedy(f"{text} {annotation_remedy(stale).text}" if stale else text, edit)
