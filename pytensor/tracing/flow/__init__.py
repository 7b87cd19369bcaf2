"""Python's own loops, branches and built-in functions, on values that are known only at run time.

A function's syntax tree is rewritten so that each construct calls a hook. That runs as plain Python
on known values, and records IR on traced ones.
"""
