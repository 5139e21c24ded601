"""A size that tracing lost is named at its call, and following the advice repairs the export."""

import math
from math import log

import pytest

pytest.importorskip("torch", reason="torch is missing: .ci/extras installs it")

import torch
from torch import nn

from tests.exports.exporting import export, line_of, randn

pytestmark = pytest.mark.needs("torch")


class Sized(nn.Module):
    """`advised` selects the line that follows the advice."""

    def __init__(self, body, advised=False):
        super().__init__()
        self.first, self.body, self.advised = nn.Linear(4, 4), body, advised

    def forward(self, x):
        h = self.first(x)
        return self.body(h, self.advised)


def rows(h):
    return torch.scalar_tensor(h.shape[0])


def capped_count(h, advised):
    k = rows(h).clamp(max=4).long() if advised else min(4, h.shape[0])
    return h.topk(k, dim=0)[0].mean(0)


def least_of_two_sizes(h, advised):
    length, width = h.shape
    k = rows(h).clamp(max=width).long() if advised else min(length, width)
    return h.topk(k, dim=0)[0].mean(0)


def least_divisor(h, advised):
    return h.sum(0) / (rows(h).clamp(min=4).long() if advised else max(4, h.shape[0]))


def at_most_four(count):
    return min(count, 4)


def capped_by_a_helper(h, advised):
    k = rows(h).clamp(max=4).long() if advised else at_most_four(h.shape[0])
    return h.topk(k, dim=0)[0].mean(0)


def logarithm(h, advised):
    return h * (rows(h).log() if advised else math.log(h.shape[0]))


def logarithm_of_a_length(h, advised):
    length = len(h)
    return h * (rows(h).log() if advised else log(length))


def rounded_up(h, advised):
    end = (rows(h) / 2).ceil().long() if advised else math.ceil(h.shape[0] / 2)
    return h[:end].sum(0)


def share(h, advised):
    end = (rows(h) * 0.5).long() if advised else int(h.shape[0] * 0.5)
    return h[:end].sum(0)


def as_a_float(h, advised):
    return h / (h.shape[0] if advised else float(h.shape[0]))


def as_it_is(h, advised):
    return h / h.shape[0]


def made(folder, body, traced, later, advised=False, **options):
    torch.manual_seed(0)
    module = Sized(body, advised).eval()
    return export(folder, module, randn(traced, 4), randn(later, 4, seed=1), **options)


@pytest.mark.parametrize(("traced", "later"), [(3, 7), (6, 2)])
@pytest.mark.parametrize(
    ("body", "call", "advice"),
    [
        (capped_count, "min(", "clamp() in place of min(). End with long()"),
        (least_of_two_sizes, "min(", "clamp() in place of min(). End with long()"),
        (least_divisor, "max(", "clamp() in place of max()."),
        (capped_by_a_helper, "min(", "clamp() in place of min()."),
        (logarithm, "log(", "tensor operations in place of math.log()."),
        (logarithm_of_a_length, "len(", "tensor operations in place of len() and log()."),
        (rounded_up, "ceil(", "in place of math.ceil(). End with long()"),
        (share, "int(", "in place of int(). End with long()"),
        (as_a_float, "float(", "as it is, without float()."),
    ],
)
def test_the_advice_fits_the_call_and_works(body, call, advice, traced, later, tmp_path):
    (finding,) = made(tmp_path, body, traced, later).compared().findings

    assert call in line_of(finding)
    assert ("Tracing froze" if "clamp" in advice else "baked in") in finding.message
    assert advice in finding.message
    assert "dynamic" not in finding.message
    assert not made(tmp_path, body, traced, later, advised=True).compared().findings


def test_a_frozen_min_tells_the_size_that_the_graph_takes(tmp_path):
    (finding,) = made(tmp_path, capped_count, 3, 7).compared().findings

    assert "uses 4, and the graph takes 7 from a size" in finding.message


@pytest.mark.parametrize("body", [as_a_float, as_it_is])
def test_a_fixed_axis_is_named(body, tmp_path):
    (finding,) = made(tmp_path, body, 3, 7, axes=()).compared().findings

    assert 'Export axis 0 of "x" as dynamic.' in finding.message
    assert ("without" in finding.message) == (body is as_a_float)


def test_a_min_that_takes_no_size_is_not_blamed(tmp_path):
    limits = [2, 5]

    def body(h, advised):
        return h / h.shape[0] * min(limits)

    exported = made(tmp_path, body, 3, 7)
    limits[0] = 3

    (finding,) = exported.compared().findings

    assert "min()" not in finding.message


def test_a_min_that_chooses_as_it_did_at_export_is_not_blamed(tmp_path):
    scales = [0.3]

    def body(h, advised):
        return h.sum(0) / min(40, h.shape[0]) * scales[0]

    exported = made(tmp_path, body, 3, 7)
    scales[0] = 0.7

    (finding,) = exported.compared().findings

    assert "has another value in the graph" in finding.message
