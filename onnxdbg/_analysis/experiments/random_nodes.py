"""Says which nodes draw random numbers, and how far those move the outputs."""

from dataclasses import replace

from onnxdbg._analysis.experiments.amplification import how_far
from onnxdbg._analysis.experiments.trial import Trial
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._errors import listed
from onnxdbg._model import operators
from onnxdbg._model.values import describe
from onnxdbg._runtimes.failures import RunFailure
from onnxdbg._runtimes.untouched import Untouched

_NODES_NAMED = 4


def random_note(whole: Trial, untouched: Untouched) -> str:
    """A note on the random nodes, with their effect if the model ran more than once."""
    steps = reversed(whole.stepped.steps)
    first_draws = {s.op: s.node for s in steps if operators.is_random(s.op, s.inputs)}
    nodes = list(map(str, reversed(first_draws.values())))
    more = f" and {len(nodes) - _NODES_NAMED} more" if nodes[_NODES_NAMED:] else ""
    head = f"The model draws random numbers in {', '.join(nodes[:_NODES_NAMED])}{more}"
    if not whole.drawn:
        return f"{head}. They reach no output."
    some = f"the output {listed(sorted(whole.drawn))} is"
    note = f"{head}, so {some if whole.node_by_node else 'its outputs are'} unchecked."
    named = replace(whole, with_drawn=True).named
    first = named(untouched.outputs)
    later = [named(one) for one in untouched.later if not isinstance(one, RunFailure)]
    errors = [relative_error(one[name], first[name]) for one in later for name in whole.drawn]
    if not errors:
        return note
    if any(describe(one[name]) != describe(first[name]) for one in later for name in whole.drawn):
        return f"{note} From one run to the next even the outputs' shapes change."
    if not max(errors):
        return f"{note} In {len(later) + 1} runs of {whole.runner.name} the outputs were the same."
    return f"{note} From one run to the next the outputs move {how_far(max(errors))}."
