"""Computes at build time what depends only on constants."""
