"""Builds the candidate with some of its pieces replaced by the baseline's.

Each paired value can be had in two forms, the candidate's and the baseline's. Both are always
written, and what nothing reads is then removed. So neighbours that are both restored meet in the
baseline's precision, and a Cast or a quantiser stands only where the two models meet.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np
import onnx

from onnxdbg._analysis.grafting.pieces import Form, Piece, Pieces, ops_behind
from onnxdbg._analysis.grafting.stock import Stock
from onnxdbg._analysis.grafting.tidying import prune, rename_values, value_names
from onnxdbg._model import protos
from onnxdbg._model.graph import Op
from onnxdbg._model.grid import Grid
from onnxdbg._model.values import is_float, onnx_dtype

_FLOAT32 = np.dtype(np.float32)
# From this version on, an initializer need not be listed as an input too.
_OLDEST_IR_VERSION = 4


def grafted(stock: Stock, pieces: Pieces, restored: Collection[Piece]) -> onnx.ModelProto:
    """The inputs and outputs keep the candidate's names and types."""
    graft = _Graft(stock, pieces)
    for piece in pieces.all:
        if piece in restored:
            graft.restore(piece)
    return graft.finish()


def with_only_converted(stock: Stock, pieces: Pieces, kept: Collection[Piece]) -> onnx.ModelProto:
    """The baseline, to which only the errors of the `kept` pieces are added."""
    graft = _Graft(stock, pieces)
    for piece in pieces.all:
        if piece not in kept:
            graft.restore(piece)
        elif is_float(piece.theirs.dtype) and any(source.ours.grid for source in piece.sources):
            graft.keep_own_error(piece)
    return graft.finish()


