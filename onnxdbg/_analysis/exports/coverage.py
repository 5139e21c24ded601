"""How much of a module was aligned with the graph."""

from onnxdbg._analysis.counterparts.eager.following import Following, with_originals
from onnxdbg._analysis.counterparts.eager.recording import Operation, layer_of, made_from
from onnxdbg._analysis.exports.weights import root_of
from onnxdbg._errors import counted, listed
from onnxdbg._model import operators


def weighted_layers(following: Following) -> dict[str, Operation]:
    """The modules whose own parameters lead to a compared output, each with its last use."""
    needed = made_from(following.ends.values(), lambda tensor: False)
    return {layer: op for op in needed for layer in _layers_of(op, following)}


def _layers_of(operation: Operation, following: Following) -> set[str]:
    roots = () if operation.moves else map(root_of, operation.inputs)
    parameters = following.recording.parameters
    return {layer_of(root) for root in roots if root.name in parameters}


def coverage(following: Following) -> str:
    """A layer is aligned if it has a piece to itself, or shares one node with others."""
    layers, aligned = weighted_layers(following), set[str]()
    known, run = following.known, following.run
    for (address, _), partner in following.pairs.items():
        operations = made_from(with_originals(partner.tensor)[-1:], known.__contains__)
        inside = [found for op in operations if op.outputs if (found := _layers_of(op, following))]
        if len(inside) > 1:
            steps = following.unpaired_behind(run.by_address[address])
            working = [s for s in steps if s.op.op_type not in operators.EXACT]
            weighted = [s for s in working if any(ref.constant for ref in s.inputs.values())]
            inside = inside if len(weighted) <= 1 else inside[-1:]
        aligned.update(*inside)
    values = counted(len(following.pairs), "value")
    if not layers:
        return f"Aligned {values} of the graph. The module has no weighted layer."
    missing = [layer or "(its own)" for layer in layers if layer not in aligned]
    count = len(layers) - len(missing)
    fate = "Not aligned" if run.error else "Judged only within larger pieces"
    rest = f" {fate}: {listed(missing, 4)}." if missing else ""
    return (
        f"Aligned {count:,} of the module's {counted(len(layers), 'weighted layer')} "
        f"({100 * count // len(layers)}%), and {values} of the graph.{rest}"
    )
