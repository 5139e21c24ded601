"""Small models with weights, for converters to work on."""

import numpy as np
import onnx
import onnxruntime

from tests.support import normal, parse


def with_weights(text, opset=21, **weights):
    model = parse(text, opset)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array, np.float32), name)
        for name, array in weights.items()
    )
    return model


def convnet():
    model = with_weights(
        """
        convnet (float[N, 3, 12, 12] image) => (float[N, 5] scores)
        <float zero = {0}, float six = {6}>
        {
          [conv1] c1 = Conv<pads = [1, 1, 1, 1]>(image, w1, b1)
          [relu1] r1 = Relu(c1)
          [conv2] c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2, b2)
          [relu6] r2 = Clip(c2, zero, six)
          [conv3] c3 = Conv<pads = [1, 1, 1, 1]>(r2, w3)
          [skip] s = Add(c3, r1)
          [relu3] r3 = Relu(s)
          [pool] p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r3)
          [flatten] f = Flatten(p)
          [head] scores = Gemm<transB = 1>(f, w4, b4)
        }
        """,
        w1=normal(8, 3, 3, 3, seed=1) / 4,
        b1=normal(8, seed=2) / 2,
        w2=normal(8, 8, 3, 3, seed=3) / 4,
        b2=normal(8, seed=4) / 2,
        w3=normal(8, 8, 3, 3, seed=5) / 12,
        w4=normal(5, 288, seed=6) / 16,
        b4=normal(5, seed=7),
    )
    return model, {"image": normal(4, 3, 12, 12)}


def attention():
    """The second sequence starts with padding, whose rows see no key at all."""
    model = with_weights(
        """
        attention (float[B, S, 16] x, int64[B, S] mask) => (float[B, S, 16] y)
        <int64[1] one = {1}, int64[1] two = {2}, float zero = {0}, float lowest = {-3.4028235e38}>
        {
          [query] q = MatMul(x, wq)
          [key] k = MatMul(x, wk)
          [value] v = MatMul(x, wv)
          [turn] kt = Transpose<perm = [0, 2, 1]>(k)
          [scores] s = MatMul(q, kt)
          [keys] keys = Unsqueeze(mask, one)
          [rows] rows = Unsqueeze(mask, two)
          [both] both = Mul(keys, rows)
          [seen] seen = Cast<to = 9>(both)
          [bias] bias = Where(seen, zero, lowest)
          [masked] m = Add(s, bias)
          [softmax] p = Softmax(m)
          [mix] c = MatMul(p, v)
          [out] o = MatMul(c, wo)
          [shift] h = Add(o, bo)
          [residual] y = Add(h, x)
        }
        """,
        **{name: normal(16, 16, seed=n) / 4 for n, name in enumerate(("wq", "wk", "wv", "wo"), 1)},
        bo=normal(16, seed=5) / 4,
    )
    mask = np.ones((2, 6), np.int64)
    mask[1, :2] = 0
    return model, {"x": normal(2, 6, 16), "mask": mask}


def uneven():
    """One channel of a hidden layer is far larger than the rest. With two sets of samples."""
    large = np.where(np.arange(64) == 7, 100, 1)
    model = with_weights(
        """
        uneven (float[N, 32] x) => (float[N, 10] scores) {
          [embed] e = MatMul(x, w1)
          [squash] s = Tanh(e)
          [expand] h = MatMul(s, w2)
          [relu] r = Relu(h)
          [project] p = MatMul(r, w3)
          [bound] b = Tanh(p)
          [head] scores = MatMul(b, w4)
        }
        """,
        w1=normal(32, 32, seed=1) / 6,
        w2=normal(32, 64, seed=2) / 6 * large,
        w3=normal(64, 32, seed=3) / 8 / large[:, None],
        w4=normal(32, 10, seed=4) / 6,
    )
    samples = [{"x": normal(32, 32, seed=seed)} for seed in range(10, 22)]
    return model, samples[:6], samples[6:]


def error_of(baseline, candidate, samples):
    """The first output's relative error, averaged over the samples, in plain onnxruntime."""
    sources = (m if isinstance(m, str) else m.SerializeToString() for m in (baseline, candidate))
    sessions = [onnxruntime.InferenceSession(source) for source in sources]
    pairs = ([session.run(None, sample)[0] for session in sessions] for sample in samples)
    return float(np.mean([np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in pairs]))
