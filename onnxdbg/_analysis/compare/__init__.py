"""The pipeline behind every comparison.

It cuts a run into regions at the values that both sides have, and judges each region.
"""

from onnxdbg._analysis.compare.comparison import Comparison
from onnxdbg._analysis.compare.criterion import Criterion
from onnxdbg._analysis.compare.pipeline import (
    DROWNED,
    RANDOM,
    Counterpart,
    Pair,
    State,
    Unchecked,
    Verdict,
    compare,
    judge_region,
)
from onnxdbg._analysis.compare.region import Changes, Region
from onnxdbg._analysis.compare.run import Reusing, Run, same
