"""PTX text to a tree."""

from __future__ import annotations

import re

from .syntax import (
    WIDTH,
    Address,
    Function,
    Instruction,
    Label,
    Module,
    PTXError,
    Variable,
    integer,
    is_literal,
    literal_bits,
)

IGNORED = re.compile(
    r"//.*|/\*[\s\S]*?\*/|\.pragma[^;]*;|\.(?:loc|file)\s.*|\.section\s[^{]*\{[^}]*\}"
)
TOKEN = re.compile(r"-?\d+\.\d*(?:[eE][-+]?\d+)?|-?[\w$%.]+(?:::[\w.]+)*|\S")
LINKAGES = (".visible", ".extern", ".weak", ".common")
SPACES = (".reg", ".param", ".local", ".shared", ".const", ".global")
LIMITS = (".maxntid", ".reqntid", ".minnctapersm", ".maxnreg", ".maxclusterrank", ".noreturn")
END = "the end of the text"


def parse(text: str) -> Module:
    parser = Parser(text)
    try:
        return parser.module()
    except ValueError as error:
        raise PTXError(f"bad number: {error}", parser.line) from None


class Parser:
    def __init__(self, text: str) -> None:
        lines = IGNORED.sub(lambda match: "\n" * match[0].count("\n"), text).split("\n")
        tokens = [(token, n) for n, line in enumerate(lines, 1) for token in TOKEN.findall(line)]
        self.rest = [(END, len(lines)), *reversed(tokens)]
        self.next, self.line = self.rest.pop()

    def take(self) -> str:
        if not self.rest:
            raise PTXError("the text ends too soon", self.line)
        token = self.next
        self.next, self.line = self.rest.pop()
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise PTXError(f"expected `{token}`, found `{self.next}`", self.line)

    def separated(self, item, closer: str) -> list:
        items = []
        while not self.accept(closer):
            if items:
                self.expect(",")
            items.append(item())
        return items

    def module(self) -> Module:
        self.expect(".version")
        version = int(self.take().replace(".", ""))
        self.expect(".target")
        target = int(self.take().removeprefix("sm_").rstrip("af"))
        while self.accept(","):
            self.take()
        self.expect(".address_size")
        self.expect("64")

        variables, functions = [], []
        while self.next != END:
            if self.next in LINKAGES:
                self.take()
            if self.next in SPACES:
                variables += self.declaration()
            elif self.next in (".entry", ".func"):
                functions.append(self.function())
            else:
                raise PTXError(f"unknown directive `{self.next}`", self.line)
        defined = [function for function in functions if function.body is not None]
        return Module(version, target, variables, defined)

    def function(self) -> Function:
        line = self.line
        is_kernel = self.take() == ".entry"
        results = self.parameters()
        name = self.take()
        parameters = self.parameters()
        limits = {}
        while self.next in LIMITS:
            numbers = limits[self.take()] = []
            while is_literal(self.next):
                numbers.append(integer(self.take()))
                self.accept(",")
        body = None if self.accept(";") else self.block()
        return Function(name, is_kernel, results, parameters, limits, body, line)

    def parameters(self) -> list[Variable]:
        if not self.accept("("):
            return []
        return self.separated(lambda: self.variable(*self.attributes()), ")")

    def declaration(self) -> list[Variable]:
        attributes = self.attributes()
        variables = []
        while not variables or self.accept(","):
            variable = self.variable(*attributes)
            if self.accept("<"):
                names = (f"{variable.name}{n}" for n in range(integer(self.take())))
                variables += [Variable(name, *variable[1:]) for name in names]
                self.expect(">")
            else:
                variables.append(variable)
        self.expect(";")
        return variables

    def attributes(self) -> tuple[str, str, int]:
        """The state space, type and alignment that start a declaration."""
        space, kind, align = self.take()[1:], "", 0
        while self.next.startswith("."):
            word = self.take()[1:]
            if word == "align":
                align = integer(self.take())
            elif word in WIDTH:
                kind = word
            elif not word.startswith("ptr") and f".{word}" not in SPACES:
                raise PTXError(f"unknown attribute `.{word}`", self.line)
        if not kind:
            raise PTXError("a declaration has no type", self.line)
        return space, kind, align or WIDTH[kind] // 8

    def variable(self, space: str, kind: str, align: int) -> Variable:
        line, name = self.line, self.take()
        size = item_size = WIDTH[kind] // 8
        while self.accept("["):
            size *= 0 if self.next == "]" else integer(self.take())
            self.expect("]")
        values = self.initialiser() if self.accept("=") else []
        initial = b"".join(literal_bits(v, kind).to_bytes(item_size, "little") for v in values)
        if 0 < size < len(initial):
            raise PTXError(f"`{name}` has too many initial values", line)
        return Variable(name, space, size or len(initial), align, initial, line)

    def initialiser(self) -> list[str]:
        if self.accept("{"):
            return [value for row in self.separated(self.initialiser, "}") for value in row]
        if not is_literal(self.next):
            raise PTXError("only numbers are supported as initial values", self.line)
        return [self.take()]

    def block(self) -> list:
        self.expect("{")
        statements = []
        while not self.accept("}"):
            if self.next == "{":
                statements.append(self.block())
            elif self.next in SPACES:
                statements += self.declaration()
            elif self.rest and self.rest[-1][0] == ":":
                statements.append(Label(self.take()))
                self.take()
            else:
                statements.append(self.instruction())
        return statements

    def instruction(self) -> Instruction:
        line = self.line
        guard = self.operand() if self.accept("@") else None
        opcode = self.take()
        operands = [] if self.next == ";" else [self.operand()]
        flag = self.take() if self.accept("|") else None
        while self.accept(","):
            operands.append(self.operand())
        self.expect(";")
        return Instruction(guard, opcode, operands, flag, line)

    def operand(self) -> str | Address | list:
        token = self.take()
        if token == "!":
            return "!" + self.take()
        if token in ("{", "("):
            return self.separated(self.operand, "}" if token == "{" else ")")
        if token != "[":
            return token
        base = self.take()
        self.accept("+")
        offset = 0 if self.next == "]" else integer(self.take())
        self.expect("]")
        return Address(base, offset)
