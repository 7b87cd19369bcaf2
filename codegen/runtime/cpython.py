"""The part of CPython's stable ABI (3.11) that the runtime uses."""

from __future__ import annotations

from ..llvm import F64, I32, I64, PTR, VOID, Function, Module, Operand, Record, Struct, Type, Value

OBJECT = Struct(references=I64, type=PTR)
METHOD = Struct(name=PTR, function=PTR, flags=I32, doc=PTR)
FASTCALL, KEYWORDS = 0x80, 0x02

_API: dict[str, tuple[Type, ...]] = {
    # name: the result's type, then the parameters'
    "Py_AddPendingCall": (I32, PTR, PTR),
    "Py_DecRef": (VOID, PTR),
    "Py_IncRef": (VOID, PTR),
    "Py_CompileString": (PTR, PTR, PTR, I32),
    "PyBytes_AsString": (PTR, PTR),
    "PyBytes_FromStringAndSize": (PTR, PTR, I64),
    "PyCapsule_GetPointer": (PTR, PTR, PTR),
    "PyCapsule_New": (PTR, PTR, PTR, PTR),
    "PyCFunction_GetFlags": (I32, PTR),
    "PyCFunction_GetFunction": (PTR, PTR),
    "PyCFunction_GetSelf": (PTR, PTR),
    "PyCFunction_NewEx": (PTR, PTR, PTR, PTR),
    "PyComplex_ImagAsDouble": (F64, PTR),
    "PyComplex_RealAsDouble": (F64, PTR),
    "PyDict_GetItem": (PTR, PTR, PTR),
    "PyDict_New": (PTR,),
    "PyDict_Next": (I32, PTR, PTR, PTR, PTR),
    "PyDict_SetItem": (I32, PTR, PTR, PTR),
    "PyDict_SetItemString": (I32, PTR, PTR, PTR),
    "PyErr_CheckSignals": (I32,),
    "PyErr_Clear": (VOID,),
    "PyErr_Fetch": (VOID, PTR, PTR, PTR),
    "PyErr_Occurred": (PTR,),
    "PyErr_Restore": (VOID, PTR, PTR, PTR),
    "PyEval_EvalCode": (PTR, PTR, PTR, PTR),
    "PyEval_RestoreThread": (VOID, PTR),
    "PyEval_SaveThread": (PTR,),
    "PyFloat_AsDouble": (F64, PTR),
    "PyList_Append": (I32, PTR, PTR),
    "PyList_New": (PTR, I64),
    "PyList_GetItem": (PTR, PTR, I64),
    "PyList_Size": (I64, PTR),
    "PyLong_AsLongLong": (I64, PTR),
    "PyLong_AsUnsignedLongLong": (I64, PTR),
    "PyLong_AsUnsignedLongLongMask": (I64, PTR),
    "PyLong_FromLongLong": (PTR, I64),
    "PyModule_AddObjectRef": (I32, PTR, PTR, PTR),
    "PyModule_Create2": (PTR, PTR, I32),
    "PyObject_Call": (PTR, PTR, PTR, PTR),
    "PyObject_GetAttr": (PTR, PTR, PTR),
    "PyObject_GetBuffer": (I32, PTR, PTR, I32),
    "PyObject_GetItem": (PTR, PTR, PTR),
    "PySequence_Contains": (I32, PTR, PTR),
    "PySlice_Unpack": (I32, PTR, PTR, PTR, PTR),
    "PySys_GetObject": (PTR, PTR),
    "PyTuple_GetItem": (PTR, PTR, I64),
    "PyTuple_New": (PTR, I64),
    "PyTuple_SetItem": (I32, PTR, I64, PTR),
    "PyTuple_Size": (I64, PTR),
    "PyType_FromSpec": (PTR, PTR),
    "PyType_GenericAlloc": (PTR, PTR, I64),
    "PyType_GetSlot": (PTR, PTR, I32),
    "PyType_IsSubtype": (I32, PTR, PTR),
    "PyUnicode_FindChar": (I64, PTR, I32, I64, I64, I32),
    "PyUnicode_FromString": (PTR, PTR),
    "PyUnicode_InternFromString": (PTR, PTR),
}


class Python:
    """Calls into the interpreter from one generated function."""

    def __init__(self, b: Function) -> None:
        self.b = b

    def __call__(self, name: str, *arguments: Operand) -> Value:
        returns, *parameters = _API[name]
        return self.b.extern(name, returns, parameters, *arguments)

    def object(self, name: str) -> Value:
        """A static object, such as `PyFloat_Type`."""
        return self.b.address(self.b.module.imported(name))

    def this_thread(self) -> Value:
        unsigned_long = Type("uint", self.b.module.system.long_bits)
        return self.b.extern("PyThread_get_thread_ident", unsigned_long, []).to(I64)

    def exception(self, name: str) -> Value:
        return self.object(f"PyExc_{name}").pointing_to(PTR).load()

    def raise_(self, exception: Value, message: Value) -> None:
        """`%s` decodes with replacement, so a message cut short in mid-character is still text."""
        self.raise_formatted(exception, "%s", message)

    def raise_formatted(self, exception: Value, format: str, *values: Value) -> None:
        text = self.b.string(format)
        self.b.extern("PyErr_Format", PTR, [PTR, PTR], exception, text, *values, variadic=True)

    def call(self, callee: Value, *arguments: Value) -> Value:
        null = self.b.const(PTR, 0)
        name = "PyObject_CallFunctionObjArgs"
        return self.b.extern(name, PTR, [PTR], callee, *arguments, null, variadic=True)

    def owned(self, object: Value) -> Value:
        self("Py_IncRef", object)
        return object

    def release(self, *objects: Value) -> None:
        """Any of them may be null."""
        for object in objects:
            self("Py_DecRef", object)

    def none(self) -> Value:
        return self.owned(self.object("_Py_NoneStruct"))

    def is_a(self, object: Value, type: Value) -> Value:
        """Exactly that type, not a subclass."""
        return OBJECT.at(object)["type"].eq(type)

    def return_if_null(self, object: Value) -> Value:
        with self.b.if_(object.eq(0), rare=True):
            self.b.return_(0)
        return object


def fastcall(module: Module, name: str) -> tuple[Python, Value, Value]:
    """Start a `METH_FASTCALL` function. Gives its arguments, and how many they are."""
    b = module.function(name, PTR, [PTR, PTR, I64])
    return Python(b), b.arguments[1].pointing_to(PTR), b.arguments[2]


def define_method(record: Record, name: str, function: Function, flags: int = FASTCALL) -> None:
    b = record.address.b
    record.set(name=b.string(name), function=b.address(function), flags=flags)
