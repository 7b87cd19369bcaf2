"""Watches one thread's Python code run: the values that it names, and what it calls.

Python 3.11 reports no call into Cython, to a profiler or otherwise, and hides a frame's stack. So a
trace function steps through the instructions, and looks each dotted name up again after its load.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from ....aot.provenance.reads import instructions, path_from

#: Called when a call has ended, with its result if that is known.
OnReturn = Callable[[Any], None]
_TraceFunction = Callable[[FrameType, str, Any], Any]

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "STORE_FAST_LOAD_FAST")
#: An assignment to an attribute may call a setter.
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX", "STORE_ATTR")
#: Descriptors that run no code of the user's.
_PASSIVE = (FunctionType, MemberDescriptorType, staticmethod, classmethod)
#: Stepping is slow, so we detach from code that has loaded this many names and none is new.
_BUDGET = 2_000


class _Name(NamedTuple):
    """Such as `np.random.normal` or `streams["noise"]`."""

    root: str
    is_global: bool
    path: list[list[Any]]
    #: The offset of the instruction that calls it, if one does.
    call: int | None


class _Sites(NamedTuple):
    #: By the offset of each name's last instruction.
    names: dict[int, list[_Name]]
    #: Each call's offset, with the name of its method.
    calls: dict[int, str | None]


class Observer:
    """A subclass says which frames to step through, and is told what happens in them."""

    def __init__(self) -> None:
        self._before: Any = None
        self._budgets: dict[CodeType, int] = {}

    def single_steps(self, frame: FrameType) -> bool:
        raise NotImplementedError

    def entered(self, frame: FrameType) -> OnReturn | None:
        """For a frame that is not stepped through."""

    def loaded(self, value: Any, with_attributes: bool) -> bool:
        """A value has been loaded or returned. Gives whether it holds anything new.

        `with_attributes` says that its attributes may be read with no name that we can follow.
        """
        raise NotImplementedError

    def calling(self, callee: Any, method: str | None, frame: FrameType) -> OnReturn | None:
        """`callee` is None unless the call names it. `method` is what follows its last dot.

        For `a.b = c`, they are `a` and "b=".
        """

    def may_detach(self, names: set[str], reach: list[Any]) -> bool:
        """Whether code that uses these names and values can do without being stepped through."""
        raise NotImplementedError

    def attribute(self, value: Any, name: str) -> Any:
        """None for a property, whose own frame shows its value."""
        return _attribute(value, name)

    def resume(self, frame: FrameType | None) -> None:
        """Step through the code that led to `frame` again, if we had detached."""
        while frame and not self.single_steps(frame):
            frame = frame.f_back
        if frame and frame.f_code in self._budgets:
            self._budgets[frame.f_code] = _BUDGET
            if not isinstance(frame.f_trace, _FrameTracer):
                self._step(frame, frame.f_trace)
            frame.f_trace_opcodes = True

    @contextmanager
    def observing(self) -> Iterator[None]:
        """A debugger or a coverage tool that is already there keeps getting its events."""
        self._before, hook = sys.gettrace(), self._on_call
        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this when the hook is set.
        sys.settrace(hook)
        try:
            yield
        finally:
            if sys.gettrace() == hook:
                sys.settrace(self._before)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> _TraceFunction | None:
        theirs: _TraceFunction | None = None
        if self._before:
            hook, theirs = sys.gettrace(), self._before(frame, event, argument)
            sys.settrace(hook)  # coverage.py puts itself back whenever it is called.
        if not self.single_steps(frame):
            callback = self.entered(frame)
            return _FrameTracer(self, _Sites({}, {}), callback, theirs) if callback else theirs
        if self._budgets.setdefault(frame.f_code, _BUDGET) <= 0:
            frame.f_trace = theirs  # A generator's frame may still have ours.
            return theirs
        return self._step(frame, theirs)

    def _step(self, frame: FrameType, theirs: _TraceFunction | None) -> _TraceFunction:
        stepper = _FrameTracer(self, _sites(frame.f_code), None, theirs)
        stepper.forwards_opcodes = frame.f_trace_opcodes
        frame.f_trace, frame.f_trace_opcodes = stepper, True
        return stepper


class _FrameTracer:
    """The trace function of one frame. An instruction is known to have run when the next begins."""

    forwards_opcodes = False

    def __init__(
        self,
        observer: Observer,
        sites: _Sites,
        on_return: OnReturn | None,
        theirs: _TraceFunction | None,
    ) -> None:
        self._observer, self._sites, self._theirs = observer, sites, theirs
        self._on_return = on_return
        self._loaded: Sequence[_Name] = ()
        self._callees: dict[int | None, Any] = {}
        self._call: OnReturn | None = None

    def __call__(self, frame: FrameType, event: str, argument: Any) -> _FrameTracer:
        if self._theirs and (event != "opcode" or self.forwards_opcodes):
            self._theirs = self._theirs(frame, event, argument) or self._theirs
        if self._on_return:
            if event == "return":
                self._on_return(argument)
        elif event != "line":
            self._finish(frame)
            if event == "opcode":
                self._begin(frame)
            elif event == "return":
                self._observer.loaded(argument, with_attributes=True)
        return self

    def _begin(self, frame: FrameType) -> None:
        observer, code, offset = self._observer, frame.f_code, frame.f_lasti
        if offset in self._sites.names:
            self._loaded = self._sites.names[offset]
        elif offset in self._sites.calls:
            callee = self._callees.pop(offset, None)
            self._call = observer.calling(callee, self._sites.calls[offset], frame)
        else:
            return
        observer._budgets[code] -= 1
        if observer._budgets[code] <= 0:
            self._detach(frame)

    def _detach(self, frame: FrameType) -> None:
        """The code may need stepping in a later call, even if the rest of this one does not."""
        observer, code = self._observer, frame.f_code
        names = [name for names in self._sites.names.values() for name in names]
        roots = [name._replace(path=[]) for name in names]
        reach = [self._value(frame, name) for name in (*roots, *names)]
        if is_done := observer.may_detach(_names_from(code, frame.f_lasti), reach):
            frame.f_trace_opcodes = self.forwards_opcodes
            frame.f_trace_lines &= bool(self._theirs)
        if not (is_done and observer.may_detach(_names_from(code, 0), [])):
            observer._budgets[code] = _BUDGET

    def _finish(self, frame: FrameType) -> None:
        if callback := self._call:
            self._call = None
            callback(None)
        for name in self._loaded:
            self._callees[name.call] = value = self._value(frame, name)
            if self._observer.loaded(value, "getattr" in frame.f_code.co_names):
                self._observer._budgets[frame.f_code] = _BUDGET
        self._loaded = ()

    def _value(self, frame: FrameType, name: _Name) -> Any:
        """As far along its path as can be followed without running any code."""
        is_local = not name.is_global and name.root in frame.f_locals
        try:
            x = (frame.f_locals if is_local else frame.f_globals)[name.root]
        except KeyError:
            return None
        for kind, key in name.path:
            if kind == "item" and type(x) is dict:
                x = x.get(key)
            elif kind == "item":
                break
            else:
                x = self._observer.attribute(x, key)
        return x


def _names_from(code: CodeType, offset: int) -> set[str]:
    """The globals and attributes of all that may run after `offset`."""
    steps = instructions(code)
    for step in reversed(steps):
        if step.opcode in dis.hasjrel and step.offset >= offset:
            offset = min(offset, step.argval)
    return {_label(step) for step in steps if step.offset >= offset and step.opcode in dis.hasname}


def _label(step: dis.Instruction) -> str:
    if step.opname == "IMPORT_NAME":
        return "import"
    return f"{step.argval}=" if step.opname == "STORE_ATTR" else str(step.argval)


def _attribute(x: Any, name: str) -> Any:
    kind = type(x)
    if issubclass(kind, ModuleType):
        # A proxy for a module has none of its attributes.
        return vars(x).get(name, vars(sys.modules.get(x.__name__, x)).get(name))
    member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    is_field = issubclass(kind, tuple) and not isinstance(member, property)
    is_passive = type(member) in _PASSIVE or is_field or not hasattr(type(member), "__get__")
    lookup: Any = kind.__getattribute__
    try:
        return lookup(x, name) if is_passive and type(lookup) is not FunctionType else None
    except Exception:
        return None


@lru_cache(maxsize=1024)
def _sites(code: CodeType) -> _Sites:
    steps = instructions(code)
    calls = [step for step in steps if step.opname in _CALLS]
    sites = _Sites({}, dict.fromkeys(call.offset for call in calls))
    for n, step in enumerate(steps):
        if step.opname.startswith(_LOADS) and step.opname != "LOAD_FAST_AND_CLEAR":
            *others, root = step.argval if isinstance(step.argval, tuple) else [step.argval]
            path = list(path_from(steps, n + 1))
            last = steps[n + sum(1 if kind == "attribute" else 2 for kind, _ in path)]
            name = _Name(root, step.opname == "LOAD_GLOBAL", path, _call_of(last, calls))
            sites.names[last.offset] = [*(_Name(other, False, [], None) for other in others), name]
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and (call := _call_of(step, calls)):
            sites.calls[call] = step.argval
        if step.opname == "STORE_ATTR":
            sites.calls[step.offset] = _label(step)
    return sites


def _call_of(callee: dis.Instruction, calls: Sequence[dis.Instruction]) -> int | None:
    """A call starts where its callee does in the source, and those in its arguments start later."""

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    later = (call for call in calls if call.offset > callee.offset)
    return next((call.offset for call in later if start(call) == start(callee)), None)
