"""Text as a stream of JSON records, each with its line.

JSON Lines, values one after another and the items of a top-level array are all read the same way,
one at a time. A broken record is named, and reading goes on at the next one.
"""

import json
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from pydantic_core import from_json

from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import MAX_NESTING

MAX_RECORD_SIZE = 128 * 2**20
"""Characters of JSON in one record, and bytes in all the records of one run."""
TOO_DEEP = f"it nests over the limit of {MAX_NESTING} levels"
NOT_DECODED = (
    "it holds bytes that are not UTF-8, or not in the encoding given. Save the file as UTF-8, or "
    "name its encoding, such as --encoding cp1252"
)

_BINARY = "the file is not JSON text. Unpack an archive first; `backtrail restore` reads a backup"
CHUNK = 2**18
_WHOLE_OBJECT = 4 * 2**20  # a larger object may be a wrapper round the records, so it is entered
_LONGEST_TOKEN = 12  # an error this near the end of the buffer may only mean a token cut in two
_FILLER = re.compile(r"[\s,\x1e\ufeff]*")
DAMAGE = (OSError, EOFError, zlib.error, UnicodeError)
_decode = json.JSONDecoder().raw_decode

Wraps = Callable[[dict[str, Json], str, Json], bool]
"""Given an object's members so far, a list's key and its first item: does it list records?"""


class Record(NamedTuple):
    """A JSON value, and its place in the file."""

    value: Json
    line: int
    array: int = 0
    """The number of the top-level array that holds it, or 0."""
    item: int = 0
    """Its place in that array, from 1."""
    wrapper: dict[str, Json] | None = None
    """The earlier fields of the object that holds that array, if it was too large to read whole."""


class Broken(NamedTuple):
    """A part of the file that cannot be read, and why."""

    reason: str
    line: int


class _Oversized(InvalidInput):
    def __init__(self) -> None:
        super().__init__(f"the record is over the limit of {MAX_RECORD_SIZE >> 20} MiB")


