"""Splits IR text into tokens, and knows where each one is."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from .errors import Location
from .limits import MAX_BRACKETS, MAX_TEXT

_T = TypeVar("_T")

_SPACE = re.compile(r"(?:[\s\ufeff]+|//[^\n]*)*+")
_TOKEN = re.compile(
    r"""
      (?P<string> "[^"\\\n]*(?:\\.[^"\\\n]*)*" )
    | (?P<type> tensor \s*+ < [\w\s]++ (?: < [\w\s]++ > \s*+ )? > )
    | (?P<number> 0x[0-9A-Fa-f]+ | \d+ (?:\.\d*)? (?:[eE][-+]?\d+)? )
    | (?P<value> %[\w$.]+ (?:\#\d+)? )
    | (?P<name> [!\#^]? [A-Za-z_][\w$.]* )
    | (?P<mark> -> | [-+*=:,?(){}<>\[\]] )
    | (?P<end> \Z )
    """,
    re.VERBOSE | re.ASCII,
)


class Lexer:
    """A cursor: `kind`, `token` and `location` describe the next token."""

    def __init__(self, text: str, file: str) -> None:
        if len(text) > MAX_TEXT:
            raise ValueError(
                f"{file}: IR text has at most {MAX_TEXT:,} characters, got {len(text):,}"
            )
        # A lone CR ends a line too. Files that were joined may each bring a byte-order mark.
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        self._text, self._file = text.removeprefix("\ufeff"), file
        self._end = self._line_start = self._depth = 0
        self._line = 1
        self.kind = self.token = ""
        self.next()

    def next(self) -> str:
        """Take the next token, whatever it is."""
        taken, text = self.token, self._text
        space = _SPACE.match(text, self._end)
        start = space.end() if space else self._end
        if breaks := text.count("\n", self._end - len(taken), start):
            self._line, self._line_start = self._line + breaks, text.rfind("\n", 0, start) + 1
        self.location = Location(self._file, self._line, start - self._line_start + 1)
        if not (match := _TOKEN.match(text, start)):
            cause = "a string that never ends" if text[start] == '"' else repr(text[start])
            raise ValueError(f"{self.location}: unexpected {cause}")
        self.kind, self.token, self._end = str(match.lastgroup), match[0], match.end()
        self._depth += (taken in ("(", "[", "{")) - (taken in (")", "]", "}"))
        if self._depth > MAX_BRACKETS:
            raise ValueError(f"{self.location}: brackets nest more than {MAX_BRACKETS} deep")
        return taken

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.next())

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                raise self.unexpected(repr(token))

    def take(self, kind: str, what: str) -> str:
        if self.kind != kind:
            raise self.unexpected(what)
        return self.next()

    def listed(self, opening: str, item: Callable[[], _T], closing: str) -> list[_T]:
        """Items between brackets, with commas between them."""
        self.expect(opening)
        items: list[_T] = []
        while not self.accept(closing):
            if items and not self.accept(","):
                raise self.unexpected(f"',' or {closing!r}")
            items.append(item())
        return items

    def unexpected(self, expected: str) -> ValueError:
        got = "the end of the file" if self.kind == "end" else repr(self.token[:40])
        return ValueError(f"{self.location}: expected {expected}, got {got}")
