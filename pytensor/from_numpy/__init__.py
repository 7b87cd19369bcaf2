"""NumPy's functions on traced values, written over our own. `dispatch` finds the one for a call.

Each has NumPy's parameter names, and lacks the options that it does not support. One that
takes `out` only computes as its dtype requires; `dispatch` stores the result.
"""
