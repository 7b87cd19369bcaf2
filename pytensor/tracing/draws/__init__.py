"""Refuses an op that draws random numbers, which a trace would freeze into constants."""
