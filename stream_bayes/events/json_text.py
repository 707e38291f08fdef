"""JSON as events need it: numbers keep their digits, and one bad element spoils no other."""

import re
from operator import methodcaller
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_bayes.events.limits import MAX_NESTING, Unreadable

# A float stays text. 1.0 is 1, as it is in a table whose integers have gaps.
_decode = msgspec.json.Decoder(float_hook=methodcaller("removesuffix", ".0")).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_FAILURES = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# The closing quote is optional so that an unclosed string is passed over once, not at each quote.
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_STRUCTURE = re.compile(_STRING + rb"|[\[\]{},]", re.DOTALL)
_ALL_BUT_BRACKETS = re.compile(_STRING + rb'|[^\[\]{}"]++', re.DOTALL)
_LAST_FIELD = re.compile(rb'"([^"\\]{1,64})"\s*:\s*([^,}\]]{0,40})')


def parse(text: bytes) -> Any:
    if len(text) > 2 * MAX_NESTING and _too_deep(text):
        raise Unreadable(f"is nested more than {MAX_NESTING} levels deep")
    try:
        return _decode(text)
    except _FAILURES as error:
        raise Unreadable(_why(text, error)) from None


def parse_each(texts: list[bytes]) -> list[Any]:
    """Each text's value, or else an `Unreadable`."""
    # Those that might nest too deeply are made to fail; all that fail are parsed with care.
    hasty = texts.copy()
    for at in np.flatnonzero(_opening_brackets(texts) > MAX_NESTING):
        hasty[at] = b""
    values: list[Any] = []
    remaining = map(_decode, hasty)
    while len(values) < len(texts):
        try:
            values.extend(remaining)
        except _FAILURES:
            values.append(_parse_or_fail(texts[len(values)]))
    return values


def _opening_brackets(texts: list[bytes]) -> NDArray[np.intp]:
    # The two kinds differ in one bit.
    places = np.flatnonzero(np.frombuffer(b"".join(texts), np.uint8) | 0x20 == ord("{"))
    ends = np.fromiter(map(len, texts), np.intp, len(texts)).cumsum()
    return np.diff(places.searchsorted(ends), prepend=0)


def _parse_or_fail(text: bytes) -> Any:
    try:
        return parse(text)
    except Unreadable as error:
        return error.with_traceback(None)


def is_json(text: bytes) -> bool:
    return not isinstance(_parse_or_fail(text), Unreadable)


def elements(array: bytes, *, followed: bool = False) -> bytes:
    r"""A line for each element, valid or not, of a one-line array whose marks pair up.

    >>> elements(b'[{"a": NaN}, {"b": "],"},]')
    b'{"a": NaN}\n{"b": "],"}'
    """
    try:
        return b"\n".join(_decode_array(array))
    except _FAILURES as error:
        reason = _why(array, error)
    found, depth, start = [], 0, 1
    for token in _STRUCTURE.finditer(array):
        depth += (token[0] in (b"[", b"{")) - (token[0] in (b"]", b"}"))
        if depth == 0 or (depth == 1 and token[0] == b","):
            found.append(array[start : token.start()].strip())
            start = token.end()
        if depth == 0:
            break
    if depth or (start != len(array) and not followed):
        raise Unreadable(reason)
    return b"\n".join(filter(None, found))


def _too_deep(text: bytes) -> bool:
    if text.count(b"{") + text.count(b"[") <= MAX_NESTING:
        return False
    brackets = np.frombuffer(_ALL_BUT_BRACKETS.sub(b"", text), np.uint8)
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    return bool(np.cumsum(steps, dtype=np.int32).max(initial=0) > MAX_NESTING)


def _why(text: bytes, error: Exception) -> str:
    """The parser's complaint, with the field in which it stopped when that is known."""
    complaint = str(error).removeprefix("JSON is malformed: ")
    reason = f"is not valid JSON: {complaint[:1].lower()}{complaint[1:120]}"
    if stopped := re.search(r"\(byte (\d+)\)", complaint):
        at = int(stopped[1])
        fields = _LAST_FIELD.finditer(text, max(at - 120, 0), at + 40)
        if near := [field for field in fields if field.start() <= at <= field.end()]:
            name, value = (part.decode(errors="backslashreplace") for part in near[-1].groups())
            return f"{reason}, where {name} is {value.strip()}"
    return reason
