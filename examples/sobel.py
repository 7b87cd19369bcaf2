"""A Sobel filter with reflected edges. It is plain NumPy, but for the decorator."""

import numpy as np

import opkiln.pytensor as pt


@pt.op("f32[h, w]")
def sobel(image):
    """The size of the gradient at each pixel."""
    # NumPy's "symmetric" is the mode that scipy.ndimage calls "reflect".
    padded = np.pad(image, 1, mode="symmetric")
    down = padded[2:] - padded[:-2]
    across = padded[:, 2:] - padded[:, :-2]
    dy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    dx = across[:-2] + 2 * across[1:-1] + across[2:]
    return np.sqrt(dx * dx + dy * dy)


if __name__ == "__main__":
    square = np.pad(np.ones((4, 4), np.float32), 3)
    print(sobel(square).round(1))
