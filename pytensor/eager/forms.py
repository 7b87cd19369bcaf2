"""What the library's definitions and their callers on the CPU must agree on."""

from ...ir.dtypes import F32, F64

#: These also come in a form for rows that are not evenly spaced. Other such rows are copied first.
NESTED_REDUCTIONS, NESTED_DTYPES = ("sum", "max", "min"), (F32, F64)
