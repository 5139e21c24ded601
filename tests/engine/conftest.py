import pytest

from tests.support import parse


@pytest.fixture
def chain():
    return parse("""
        chain (float[3] x) => (float[3] y, float[3] doubled) <float two = {2}> {
          [scale] doubled = Mul(x, two)
          [block_relu] positive = Relu(doubled)
          [block_neg] negative = Neg(positive)
          [last] y = Add(negative, x)
        }""")


@pytest.fixture
def counting_loop():
    return parse("""
        count (int64 trips) => (int64 result, int64[?] history) <int64 zero = {0}, bool go = {1}> {
          [loop] sum, history = Loop(trips, go, zero) <body = body (
              int64 i, bool go_in, int64 total) => (bool go_out, int64 next, int64 seen) {
            [keep] go_out = Identity(go_in)
            [add] next = Add(total, i)
            [log] seen = Identity(next)
          }>
          [done] result = Neg(sum)
        }""")