class _Graft:
    def __init__(self, stock: Stock, pieces: Pieces) -> None:
        self._model = onnx.ModelProto()
        self._model.CopyFrom(stock.candidate)
        self._graph, self._baseline, self._pieces = self._model.graph, stock.baseline, pieces
        self._makers = {name: node for node in self._graph.node for name in node.output}
        self._weights = {tensor.name: tensor for tensor in self._graph.initializer}
        self._their_weights = {t.name: t for t in self._baseline.proto.graph.initializer}
        # A converter may remove a value and leave its annotation, which would fit no new value.
        self._taken = value_names(self._graph) | {value.name for value in self._graph.value_info}
        # Each new name, with the one that it gets in the end if that is free by then.
        self._wanted: dict[str, str] = {}
        self._as_theirs: dict[Piece, str] = {}
        self._copies: dict[Hashable, Sequence[str]] = {}
        self._same: dict[str, str] = {}
        self._functions = self._function_names()

    def restore(self, piece: Piece) -> None:
        result = self._baselines_result(piece, self._in_their_form)
        self._cut_off(piece)
        self._hand_on(piece, result)

    def keep_own_error(self, piece: Piece) -> None:
        """A piece that reads integers also suffers their rounding, which is another's doing."""

        def as_it_reads(source: Piece) -> str:
            return self._converted(source.value, source.value, source.ours, source.theirs)

        clean = self._baselines_result(piece, self._in_their_form)
        alike = self._baselines_result(piece, as_it_reads)
        ours = self._converted(self._cut_off(piece), piece.value, piece.ours, piece.theirs)
        error = self._node("Sub", [ours, alike], f"{piece.value}_error")
        self._hand_on(piece, self._node("Add", [clean, error], f"{piece.value}_alone"))

    def _baselines_result(self, piece: Piece, read: Callable[[Piece], str]) -> str:
        graph, names = self._baseline.graph, {"": ""}

        def is_given(name: str) -> bool:
            return self._pieces.standing_for(name, piece) is not None

        def named(name: str) -> str:
            if source := self._pieces.standing_for(name, piece):
                return read(source)
            return names[name] if name in names else self._weight(name)

        for op in ops_behind(graph, piece.partner, is_given):
            outputs = self._copy(op, {name: named(name) for name in op.reads})
            names |= dict(zip(op.outputs, outputs, strict=True))
        return named(piece.partner)

    def _cut_off(self, piece: Piece) -> str:
        """Gives the candidate's own result a new name, which nothing reads."""
        maker, name = self._makers[piece.value], self._new(f"{piece.value}_unused")
        maker.output[list(maker.output).index(piece.value)] = name
        return name

    def _hand_on(self, piece: Piece, result: str) -> None:
        self._as_theirs[piece] = result
        self._same[piece.value] = self._converted(result, piece.value, piece.theirs, piece.ours)
        self._graph.node.add(op_type="Identity", input=[self._same[piece.value]])
        self._graph.node[-1].output.append(piece.value)

    def finish(self) -> onnx.ModelProto:
        model = self._model
        prune(model, self._same, self._wanted)
        used = {protos.normal_domain(node.domain) for node in protos.all_nodes(model)}
        lacking = used - protos.opsets_of(model).keys()
        imports = self._baseline.proto.opset_import
        model.opset_import.extend(i for i in imports if protos.normal_domain(i.domain) in lacking)
        model.ir_version = max(model.ir_version, _OLDEST_IR_VERSION)
        return model

    def _in_their_form(self, piece: Piece) -> str:
        if piece not in self._as_theirs:
            forms = piece.ours, piece.theirs
            self._as_theirs[piece] = self._converted(piece.value, piece.value, *forms)
        return self._as_theirs[piece]

    def _weight(self, name: str) -> str:
        """An input that the candidate lacks keeps its name, and the trial then fails."""
        if (tensor := self._their_weights.get(name)) is None or tensor == self._weights.get(name):
            return name
        if name not in self._copies:
            self._copies[name] = [self._new(name)]
            self._graph.initializer.append(tensor)
            self._graph.initializer[-1].name = self._copies[name][0]
        return self._copies[name][0]

    def _copy(self, op: Op, reads: dict[str, str]) -> Sequence[str]:
        """Pieces share the constants and the shape arithmetic that they have in common."""
        if (key := (op, *reads.values())) not in self._copies:
            holder = onnx.GraphProto(node=[op.proto])
            own = value_names(holder) - reads.keys()
            rename_values(holder, reads | {name: self._new(name) for name in sorted(own)})
            self._call_their_functions(holder.node)
            self._graph.node.extend(holder.node)
            self._copies[key] = list(holder.node[0].output)
        return self._copies[key]

    def _function_names(self) -> dict[tuple[str, str], str]:
        """The candidate may have converted a function, and kept its name."""
        theirs = self._baseline.proto.functions
        if all(function in self._model.functions for function in theirs):
            return {}
        self._taken |= {function.name for function in self._model.functions}
        self._functions = {(f.domain, f.name): self._new(f.name) for f in theirs}
        for function in theirs:
            self._model.functions.append(function)
            self._model.functions[-1].name = self._functions[function.domain, function.name]
            self._call_their_functions(self._model.functions[-1].node)
        return self._functions

    def _call_their_functions(self, nodes: Sequence[onnx.NodeProto]) -> None:
        for node in protos.nested_nodes(nodes):
            node.op_type = self._functions.get((node.domain, node.op_type), node.op_type)

    def _converted(self, name: str, stem: str, source: Form, target: Form) -> str:
        if source.is_like(target):
            return name
        dtype, wanted = source.dtype, _FLOAT32 if target.grid else target.dtype
        if source.grid:
            name, dtype = self._on_grid("DequantizeLinear", name, stem, source.grid), _FLOAT32
        if dtype != wanted:
            name = self._node("Cast", [name], f"{stem}_{wanted.name}", to=onnx_dtype(wanted))
        return self._on_grid("QuantizeLinear", name, stem, target.grid) if target.grid else name

    def _on_grid(self, op_type: str, name: str, stem: str, grid: Grid) -> str:
        per_axis = {"axis": int(np.argmax(grid.scale.shape))} if grid.scale.size > 1 else {}
        inputs = [name]
        for role, array in (("scale", grid.scale), ("zero_point", grid.zero.astype(grid.dtype))):
            inputs.append(self._new(f"{stem}_{role}"))
            flat = array.reshape(-1 if per_axis else ())
            self._graph.initializer.append(onnx.numpy_helper.from_array(flat, inputs[-1]))
        return self._node(op_type, inputs, f"{stem}_{op_type}", **per_axis)

    def _node(self, op_type: str, inputs: Sequence[str], name: str, **attributes: Any) -> str:
        output = self._new(name)
        self._graph.node.append(
            onnx.helper.make_node(op_type, inputs, [output], name, **attributes)
        )
        return output

    def _new(self, wanted: str) -> str:
        name, number = wanted, 0
        while name in self._taken:
            number += 1
            name = f"{wanted}_restored{number if number > 1 else ''}"
        self._taken.add(name)
        self._wanted[name] = wanted
        return name
