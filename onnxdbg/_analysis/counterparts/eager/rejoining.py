"""Finds where the two sides join again after a fault, by trying.

A value of the graph is a tensor's partner if, with that tensor put in for it, a later node gives
what PyTorch computed next. The earliest such value makes the smallest piece.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from onnxdbg._analysis.compare import Changes
from onnxdbg._analysis.counterparts.eager.following import (
    Following,
    Key,
    Partner,
    has_float_constants,
    is_size,
    with_originals,
)
from onnxdbg._analysis.counterparts.eager.matching import in_form_of
from onnxdbg._analysis.counterparts.eager.recording import Tensor, made_from
from onnxdbg._analysis.counterparts.second_model.likeness import UNLIKE
from onnxdbg._engine.execution import run_alone
from onnxdbg._engine.step import StepRecord
from onnxdbg._model import operators
from onnxdbg._model.source import module_path
from onnxdbg._model.values import Array, Ref, Value, is_float
from onnxdbg._progress import Progress
from onnxdbg._runtimes.failures import RunFailure

_MOST_CUTS = 48
# The steps that trials may run: for one cut, and for all. A large step counts as several.
_WORK_FOR_A_CUT, _WORK = 6_000, 30_000
_ELEMENTS_OF_A_STEP = 50_000
# A trial ends after so many steps, or so many of them with weights.
_STEPS_AHEAD, _WEIGHTED_AHEAD = 48, 3
# For each reason to try a tensor, so many are tried.
_FEW, _MANY = 2, 8
_SMALLEST_WEIGHT = 8


def align(following: Following, progress: Progress) -> None:
    """Adds cuts until each output agrees, or no earlier cut can be found for it."""
    settled: set[Key] = set()
    work = _WORK
    following.follow(progress)
    while len(following.cuts) < _MOST_CUTS and work > 0:
        end = next((one for one in _open_ends(following) if one[0] not in settled), None)
        if end is None:
            return
        key, step, tensors = end
        search = _Search(following, step, tensors, progress)
        cut = search.earliest_cut()
        work -= search.work
        if cut is None or cut[0] == key:
            settled.add(key)
        if cut is not None:
            following.cuts[cut[0]] = cut[1]
            following.follow(progress)


def _open_ends(following: Following) -> Iterator[tuple[Key, StepRecord, list[Tensor]]]:
    for key, partner in following.pairs.items():
        if not partner.agrees and key not in following.cuts:
            yield key, following.run.by_address[key[0]], [partner.tensor]
    if (error := following.run.error) and error.step:
        unreached = [tensor for tensor in following.ends.values() if tensor not in following.known]
        yield (error.step.node.address, ""), error.step, unreached


class _Search:
    """Among the steps and the operations that lead to one end, and have no partner."""

    def __init__(
        self, following: Following, last: StepRecord, ends: list[Tensor], progress: Progress
    ) -> None:
        self.work = 0
        self._following, self._progress = following, progress
        self._steps = following.unpaired_behind(last)
        own = {tensor for end in ends for tensor in with_originals(end)}
        self._operations = made_from(ends, (following.known - own).__contains__)
        # How many computing operations lie between a paired tensor and each that may be tried.
        self._depth: dict[Tensor, int] = {}
        for operation in self._operations:
            data = [tensor for tensor in operation.inputs if not tensor.is_weight]
            depth = max((self._depth.setdefault(tensor, 0) for tensor in data), default=0)
            made = (tensor for tensor in operation.outputs if not tensor.is_weight)
            self._depth |= dict.fromkeys(made, depth + (not operation.moves))

    def earliest_cut(self) -> tuple[Key, Partner] | None:
        tensor_of, tried = self._following.tensor_of, set[Ref]()
        for position, step in enumerate(self._steps):
            self._progress("Looking for the fault", position, len(self._steps))
            if self.work > _WORK_FOR_A_CUT:
                break
            # The node may be right, and read a value from which the graph left something out.
            for ref in step.inputs.values():
                if ref in tensor_of and ref not in tried and not self._hands_on(step, ref):
                    tried.add(ref)
                    for tensor, value in self._candidates(ref, None):
                        if found := self._joins(position, ref, tensor, value):
                            key, later, theirs = found
                            return key, Partner(later, Ref(theirs), False, (tensor_of[ref], tensor))
            if all(ref.constant for ref in step.inputs.values()):
                continue
            for name, ref in step.outputs.items():
                for tensor, value in self._candidates(ref, step):
                    if found := self._joins(position + 1, ref, tensor, value):
                        partner = self._last_to_join(position + 1, ref, tensor, found[1])
                        partner = partner or Partner(tensor, Ref(value), False)
                        return (step.node.address, name), partner
        return None

    def _last_to_join(self, start: int, ref: Ref, first: Tensor, joined: Tensor) -> Partner | None:
        """A tensor computed after `first` that also leads to `joined`, if shapes are no guide.

        A mean is the same before and after a pooling, so both tensors pass the trial. The partner
        is the later one, which the module's own mean reads.
        """
        ours = ref.get()
        if first.size == np.size(ours):  # type: ignore[arg-type]
            return None
        between = made_from([joined], lambda tensor: tensor.time <= first.time)
        later = [t for op in between for t in op.outputs if len(t.shape) == len(first.shape)]
        for tensor in reversed(later[-_MANY:]):
            maker = with_originals(tensor)[-1].maker
            if maker and not maker.moves and maker.time > first.time:
                found = self._joins(start, ref, tensor, value := in_form_of(ours, tensor))
                if found and found[1] is joined and tensor not in with_originals(joined):
                    return Partner(tensor, Ref(value), False)
        return None

    def _hands_on(self, step: StepRecord, ref: Ref) -> bool:
        """Whether it is an untrained layer that gives this input back. Any tensor would pass it."""
        results = step.outputs.values() if has_float_constants(step) else ()
        return any(_is_unchanged(self._following, one.get(), ref.get()) for one in results)

    def _candidates(self, ref: Ref, maker: StepRecord | None) -> Iterator[tuple[Tensor, Value]]:
        """Those with like numbers, those that meet the same weights or module, and the nearest."""
        ours, following = ref.get(), self._following
        if not isinstance(ours, np.ndarray) or is_size(ours) or ours.dtype.kind == "O":
            return
        gaps = following.matcher.unlikeness(ours)
        pool = [t for t in self._depth if is_float(t.array.dtype) == is_float(ours.dtype)]
        pool.sort(key=self._depth.__getitem__)
        if maker is None:
            pool = [tensor for tensor in pool if tensor is not following.tensor_of[ref]]
        fitting = _distinct([t for t in pool if t in gaps], gaps)
        alike = sorted((t for t in fitting if gaps[t] < UNLIKE), key=gaps.__getitem__)
        module = maker and following.recording.module_for(module_path(maker.op.proto))
        placed = [t for t in fitting if module and t.maker and t.maker.place.module == module]
        reshaped = [t for t in pool if t.shape != ours.shape and len(t.shape) == ours.ndim]
        if maker is None:  # another length would pass any node that sums over it
            reshaped = [tensor for tensor in reshaped if tensor.size == ours.size]
        reshaped.sort(key=lambda t: np.count_nonzero(np.subtract(t.shape, ours.shape)) > 1)
        many = _MANY if ours.size < _ELEMENTS_OF_A_STEP else _FEW
        chosen = [*alike[:_FEW], *placed[:_FEW], *fitting[:many], *self._by_weights(ref)]
        for tensor in dict.fromkeys(chosen):
            yield tensor, in_form_of(ours, tensor, reshaped=True)
        for tensor in reshaped[: many // 2]:
            yield tensor, in_form_of(ours, tensor)

    def _by_weights(self, ref: Ref) -> list[Tensor]:
        """What is given to the operations that have the weights of a node which reads this."""
        readers = (step for step in self._steps if ref in step.inputs.values())
        weights = [w for step in readers for w in _weights_of(step)]
        found = [
            operation
            for operation in self._operations
            for tensor in operation.inputs
            if tensor.is_weight and not operation.moves
            if any(_may_be_the_same(weight, tensor) for weight in weights)
        ]
        given = [tensor for operation in found for tensor in operation.inputs if tensor.varies]
        return [*given[:_FEW], *given[-1:]]

    def _joins(
        self, start: int, ref: Ref, tensor: Tensor, value: Value
    ) -> tuple[Key, Tensor, Value] | None:
        """The first value that agrees thanks to the change, and was not merely moved from it."""
        following = self._following
        changes: Changes = {ref: Ref(value)}
        computed: set[Ref] = set()
        steps = weighted = 0
        for step in self._steps[start:]:
            if changes.keys().isdisjoint(step.inputs.values()):
                continue
            steps, weighted = steps + 1, weighted + bool(_weights_of(step))
            if steps > _STEPS_AHEAD or weighted > _WEIGHTED_AHEAD:
                break
            self.work += 1 + np.size(value) // _ELEMENTS_OF_A_STEP  # type: ignore[arg-type]
            inputs = {name: changes.get(one, one) for name, one in step.inputs.items()}
            outputs = None
            with suppress(RunFailure):
                outputs = run_alone(step.node, inputs, following.run.leaves).outputs
            if outputs is None:
                break
            changes |= {step.outputs[n]: made for n, made in outputs.items() if n in step.outputs}
            moves = step.op.op_type in operators.DATA_MOVEMENT or step.op.op_type == "Cast"
            is_evidence = not (moves and computed.isdisjoint(step.inputs.values()))
            computed.update(step.outputs.values() if is_evidence else ())
            for name, made in outputs.items():
                key, ours = (step.node.address, name), made.get()
                if _is_all_nan(ours):  # which any node gives that reads a NaN
                    continue
                if not step.node.frame and (end := following.ends.get(name)):
                    if following.matcher.agree(ours, theirs := in_form_of(ours, end)):
                        return key, end, theirs
                elif is_evidence and not is_size(ours) and (found := following.matcher.find(ours)):
                    later, theirs = found
                    is_new = later not in following.known and later.time > tensor.time
                    if is_new and not _is_unchanged(following, ours, value):
                        return key, later, theirs
        return None


def _is_all_nan(value: Value) -> bool:
    is_tensor = isinstance(value, np.ndarray) and is_float(value.dtype) and value.size > 0
    return is_tensor and bool(np.isnan(np.asarray(value)).all())


def _is_unchanged(following: Following, result: Value, given: Value) -> bool:
    """A Relu gives any positive tensor back, which shows nothing."""
    result, given = np.asarray(result), np.asarray(given)
    same_size = result.size == given.size
    return same_size and following.matcher.agree(result, given.reshape(result.shape))


def _distinct(tensors: Sequence[Tensor], gaps: dict[Tensor, float]) -> list[Tensor]:
    """Without the reshaped views of earlier ones, which are as far from our value."""
    seen: dict[object, Tensor] = {}
    for tensor in tensors:
        is_view = tensor.maker is not None and tensor.maker.moves
        seen.setdefault(gaps[tensor] if is_view or gaps[tensor] not in seen else tensor, tensor)
    return list(seen.values())


def _weights_of(step: StepRecord) -> list[Array]:
    constants = (ref.get() for ref in step.inputs.values() if ref.constant)
    arrays = (one for one in constants if isinstance(one, np.ndarray) and is_float(one.dtype))
    return [array for array in arrays if array.size >= _SMALLEST_WEIGHT]


def _may_be_the_same(ours: Array, theirs: Tensor) -> bool:
    """A matrix has the same corners whether it is transposed or not."""
    if ours.size != theirs.size:
        return False
    return bool(ours.flat[0] == theirs.array.flat[0] and ours.flat[-1] == theirs.array.flat[-1])
