"""A thin typed builder that writes LLVM IR text, shared by the kernels and the native runtime."""

from .function import Function, Variable
from .module import Module
from .struct import Record, Struct
from .types import (
    BF16,
    BOOL,
    C64,
    C128,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    PTR,
    U8,
    U16,
    U32,
    U64,
    VOID,
    Type,
    pointer,
)
from .value import Operand, Value

__all__ = [
    "BF16",
    "BOOL",
    "C64",
    "C128",
    "F16",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "PTR",
    "U8",
    "U16",
    "U32",
    "U64",
    "VOID",
    "Function",
    "Module",
    "Operand",
    "Record",
    "Struct",
    "Type",
    "Value",
    "Variable",
    "pointer",
]
