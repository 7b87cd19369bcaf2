"""`t[key]` and `t[key] = value` for a basic key, whose view is that of the ndarray."""

from __future__ import annotations

from ...ir.shapes import MAX_RANK
from ..llvm import BOOL, PTR, Function, Module, Value
from . import arrays, numbers
from .arrays import ARRAY, TENSOR_OBJECT
from .cpython import OBJECT, Python, fastcall


def define_get_item(module: Module) -> Function:
    """`get_item(tensor, key)`: the view or the scalar, or None if Python must decide."""
    py, arguments, _ = fastcall(module, "get_item")
    b, has_ellipsis = py.b, py.b.array(BOOL, 1)
    view = _view_or_return_none(arguments, has_ellipsis)
    fields, code = ARRAY.at(view), arrays.dtype_code(view)
    with b.if_(fields["rank"].ne(0) | has_ellipsis[0]):
        b.return_(arrays.wrap(view))
    with b.if_((element := arrays.new_array(code, fields["rank"], fields["shape"])).ne(0)):
        b.libc("memcpy", ARRAY.at(element)["data"], fields["data"], arrays.itemsize(code))
    py.release(view)
    scalar = py.return_if_null(arrays.wrap(py.return_if_null(element)))
    TENSOR_OBJECT.at(scalar)["is_scalar"] = 1
    b.return_(scalar)
    return b


def define_set_item(module: Module) -> Function:
    """`set_item(tensor, key, value)`: True if it has stored a number in one element.

    Otherwise it gives the view, for `view[...] = value`, or None if Python must decide.
    """
    py, arguments, _ = fastcall(module, "set_item")
    b, view = py.b, _view_or_return_none(arguments, py.b.array(BOOL, 1))
    fields = ARRAY.at(view)
    is_element = fields["rank"].eq(0) & (fields["flags"] & arrays.WRITEABLE).ne(0)
    with b.if_(is_element), b.if_(numbers.store(arguments[2], view)):
        py.release(view)
        b.return_(py.owned(py.object("_Py_TrueStruct")))
    b.return_(arrays.wrap(view))
    return b


def _view_or_return_none(arguments: Value, has_ellipsis: Value) -> Value:
    b = arguments.b
    view = b.helper("basic_view", PTR, _view, arguments[0], arguments[1], has_ellipsis)
    with b.if_(view.eq(0)):
        b.return_(Python(b).none())
    return view


def _view(b: Function, tensor: Value, key: Value, has_ellipsis: Value) -> Value:
    """An ndarray with elements; or null, with no exception set, if Python must decide."""
    py, array = Python(b), arrays.storage(tensor)
    none, ellipsis = py.object("_Py_NoneStruct"), py.object("_Py_EllipsisObject")
    is_recording = arrays.state(b)["recordings"].ne(0)
    with b.if_(array.eq(0) | TENSOR_OBJECT.at(tensor)["is_scalar"].ne(0) | is_recording):
        b.return_(0)
    is_tuple, count = py.is_a(key, py.object("PyTuple_Type")), b.variable(1)
    with b.if_(is_tuple):
        count.value = py("PyTuple_Size", key)

    def item(n: Value) -> Value:
        found = b.variable(key)
        with b.if_(is_tuple):
            found.value = py("PyTuple_GetItem", key, n)
        return found.value

    has_ellipsis[0] = False
    with b.loop(count.value) as n:
        x = item(n)
        has_ellipsis[0] |= x.eq(ellipsis)
        is_plain = py.is_a(x, py.object("PyLong_Type")) | py.is_a(x, py.object("PySlice_Type"))
        with b.if_(~(is_plain | x.eq(none) | x.eq(ellipsis))), b.if_(~_is_integer_scalar(x)):
            b.return_(0)
    # With an ellipsis, even one element is a view.
    whole, view = py("PyTuple_New", count.value + 1), b.variable(0, PTR)
    with b.if_(whole.ne(0)):
        with b.loop(count.value) as n:
            py("PyTuple_SetItem", whole, n, py.owned(item(n)))
        py("PyTuple_SetItem", whole, count.value, py.owned(ellipsis))
        view.value = py("PyObject_GetItem", array, b.select(has_ellipsis[0], key, whole))
        py.release(whole)
    with b.if_(view.value.eq(0), rare=True):
        py("PyErr_Clear")
        b.return_(0)
    rank, shape = (ARRAY.at(view.value)[name] for name in ("rank", "shape"))
    with b.if_(arrays.element_count(rank, shape).eq(0) | (rank > MAX_RANK), rare=True):
        py.release(view.value)
        b.return_(0)
    return view.value


def _is_integer_scalar(x: Value) -> Value:
    b = x.b
    found = b.variable(arrays.is_numpy_scalar(x, "integer"))
    with b.if_(OBJECT.at(x)["type"].eq(arrays.state(b)["tensor_type"])):
        with b.if_((array := arrays.storage(x)).ne(0)):
            is_scalar = TENSOR_OBJECT.at(x)["is_scalar"].ne(0)
            found.value = is_scalar & numbers.is_integer(arrays.dtype_code(array))
    return found.value
