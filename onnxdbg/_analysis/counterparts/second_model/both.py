"""The runs of two models, and how their values are held against each other."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnxdbg._analysis.compare import Changes, Criterion, Region
from onnxdbg._analysis.counterparts.second_model.flow import Flow
from onnxdbg._analysis.counterparts.second_model.padding import Padding
from onnxdbg._analysis.counterparts.second_model.quantised import grid_of, real_value
from onnxdbg._analysis.numerics.distances import relative_error
from onnxdbg._analysis.numerics.tolerance import Precision, coarsest
from onnxdbg._model.values import Ref, Value, as_native, element_dtype, is_float, is_integer


def lowest_precision(refs: Iterable[Ref]) -> Precision:
    return coarsest(*{element_dtype(value) for ref in refs if (value := ref.get()) is not None})


def in_one_type(a: Value, b: Value) -> tuple[Value, Value]:
    if isinstance(a, list) and isinstance(b, list) and 0 < len(a) == len(b):
        pairs = list(map(in_one_type, a, b))
        return [first for first, _ in pairs], [second for _, second in pairs]
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.dtype != b.dtype:
        both = a.dtype, b.dtype
        if all(map(is_float, both)) or all(map(is_integer, both)):
            common = np.result_type(as_native(a), as_native(b))
            return a.astype(common, copy=False), b.astype(common, copy=False)
    return a, b


@dataclass(frozen=True)
class BothModels:
    baseline: Flow
    candidate: Flow
    criterion: Criterion
    padding: Padding
    # By the baseline's name: the candidate's output, and the baseline's.
    outputs: dict[str, tuple[Ref, Ref]]

    @cached_property
    def precision(self) -> Precision:
        return lowest_precision([*self.candidate.varying, *self.baseline.varying])

    def output_values(
        self, ours: Changes | None = None, theirs: Changes | None = None
    ) -> dict[str, tuple[Value, Value]]:
        """The candidate's and the baseline's, as recorded unless they are among the changes."""
        return {
            name: (
                real_value(self.candidate, a, (ours or {}).get(a)),
                real_value(self.baseline, b, (theirs or {}).get(b)),
            )
            for name, (a, b) in self.outputs.items()
        }

    def error(self, ours: Value, theirs: Value) -> float:
        return relative_error(self.padding.zeroed(ours), self.padding.zeroed(theirs))

    def comparable(self, ours: Value, theirs: Value) -> tuple[Value, Value]:
        """Without the padding, and in one type."""
        return in_one_type(self.padding.zeroed(ours), self.padding.zeroed(theirs))

    def measurable(self, region: Region, partner: Ref, precision: Precision) -> Region:
        """A region of the baseline, for the criterion. Noise says nothing of dequantised values."""
        lowered = precision != lowest_precision([partner])
        steps = () if grid_of(self.baseline, partner) else region.steps
        return replace(region, steps=steps, precision=precision if lowered else None)

    def departs(self, name: str, ours: Value, theirs: Value) -> bool:
        """Whether two forms of an output are further apart than the tolerance allows."""
        return bool(
            self.criterion.departure(self._whole[name], name, *self.comparable(ours, theirs))
        )

    @cached_property
    def _whole(self) -> dict[str, Region]:
        whole, precision = self.baseline.whole, self.precision
        return {n: self.measurable(whole, ref, precision) for n, (_, ref) in self.outputs.items()}
