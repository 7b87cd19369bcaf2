"""Three fused layers. Each is written forwards only, and `grad=True` builds its backward pass."""

import opkiln.pytensor as pt


@pt.op("f32[n, d], f32[d], f64", grad=True)
def rms_norm(x, weight, eps=1e-6):
    return x * (1 / pt.sqrt(pt.mean(x * x, axis=-1, keepdims=True) + eps)) * weight


@pt.op("f32[n, d], f32[n, d]", grad=True)
def swiglu(gate, up):
    return gate * pt.sigmoid(gate) * up


@pt.op("f32[n, classes], i64[n]", grad=True)
def cross_entropy(logits, labels):
    """The mean over all rows."""
    chosen = pt.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
    return pt.mean(pt.logsumexp(logits, axis=1) - chosen)
