"""The finding for an output that does not have its declared shape."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.experiments.experiment import Experiment
from onnxdbg._analysis.probing.attempt import Attempt
from onnxdbg._analysis.probing.declared import Misdeclared, misdeclared_output
from onnxdbg._analysis.probing.parting import TwoSizes
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._engine.step import StepRecord
from onnxdbg._errors import one_line, quoted
from onnxdbg._model.dimensions import Dimension
from onnxdbg._model.editing import Editor
from onnxdbg._model.values import describe, describe_with_content

_SELECTING = ("Gather", "Slice", "Split")
_AXES_AS_INPUT = 13


def shape_finding(
    shown: Attempt, other: Attempt | None = None, dimension: Dimension | None = None
) -> FindingRecord:
    """Explains the wrong shape in `shown`. `other` ran with another size of the dimension."""
    wrong, run = shown.misdeclared, shown.run
    assert wrong is not None
    given = f"With {shown}, the" if shown.sizes and not isinstance(wrong.declared, str) else "The"
    lines, remedy = [f"{given} output {wrong.text}."], None
    steps: Sequence[StepRecord] = ()
    if other is not None and dimension is not None:
        two = TwoSizes(run, other.run, (shown.size_of(dimension), other.size_of(dimension)))
        steps, told = _cause(two, wrong, dimension)
        lines += [f"  {line}" for line in told]
        remedy = _declared_open(shown, other, dimension, two)
    elif maker := run.producers.get(run.outputs[wrong.output]):
        steps = [maker]
    return FindingRecord(
        "inconsistent",
        lines,
        tuple(step.node for step in steps),
        "model",
        value=wrong.output,
        case=partial(shown.probe.trial(run).whole_case, "shapes"),
        remedy=remedy,
        inputs=run.inputs,
    )


def how_it_drops(step: StepRecord, dimension: Dimension) -> str:
    before, after = (next(iter(one.values())) for one in (step.input_values, step.output_values))
    text = f"{step.node} is where {dimension} is lost: {describe(before)} becomes {describe(after)}"
    if not step.op.is_standard(*_SELECTING):
        return f"{text}."
    if step.op.op_type == "Gather":
        index = np.asarray(step.input_values[step.op.inputs[1]])
        axis = step.op.attributes.get("axis", 0)
        text += f". It reads only row {index.item()} of axis {axis}" if index.size == 1 else ""
    return f"{text}. A loop over {dimension} may have been unrolled at export."


def how_rank_changes(step: StepRecord, dimension: Dimension) -> str:
    text = f"The runs diverge at {step.node}, whose result changes rank with {dimension}."
    if step.op.is_standard("Squeeze"):
        return f"{text} It names no axes, and so removes every axis of size 1."
    return text


def _cause(
    two: TwoSizes, wrong: Misdeclared, dimension: Dimension
) -> tuple[Sequence[StepRecord], list[str]]:
    if wrong.axis is None and (changer := two.rank_changer()):
        return [changer], [how_rank_changes(changer, dimension)]
    maker = two.maker_of_axis(wrong.output, wrong.axis or 0)
    if maker is None or wrong.axis is None or not isinstance(wrong.declared, str):
        return [maker] if maker else [], []
    if loser := two.loser(maker):
        return list(dict.fromkeys([loser, maker])), [how_it_drops(loser, dimension)]
    line = f"Its axis {wrong.axis} gets its size from {maker.node}"
    if maker.op.is_standard("Reshape") and maker.op.inputs[1:]:
        line += f", whose shape is {describe_with_content(maker.input_values[maker.op.inputs[1]])}"
    return [maker], [f"{line}. If that is meant, the axis needs a name of its own."]


def _declared_open(
    shown: Attempt, other: Attempt, dimension: Dimension, two: TwoSizes
) -> Remedy | None:
    """The remedy for an output axis that is declared as a fixed number but is really dynamic."""
    places = [
        (position, axis)
        for position, info in enumerate(shown.run.graph.proto.output)
        for axis, track in enumerate(two.output_tracks(info.name))
        if track == two.track and axis < len(dims := info.type.tensor_type.shape.dim)
        if dims[axis].HasField("dim_value")
    ]
    return _if_it_works(_opened(shown.run, places, dimension), shown, other) if places else None


def _opened(run: Run, places: Sequence[tuple[int, int]], dimension: Dimension) -> Remedy:
    """Declares these axes as the dimension. A place is an output's position, and an axis."""

    def edit(editor: Editor) -> None:
        for position, axis in places:
            dim = editor.proto.graph.output[position].type.tensor_type.shape.dim[axis]
            dim.ClearField("dim_value")
            if dimension.symbol:
                dim.dim_param = dimension.symbol

    outputs = run.graph.outputs
    axes = " and ".join(f"axis {axis} of {quoted(outputs[at])}" for at, axis in places)
    return Remedy(f"Declare {axes} as {one_line(dimension.symbol or 'open')}.", edit)


def squeeze_named_axes(attempt: Attempt, step: StepRecord, dimension: Dimension) -> Remedy | None:
    """The remedy for a Squeeze without axes: name the axes that are 1 in both runs."""
    op, given = step.op, attempt.probe.given
    if not op.is_standard("Squeeze") or any(op.inputs[1:]) or "axes" in op.attributes:
        return None
    steps = (one.run.by_address[step.node.address] for one in (given, attempt))
    shapes = [np.asarray(one.input_values[op.inputs[0]]).shape for one in steps]
    axes = [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if sizes == (1, 1)]

    def edit(editor: Editor) -> None:
        if op.graph.opsets[""] < _AXES_AS_INPUT:
            editor.set_attribute(op, "axes", axes)
        else:
            constant = editor.constant(op, np.array(axes, np.int64), f"{op.outputs[0]}_axes")
            editor.node(op).input[1:] = [constant]

    remedy = Remedy(f"Give {step.node} the axes {axes}.", edit)
    if not axes:
        return None
    # An exporter that cannot follow the dimension through the Squeeze declares it as a number.
    run = Experiment(attempt.probe.nodes, replace(remedy, inputs=attempt.run.inputs)).run
    wrong = None if run.error else misdeclared_output(run, {})
    if wrong and wrong.axis is not None and wrong.declared == dimension.size:
        opened = _opened(run, [(run.graph.outputs.index(wrong.output), wrong.axis)], dimension)

        def both(editor: Editor) -> None:
            edit(editor)
            assert opened.edit is not None
            opened.edit(editor)

        remedy = Remedy(f"{remedy.text} {opened.text}", both)
    return _if_it_works(remedy, given, attempt)


def _if_it_works(remedy: Remedy, *attempts: Attempt) -> Remedy | None:
    for attempt in attempts:
        tried = Experiment(attempt.probe.nodes, replace(remedy, inputs=attempt.run.inputs))
        symbols = attempt.probe.open.symbols(attempt.sizes)
        if not tried.runs_through or misdeclared_output(tried.run, symbols):
            return None
    return remedy
