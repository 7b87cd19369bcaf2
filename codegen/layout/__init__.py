"""Chooses the order of the axes in memory between the layers of a convolutional network."""
