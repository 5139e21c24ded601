"""The remedy for positions that start again in each turn."""

from contextlib import closing
from functools import partial

import numpy as np

from onnxdbg._analysis.generation.close_look import CloseLook
from onnxdbg._analysis.generation.decoding import prompt_of, untouched
from onnxdbg._analysis.generation.parting import Origin
from onnxdbg._analysis.generation.screen import Screen
from onnxdbg._analysis.report import Remedy
from onnxdbg._analysis.subject import Subject
from onnxdbg._errors import quoted
from onnxdbg._model.decoder import Cache
from onnxdbg._model.editing import Editor
from onnxdbg._model.values import onnx_dtype
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure

# Logits that come this much nearer to the pass's need no look at the nodes.
_CLEARLY_NEARER = 50


def offset_remedy(
    origin: Origin, turn: int, screen: Screen, subject: Subject, progress: Progress
) -> Remedy | None:
    """It adds the cache's length, and so leaves the prompt's results as they are."""
    prompt, op = screen.prompt, origin.step.op
    growing = [c for c in prompt.decoder.caches if c.axis is not None and not c.is_made_once]
    offset = prompt.span(turn)[0]
    if not (turn and growing) or origin.ours.dtype == bool or "function" in origin.step.node.frame:
        return None
    if not np.array_equal(origin.ours + offset, origin.expected):
        return None
    text = (
        f"Add the length of the cache {quoted(growing[0].past)} to what {origin.step.node} gives."
    )
    remedy = Remedy(text, partial(_add_length, origin, growing[0]))
    changed = remedy.applied_to(subject)
    with untouched(changed) as call:
        again = Screen(prompt_of(changed), call, screen.criterion, screen.last + 1, progress)
        if again.failure or again.failure_of_pass or op.outputs.count(origin.name) != 1:
            return None
        before, after = (
            max(one.choices[t].error for t in one.suspects or [one.last]) for one in (screen, again)
        )
        is_near = not again.suspects or after * _CLEARLY_NEARER < before
        return remedy if is_near or _only_rounding(again, changed, progress) else None


def _only_rounding(screen: Screen, subject: Subject, progress: Progress) -> bool:
    """The check that made the finding. A quantised model's logits differ even if it is healthy."""
    with closing(subject.kernels()) as kernels:
        try:
            return CloseLook(screen, subject.model.graph, kernels, progress).first_parting() is None
        except RunFailure:
            return False


def _add_length(origin: Origin, cache: Cache, editor: Editor) -> None:
    op, name = origin.step.op, origin.name
    shape = editor.before(op, "Shape", [cache.past], "cache_shape")
    axis = editor.constant(op, np.array(cache.axis), "cache_axis")
    length = editor.before(op, "Gather", [shape, axis], "cache_length")
    if origin.ours.dtype != np.int64:
        length = editor.before(op, "Cast", [length], "offset", to=onnx_dtype(origin.ours.dtype))
    local = editor.node(op).output[op.outputs.index(name)] = editor.new_name(f"{name}_in_turn")
    editor.after(op, "Add", [local, length], name)
