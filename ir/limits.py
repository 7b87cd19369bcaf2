"""How big a program may be. Each limit is far above real use, and is checked before the work."""

#: Operations in one function, those in its loops included.
MAX_OPERATIONS = 100_000
#: Loops within loops.
MAX_NESTING = 16
#: The results of one operation: so the states of a loop, together with what it stacks.
MAX_RESULTS = 1024
