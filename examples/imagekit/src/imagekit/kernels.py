"""Each op takes an RGB image of any size."""

import opkiln.pytensor as pt

MEAN = [0.485, 0.456, 0.406]
DEVIATION = [0.229, 0.224, 0.225]


def luminance(image):
    red, green, blue = pt.unstack(pt.astype(image, pt.float32) / 255, axis=-1)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pt.op("u8[h, w, 3]")
def to_network_input(image):
    """Channels first, and normalised as networks trained on ImageNet expect."""
    scaled = pt.astype(image, pt.float32) / 255
    normalised = (scaled - pt.asarray(MEAN, pt.float32)) / pt.asarray(DEVIATION, pt.float32)
    return pt.permute_dims(normalised, (2, 0, 1))


@pt.op("u8[h, w, 3]")
def edge_strength(image):
    """The size of the luminance gradient, at each pixel that has four neighbours."""
    grey = luminance(image)
    return pt.hypot(grey[1:-1, 2:] - grey[1:-1, :-2], grey[2:, 1:-1] - grey[:-2, 1:-1])


@pt.op("u8[h, w, 3], f32")
def bright_pixels(image, threshold):
    """The rows and the columns of the pixels whose luminance, from 0 to 1, is above `threshold`."""
    return pt.nonzero(luminance(image) > threshold)
