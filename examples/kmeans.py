"""One step of k-means clustering. It is plain NumPy, but for the decorator."""

import numpy as np

import opkiln.pytensor as pt


@pt.op("f32[n, d], f32[k, d]")
def kmeans_step(points, centres):
    """The new centres, and the nearest old centre of each point. An empty cluster stays put."""
    # The (n, k, d) differences are never stored: they fuse into the sum and the argmin.
    labels = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
    members = (labels[:, None] == np.arange(centres.shape[0])).astype(points.dtype)
    counts = members.sum(0)[:, None]
    means = members.T @ points / np.maximum(counts, 1)
    return np.where(counts > 0, means, centres), labels


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(3000, 2)) + rng.choice([-5, 0, 5], (3000, 1))).astype(np.float32)
    centres = points[:3]
    for _ in range(20):
        centres, _ = kmeans_step(points, centres)
    print(centres.round(1))
