"""Sorting and selection: a vectorised quicksort of integer keys, and the ways to make keys."""