def _check_decoded(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInput(NOT_DECODED) from None


class Scanner:
    """Splits text into JSON records, and goes on after a broken one."""

    def __init__(
        self, text: Iterator[str], is_record: Callable[[Json], bool], wraps: Wraps | None = None
    ) -> None:
        self._text, self._is_record = text, is_record
        self._wraps: Wraps = wraps or (lambda members, key, item: is_record(item))
        self._buffer, self._at, self._dropped = "", 0, 0
        self._line, self._counted = 1, 0
        self._arrays = 0
        self._failure: Exception | None = None

    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def records(self) -> Iterator[Record | Broken]:
        if self._peek() not in "{[" and "\0" in self._buffer[:1024]:
            yield Broken(_BINARY, 1)
            return
        while opener := self._peek():
            if opener == "{":
                yield from (line,) if (line := self._whole_line()) else self._record(0)
            elif self._opens_list():
                yield from self._items()
            else:
                yield self._other_text()
        if self._failure:
            raise self._failure

    def _whole_line(self) -> Record | None:
        """Read a line that is one object, with a faster parser than `_value`'s."""
        if self._at and self._buffer[self._at - 1] != "\n":
            return None
        if (end := self._buffer.find("\n", self._at)) < 0 and self._grow(1):
            end = self._buffer.find("\n", self._at)
        if not 0 < end - self._at <= _WHOLE_OBJECT:
            return None
        try:
            record = Record(from_json(self._buffer[self._at : end]), self.line())
        except (ValueError, TypeError):  # `_value` will read it, or say what is wrong
            return None
        self._at = self._counted = end
        return record

    def _other_text(self) -> Broken:
        """Lines that are not JSON are refused together."""
        found, first = self._ahead(30), self.line()
        last = first
        self._skip_line()
        while (opener := self._peek()) and opener != "{" and not self._opens_list():
            last = self.line()
            self._skip_line()
        more = f", and other text down to line {last}" if last > first else ""
        return Broken(f"expected a JSON object or a list of them: {found!a}{more}", first)

    def _items(self) -> Iterator[Record | Broken]:
        self._arrays += 1
        array, opened, items = self._arrays, self.line(), count(1)
        last: Record | Broken | None = None
        self._at += 1
        while (char := self._peek()) and char != "]":
            for last in self._record(array):
                yield last._replace(item=next(items)) if isinstance(last, Record) else last
        self._at += len(char)
        if not char and not isinstance(last, Broken):
            yield Broken(f"the file ends inside the list that opens on line {opened}", self.line())

    def _record(self, array: int) -> Iterator[Record | Broken]:
        line = self.line()
        try:
            try:
                enterable = self._buffer[self._at] == "{"
                yield Record(self._value(_WHOLE_OBJECT if enterable else None), line, array)
            except _Oversized:
                if not enterable:
                    raise
                yield from self._members(line, array)
        except InvalidInput as error:
            yield Broken(f"{error}{self._skip_record(array)}", line)

    def _members(self, line: int, array: int) -> Iterator[Record | Broken]:
        """A large object: the records in its lists if it only wraps them, else itself."""
        members: dict[str, Json] = {}
        limit, wraps = self._position() + MAX_RECORD_SIZE, False
        self._at += 1
        while self._peek() != "}":
            key = self._value()
            if not isinstance(key, str) or self._peek() != ":":
                raise InvalidInput(f"not valid JSON: expected a key on line {self.line()}")
            self._at += 1
            if self._peek() == "[" and self._lists_records(members, key):
                wraps = True
                for item in self._items():
                    yield item._replace(wrapper=members) if isinstance(item, Record) else item
                limit = self._position() + MAX_RECORD_SIZE
            else:
                members[key] = self._value(limit - self._position())
        self._at += 1
        if not wraps or self._is_record(members):
            yield Record(members, line, array)

    def _lists_records(self, members: dict[str, Json], key: str) -> bool:
        if self._is_record(members):
            return False
        self._grow(_WHOLE_OBJECT - (len(self._buffer) - self._at))
        try:
            item = _decode(self._buffer, self._past_filler(self._at + 1))[0]
            return self._wraps(members, key, item)
        except (ValueError, RecursionError):
            return False

    def _value(self, limit: int | None = None) -> Json:
        """Decode the value at the cursor. On failure the cursor stays at its start."""
        limit = MAX_RECORD_SIZE if limit is None else limit
        while True:
            held = len(self._buffer) - self._at
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated")
                if not cut and error.pos < len(self._buffer) - _LONGEST_TOKEN:
                    raise self._syntax_error(error) from None
                if held > limit:
                    raise _Oversized from None
                if not self._grow(min(2 * held, limit + 1 - held)):
                    raise self._syntax_error(error) from None
            except RecursionError:
                raise InvalidInput(TOO_DEEP) from None
            except ValueError:
                raise InvalidInput("it holds a number with too many digits") from None
            else:
                near_end = end > len(self._buffer) - _LONGEST_TOKEN
                if near_end and isinstance(value, int | float) and self._grow(1):
                    continue  # the number may go on
                if end - self._at > limit:
                    raise _Oversized
                _check_decoded(self._buffer[self._at : end])
                self._at = end
                return value

    def _syntax_error(self, error: json.JSONDecodeError) -> InvalidInput:
        found = error.doc[error.pos : error.pos + 30].partition("\n")[0].rstrip()
        if not found or error.msg.startswith("Unterminated"):
            return InvalidInput("not valid JSON: the record is cut short")
        below = error.doc.count("\n", self._at, error.pos)
        place = f" on line {self.line() + below}" if below else ""
        return InvalidInput(f"not valid JSON{place}: {error.msg.removesuffix(' at')} at {found!a}")

    def _skip_record(self, array: int) -> str:
        """Move to where the next record should start, and say if others were lost on the way."""
        opening = self._ahead(80)
        indent = self._buffer[self._buffer.rfind("\n", 0, self._at) + 1 : self._at]
        self._skip_line()
        if opening == "{" and not indent.strip():  # an indented record: skip to its sibling
            while self._grow(len(indent) + 1 - (len(self._buffer) - self._at)):
                start = self._buffer[self._at : self._at + len(indent) + 1]
                if start == indent + "{" or (array and start.startswith("]")):
                    break
                self._skip_line()
            return ""
        return "; the rest of this line was not read" if array else ""

    def _skip_line(self) -> None:
        while (end := self._buffer.find("\n", self._at)) < 0:
            self._at = len(self._buffer)
            if not self._grow(1):
                return
        self._at = end + 1

    def _peek(self) -> str:
        """The next character that matters, or nothing at the end of the file."""
        while True:
            self._at = self._past_filler(self._at)
            if self._at < len(self._buffer):
                return self._buffer[self._at]
            if not self._grow(1):
                return ""

    def _ahead(self, length: int) -> str:
        """Some of the rest of this line."""
        self._grow(length - (len(self._buffer) - self._at))
        return self._buffer[self._at : self._at + length].partition("\n")[0].rstrip()

    def _opens_list(self) -> bool:
        """Tell whether a JSON list starts here, and not a line such as `[INFO] started`."""
        if self._buffer[self._at] != "[":
            return False
        while (index := self._past_filler(self._at + 1)) == len(self._buffer):
            if index - self._at > CHUNK or not self._grow(index - self._at):
                return True
        return self._buffer[index] in "{[]"

    def _past_filler(self, start: int) -> int:
        filler = _FILLER.match(self._buffer, start)
        assert filler
        return filler.end()

    def _position(self) -> int:
        return self._dropped + self._at

    def _grow(self, wanted: int) -> bool:
        """Read `wanted` more characters, or what is left. False if there were none."""
        if wanted <= 0:
            return True
        pieces, size = [], 0
        try:
            while size < max(wanted, CHUNK) and (piece := next(self._text, "")):
                pieces.append(piece)
                size += len(piece)
        except DAMAGE as error:
            self._failure = error
        if pieces:
            self.line()
            keep = max(self._buffer.rfind("\n", 0, self._at) + 1, self._at - 80)  # the indent
            self._buffer = "".join([self._buffer[keep:], *pieces])
            self._dropped += keep
            self._at = self._counted = self._at - keep
        return bool(pieces)
