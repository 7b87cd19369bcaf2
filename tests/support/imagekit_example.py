"""The example library, and the checks that its wheels must pass."""

import shutil

from folders import ROOT

USE = """
import sys
import numpy as np
import imagekit

image = np.random.default_rng(0).integers(0, 256, (301, 403, 3), np.uint8)
grey = image / 255 @ [0.2126, 0.7152, 0.0722]
edges = np.hypot(grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1])
normalised = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
np.testing.assert_allclose(imagekit.edge_strength(image), edges, atol=1e-6)
np.testing.assert_allclose(imagekit.to_network_input(image).T, normalised.swapaxes(0, 1), atol=1e-6)
np.testing.assert_equal(imagekit.bright_pixels(image, threshold=0.95), np.nonzero(grey > 0.95))
print("right", [name for name in sys.modules if name.endswith(("tracer", "codegen", "llvmlite"))])
"""
RIGHT = "right []"


def example(folder, name="imagekit"):
    return shutil.copytree(ROOT / "examples" / name, folder / name)
