"""Compares runs at other sizes with one at the export's size, and collects the patches needed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnxdbg._analysis.compare import Run
from onnxdbg._analysis.experiments.experiment import STAGE, node_key
from onnxdbg._analysis.explain.misfits import find_misfit
from onnxdbg._analysis.explain.provenance import Index, Origin, Provenance, Use
from onnxdbg._analysis.remedies.baked.earlier_shapes import EarlierShapes, shape_of
from onnxdbg._analysis.remedies.baked.patches import Entries, Parts, Quotient, SizeOf
from onnxdbg._analysis.remedies.baked.reshapes import Reshaping, fixed_entries, groups
from onnxdbg._analysis.remedies.baked.row_indices import RowIndex, batch_of_one, row_index
from onnxdbg._analysis.remedies.baked.tables import Table
from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._engine.execution import Execution, Leaves
from onnxdbg._engine.frames import Position
from onnxdbg._engine.step import StepRecord
from onnxdbg._model.dimensions import Sizes
from onnxdbg._model.editing import Editor, edited
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Array, Ref, declared_shape, frozen
from onnxdbg._runtimes.base import Outcome

Patches = dict[tuple[Op, int], Entries | Parts | Table | RowIndex]
# All Reshapes are patched in one run. Any other fixed size shows only when a later node fails, and
# so takes a run of its own.
_MOST_RUNS = 100
# Stands for the position of a patch that is applied on top of a node's others.
_ON_TOP = -1


def apply_patches(patches: Patches, editor: Editor) -> None:
    """Applies each patch once, even though every call of a function shares the patched node."""
    done = set()
    for (op, position), patch in sorted(patches.items(), key=lambda one: one[0][1] == _ON_TOP):
        if (key := (_definition(op), position)) not in done:
            done.add(key)
            patch(editor)


def _definition(op: Op) -> Hashable:
    owner = op.graph.owner
    if owner is not None and owner.function is not None:
        return owner.domain, owner.op_type, owner.proto.overload, op.number
    return owner and _definition(owner), op.graph.role, op.number


def run_in(fault: Fault, graph: Graph, sizes: Sizes, leaves: Leaves | None = None) -> Run:
    nodes, inputs = fault.nodes, fault.inputs.resized(sizes)
    execution = Execution(graph, inputs, leaves or nodes.run.leaves)
    execution.run(nodes.progress, STAGE)
    return Run(execution)


class Adaptation:
    """Collects patches for a model. `export` is its working run at the sizes `exported`.

    `joins_ones` guesses where a batch of 1 went. The caller must then check the rows.
    """

    def __init__(self, fault: Fault, export: Run, exported: Sizes, joins_ones: bool) -> None:
        self.joins_ones = joins_ones
        self.patches: Patches = {}
        self.export, self._fault, self._exported = export, fault, exported
        self._then: dict[Hashable, tuple[StepRecord, Position]] = {}
        for position, step, *_ in export.execution.moments:
            if step is not None:
                self._then.setdefault(node_key(step.op), (step, position))
        self._moved: Sizes = {}
        self.earlier = EarlierShapes(export, fault.inputs, exported)

    def adapt_to(self, sizes: Sizes) -> Run | None:
        """Adds patches until the model runs at these sizes, and returns that run.

        If that fails, it restores the earlier patches and returns None.
        """
        before = {key: replace(one, sizes=dict(one.sizes)) for key, one in self.patches.items()}  # type: ignore[arg-type]
        self._moved = {one: size for one, size in self._exported.items() if sizes[one] != size}
        for _ in range(_MOST_RUNS):
            count = self._count
            run = self.run(sizes, _Adapting(self.export.leaves, self))
            if self._count != count:
                continue  # a size can be traced through a patch only once that is in the model
            short = self._outputs_left_behind(run)
            if self._fault.sizes_fit(run) and not short:
                self._mend_row_indices(run)
                if self._count == count:
                    return run
                continue
            for name, axis in short:
                if maker := run.producers.get(run.outputs[name]):
                    self._mend(run, [(maker, name, axis)])
            if run.error and (step := run.error.step) and (misfit := find_misfit(step)):
                self._mend(run, [(step, *part) for part in misfit.parts])
                if self._count == count and step.op.is_standard("Split"):
                    self._mend_split(run, step)
            if self._count == count:
                break
        self.patches = before
        return None

    def run(self, sizes: Sizes, leaves: Leaves | None = None) -> Run:
        model = edited(self.export.model, partial(apply_patches, self.patches))
        return run_in(self._fault, model.graph, sizes, leaves)

    def shape_for(self, op: Op, values: Mapping[str, Ref]) -> Array | None:
        """The shape that a Reshape should get, or None if it has the right one."""
        if (known := self._then.get(node_key(op))) is None:
            return None
        step, after = known
        then, now = _reshaping(step.op, step.inputs), _reshaping(op, values)
        result, position = _result_shape(step), Position(after.frame, step.op.index)
        copies, exported = not op.attributes.get("allowzero"), self._moved.values()
        found: dict[int, tuple[SizeOf | Quotient, int]] = {}
        found |= self.earlier.restored(position, then, result, now, self.joins_ones)
        found |= fixed_entries(then, result, now, exported, copies, found.keys(), self.joins_ones)
        target = np.array(now.target, np.int64)
        for entry, (formula, size) in found.items():
            self._entries(step, 1).sizes.setdefault(entry, formula)
            target[entry] = size
        return target if found else None

    @property
    def _count(self) -> int:
        return sum(len(patch.sizes) for patch in self.patches.values())

    def _entries(self, step: StepRecord, position: int) -> Entries:
        ref = step.inputs[step.op.inputs[position]]
        fresh = Entries(step.op, position, np.asarray(ref.get()), ref.constant)
        entries = self.patches.setdefault((step.op, position), fresh)
        assert isinstance(entries, Entries)
        return entries

    def _outputs_left_behind(self, run: Run) -> list[tuple[str, int]]:
        """Axes that are declared to follow a dimension, and still have its size at export."""
        left = {one.symbol: size for one, size in self._moved.items() if one.symbol}
        found = []
        for name, ref in run.outputs.items():
            declared = run.graph.annotations.get(name)
            pairs = zip((declared and declared_shape(declared)) or (), shape_of(ref), strict=False)
            found += [
                (name, axis)
                for axis, (symbol, size) in enumerate(pairs)
                if isinstance(symbol, str) and left.get(symbol) == size
            ]
        return found

    def _mend(self, run: Run, parts: Sequence[tuple[StepRecord, str, int | Index]]) -> None:
        """Patches the constants that the sizes in `parts` come from."""
        provenance = Provenance(run)
        origins = [one for part in parts for one in self._origins(provenance, *part)]
        wanted = {origin.axis for origin in origins if origin.axis}
        for origin in origins:
            if origin.is_fixed and origin.use and node_key(origin.use.step.op) in self._then:
                self._patch(run, origin, partial(self._source, run, provenance, wanted))

    def _mend_row_indices(self, run: Run) -> None:
        if (batch := batch_of_one(self._moved)) is None or batch.places[0][1]:
            return
        for now in run.steps:
            known = None if now.node.frame else self._then.get(node_key(now.op))
            if patch := known and row_index(self.export, known[0], now, SizeOf(*batch.places[0])):
                self.patches.setdefault((patch.op, _ON_TOP), patch)

    def _mend_split(self, run: Run, now: StepRecord) -> None:
        """Patches parts that are equal, or that an attribute holds."""
        if (known := self._then.get(node_key(now.op))) is None:
            return
        op, axis = known[0].op, now.op.attributes.get("axis", 0)
        old = [np.asarray(part).shape[axis] for part in known[0].output_values.values()]
        # Parts of 1 come from unbind, whose number of results would have to change.
        if len(set(old)) == 1 and old[0] > 1:
            sizes = dict.fromkeys(range(len(old)), SizeOf(op.inputs[0], axis))
            self.patches.setdefault((op, 1), Parts(op, old, sizes))
        elif "split" in op.attributes and op.graph.opsets[""] >= 10 and all(old):
            sources = (self._source(run, Provenance(run), set(), now, size) for size in old)
            if len(sizes := {n: one for n, one in enumerate(sources) if one}) == 1:
                self.patches.setdefault((op, 1), Parts(op, old, sizes))

    def _origins(
        self, provenance: Provenance, step: StepRecord, name: str, target: int | Index
    ) -> Iterator[Origin]:
        """The origins of a size.

        A Reshape entry that fits its data may hide an earlier fixed size.
        """
        if isinstance(target, int) and self._is_rebuilt_table(step, name):
            yield Origin(name, constant=True, use=Use(step, name, target))
            return
        origin = provenance.follow(name, {**step.inputs, **step.outputs}[name], target, step)
        use = origin and origin.constant and origin.use
        if not (use and use.step.outputs and use.step.op.is_standard("Reshape")):
            yield from filter(None, [origin])
            return
        data = use.step.op.inputs[0]
        shape = np.shape(np.asarray(use.step.input_values[data]))
        for axes, entries in groups(shape, _result_shape(use.step)) if all(shape) else ():
            if not isinstance(use.target, int) and use.target[0] in entries:
                for axis in axes:
                    yield from self._origins(provenance, use.step, data, axis)

    def _is_rebuilt_table(self, now: StepRecord, name: str) -> bool:
        """Whether this input is a table that follows one axis already, and may need another."""
        known = self._then.get(node_key(now.op))
        if known is None or name not in now.op.inputs:
            return False
        return isinstance(self.patches.get((known[0].op, now.op.inputs.index(name))), Table)

    def _patch(self, run: Run, origin: Origin, source: "partial[SizeOf | None]") -> None:
        assert origin.use is not None
        now, name, target = origin.use
        step, _ = self._then[node_key(now.op)]
        if name not in now.op.inputs:
            return
        position = now.op.inputs.index(name)
        old = np.asarray(step.input_values[step.op.inputs[position]])
        known = self.patches.get((step.op, position))
        if isinstance(target, int):
            table = known or Table(step.op, position, old)
            if not (isinstance(table, Table) and table.can_follow(target)):
                return
            if size := source(now, old.shape[target]):
                table.follow(target, size)
                self.patches[step.op, position] = table
        elif (
            old.ndim <= 1 and _sets_a_size(step.op, position) and isinstance(known, Entries | None)
        ):
            exactly = step.op.is_standard("Reshape")
            if exactly and not _data_has_moved(step, now, target[0]):
                return
            if size := source(now, int(old[target]), exactly):
                self._entries(step, position).sizes.setdefault(target[0] if target else 0, size)

    def _source(
        self,
        run: Run,
        provenance: Provenance,
        wanted: set[tuple[str, int]],
        step: StepRecord,
        size: int,
        exactly: bool = False,
    ) -> SizeOf | None:
        """Finds an axis, visible to the node, that had `size` at export and has another now."""
        moments = run.execution.moments
        here = next((m.position for m in moments if m.step is step), moments[-1].position)
        then, now = self._then[node_key(step.op)][1].visible(), here.visible()
        moved = []
        for name in [*run.inputs, *reversed(now)]:
            if name in then and name in now and name not in step.op.outputs:
                a, b = (shape_of(values[name]) for values in (then, now))
                pairs = enumerate(zip(a, b, strict=True)) if len(a) == len(b) else ()
                moved += [(name, axis, was) for axis, (was, is_now) in pairs if was != is_now]
        moved = list(dict.fromkeys(moved))
        exported = [one for one in moved if one[2] in self._moved.values()]
        sources = [SizeOf(name, axis) for name, axis, was in moved if was == size]
        if not (sources or exactly or size < 2):
            sources = [SizeOf(n, a, size // s) for n, a, s in exported if s > 1 and not size % s]
            sources += [SizeOf(n, a, 1, size - s) for n, a, s in exported if abs(size - s) == 1]
        # Height and width may have been equal at export. The other side of the failing node tells
        # them apart.
        axes = {
            axis for one in self._moved if wanted.intersection(one.places) for axis in one.places
        }
        origins = ((one, provenance.follow(one.value, now[one.value], one.axis)) for one in sources)
        matching = (one for one, origin in origins if origin and origin.axis in axes)
        if exactly:
            return self._in_order(step, sources)
        return next(matching, None) or next(iter(sources), None)

    def _in_order(self, step: StepRecord, sources: list[SizeOf]) -> SizeOf | None:
        """Equal entries of one Reshape, such as a height and a width, take one axis each."""
        patch = self.patches.get((self._then[node_key(step.op)][0].op, 1))
        taken = list(patch.sizes.values()) if patch else []
        of_first = [one for one in sources if one.value == sources[0].value]
        return next((one for one in of_first if one not in taken), next(iter(sources), None))


class _Adapting:
    """Runs nodes, giving each Reshape its corrected shape so that the run can continue."""

    def __init__(self, leaves: Leaves, adaptation: Adaptation) -> None:
        self._leaves, self._adaptation = leaves, adaptation
        self.name, self.resources, self.overrides = leaves.name, leaves.resources, leaves.overrides

    def run(self, node: NodeRecord, values: Mapping[str, Ref]) -> Outcome:
        op = node.op
        self._adaptation.earlier.see(values)
        if op.is_standard("Reshape") and op.inputs[1:]:
            shape = self._adaptation.shape_for(op, values)
            values = values if shape is None else {**values, op.inputs[1]: Ref(frozen(shape))}
        return self._leaves.run(node, values)


# The inputs whose numbers are sizes. Indices are left out, since 6 may mean the seventh element or
# the last.
_SIZE_INPUTS = {
    **dict.fromkeys(("Expand", "Reshape", "Tile", "Split", "Range", "CenterCropPad"), 1),
    "ConstantOfShape": 0,
    "Loop": 0,
    "Slice": 2,
    "Resize": 3,
}


def _sets_a_size(op: Op, position: int) -> bool:
    return not op.domain and _SIZE_INPUTS.get(op.op_type) == position


def _data_has_moved(then: StepRecord, now: StepRecord, entry: int) -> bool:
    """Whether the data axes behind a Reshape's entry have changed size since the export."""
    a, b = (_reshaping(step.op, step.inputs).data for step in (then, now))
    pairs = groups(a, _result_shape(then)) if all(a) and len(a) == len(b) else ()
    return any(a[n] != b[n] for axes, entries in pairs if entry in entries for n in axes)


def _reshaping(op: Op, values: Mapping[str, Ref]) -> Reshaping:
    data, target = (np.asarray(values[name].get()) for name in op.inputs[:2])
    return Reshaping(data.shape, target.ravel().tolist())


def _result_shape(step: StepRecord) -> tuple[int, ...]:
    return np.asarray(step.output_values[step.op.outputs[0]]).shape
