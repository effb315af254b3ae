"""Runs a script's Python functions for Tailrace, a batch at a time. `wire.rs` describes how columns travel."""

import fcntl
import json
import os
import reprlib
import signal
import struct
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache, lru_cache, partial
from itertools import accumulate, chain, pairwise, repeat
from numbers import Integral, Real
from operator import itemgetter
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, BinaryIO

Shape = dict[str, Any]

FILE = "<script>"
EPOCH = datetime(1970, 1, 1)
EPOCHS = {"timestamp": EPOCH, "instant": EPOCH.replace(tzinfo=timezone(timedelta())), "interval": timedelta()}
EPOCH_DAY = EPOCH.toordinal()
MICROSECOND = timedelta(microseconds=1)
# What a function may return for each kind of type.
CLASSES: dict[str, tuple[type, ...]] = {
    "void": (),
    "boolean": (bool,),
    "integer": (Integral,),
    "float": (Real, Decimal),
    "decimal": (Decimal, int),
    "string": (str,),
    "binary": (bytes, bytearray),
    "date": (date,),
    "timestamp": (datetime,),
    "instant": (datetime,),
    "time": (time,),
    "interval": (timedelta,),
    "array": (list, tuple),
    "map": (Mapping,),
    "struct": (Mapping, list, tuple),
}


class Refusal(Exception):
    """A fault that needs no name of a Python exception before it."""


@cache
def row_class(names: tuple[str, ...]) -> type:
    """A struct is a tuple whose fields can also be read by name, like PySpark's Row."""

    def item(row: tuple[Any, ...], key: Any) -> Any:
        return dict(zip(names, row, strict=True))[key] if isinstance(key, str) else tuple.__getitem__(row, key)

    methods = {"_fields": names, "__getitem__": item, "asDict": lambda row: dict(zip(names, row, strict=True))}
    fields = {name: property(itemgetter(name)) for name in names if not name.startswith("__")}
    return type("Row", (tuple,), fields | methods)


def numbers(code: str, part: bytes) -> list[Any]:
    return list(struct.unpack(f"={len(part) // struct.calcsize(code)}{code}", part))


def pack(code: str, values: Iterable[Any]) -> bytes:
    values = tuple(values)
    return struct.pack(f"={len(values)}{code}", *values)


def cut(whole: Sequence[Any], lengths: list[int]) -> list[Any]:
    return [whole[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


def read(shape: Shape, rows: int, parts: Iterator[bytes]) -> list[Any]:
    present = next(parts)
    values = read_values(shape, rows - present.count(0), parts)
    if not present:
        return values
    following = iter(values).__next__
    return [following() if is_there else None for is_there in present]


def read_values(shape: Shape, count: int, parts: Iterator[bytes]) -> list[Any]:
    kind, inner = shape["kind"], shape["parts"]
    if kind == "void":
        return []
    if kind == "struct":
        fields = [read(field, count, parts) for _, field in inner]
        rows = zip(*fields, strict=True) if fields else repeat((), count)
        return list(map(row_class(tuple(name for name, _ in inner)), rows))
    values = numbers(shape["code"] or "Q", next(parts))
    match kind:
        case "string":
            return cut(next(parts).decode(), values)
        case "decimal":
            return list(map(Decimal, cut(next(parts).decode(), values)))
        case "binary":
            return cut(next(parts), values)
        case "date":
            return [date.fromordinal(EPOCH_DAY + days) for days in values]
        case "time":
            return [(EPOCH + micros * MICROSECOND).time() for micros in values]
        case "timestamp" | "instant" | "interval":
            epoch: Any = EPOCHS[kind]
            return [epoch + micros * MICROSECOND for micros in values]
        case "array":
            return cut(read(inner[0][1], sum(values), parts), values)
        case "map":
            keys, items = (read(side, sum(values), parts) for _, side in inner)
            return list(map(dict, cut(list(zip(keys, items, strict=True)), values)))
    return values


def write(shape: Shape, column: list[Any]) -> list[bytes]:
    has_nulls = type(None) in set(map(type, column))
    present = bytes([value is not None for value in column]) if has_nulls else b""
    values = [value for value in column if value is not None] if has_nulls else column
    if (parts := attempt(shape, values)) is None:
        misfit = next(value for value in values if attempt(shape, [value]) is None)
        shown = reprlib.Repr()
        shown.maxother = shown.maxstring = 100
        raise Refusal(f"it returned {shown.repr(misfit)}, which does not fit the type {shape['name']}")
    return [present, *parts]


def attempt(shape: Shape, values: list[Any]) -> list[bytes] | None:
    """Encodes the values, or returns None if one does not fit the type."""
    kind, classes = shape["kind"], set(map(type, values))
    # To Python, a bool is also a number, and a datetime also a date.
    lookalike = {"boolean": (), "date": (datetime,)}.get(kind, (bool,))
    if not all(issubclass(own, CLASSES[kind]) and not issubclass(own, lookalike) for own in classes):
        return None
    try:
        return write_values(shape, list(map(double, values)) if kind == "float" and classes != {float} else values)
    except (ArithmeticError, TypeError, ValueError, struct.error):
        return None


def write_values(shape: Shape, values: list[Any]) -> list[bytes]:
    kind, inner = shape["kind"], shape["parts"]
    match kind:
        case "void":
            return []
        case "string" | "binary":
            runs = list(map(str.encode, values)) if kind == "string" else values
            return [pack("Q", map(len, runs)), b"".join(runs)]
        case "decimal":
            return [b"".join(unscaled(value, *shape["digits"]) for value in values)]
        case "array":
            return [pack("Q", map(len, values)), *write(inner[0][1], list(chain.from_iterable(values)))]
        case "map":
            keys, items = list(chain.from_iterable(values)), [item for value in values for item in value.values()]
            if None in keys:
                raise ValueError
            return [pack("Q", map(len, values)), *write(inner[0][1], keys), *write(inner[1][1], items)]
        case "struct":
            names = [name for name, _ in inner]
            rows = [fields_of(value, names) for value in values]
            return [part for at, (_, field) in enumerate(inner) for part in write(field, [row[at] for row in rows])]
        case "date":
            values = [value.toordinal() - EPOCH_DAY for value in values]
        case "time":
            values = [(datetime.combine(EPOCH, value) - EPOCH) // MICROSECOND for value in values]
        case "timestamp" | "instant" | "interval":
            # Python refuses to subtract a time that has a zone from one that has none, and the reverse.
            values = [(value - EPOCHS[kind]) // MICROSECOND for value in values]
    return [pack(shape["code"], values)]


def double(number: Any) -> float:
    nearest = float(number)
    if nearest != number and nearest == nearest and Decimal(repr(nearest)) != number:
        raise ValueError
    return nearest


def unscaled(number: Decimal | int, precision: int, scale: int) -> bytes:
    if number and abs(Decimal(number).adjusted()) > precision:
        raise ValueError
    numerator, denominator = number.as_integer_ratio()
    digits, rest = divmod(numerator * 10**scale, denominator)
    if rest or abs(digits) >= 10**precision:
        raise ValueError
    return int.to_bytes(digits, 16, sys.byteorder, signed=True)


def fields_of(value: Any, names: list[str]) -> Sequence[Any]:
    """Returns a struct's fields: by name where the value has these names, and else by position."""
    if isinstance(value, tuple) and set(own := getattr(value, "_fields", ())) == set(names):
        value = dict(zip(own, value, strict=True))
    if len(value) != len(names) or (isinstance(value, Mapping) and value.keys() != set(names)):
        raise ValueError
    return [value[name] for name in names] if isinstance(value, Mapping) else tuple(value)


def compiled(text: str, method: str) -> CodeType:
    code = compile(textwrap.dedent(text), FILE, "exec")
    if method not in code.co_names:
        raise Refusal(f"the code defines no `{method}`; `methodName` gives another name")
    return code


@lru_cache(maxsize=256)
def loaded(identity: int, text: str, method: str) -> Callable[..., Any]:
    """Each definition runs once in a worker, with global variables of its own."""
    module = sys.modules["script"] = ModuleType("script")
    exec(compiled(text, method), vars(module))
    function: Callable[..., Any] = getattr(module, method)
    code = getattr(function, "__code__", None)
    takes_self = code and code.co_varnames[: code.co_argcount][:1] == ("self",)
    return partial(function, SimpleNamespace()) if takes_self else function


def answer(request: dict[str, Any], parts: Iterator[bytes]) -> list[bytes]:
    if "id" not in request:
        compiled(**request["code"])
        return []
    function, rows = loaded(request["id"], **request["code"]), request["rows"]
    try:
        columns = [read(shape, rows, parts) for shape in request["arguments"]]
    except (OverflowError, TypeError, ValueError) as error:
        raise Refusal(f"Python cannot hold an argument: {error}") from None
    # Not `map`, which would take the function's StopIteration for the end of the rows.
    results = [function(*row) for row in (zip(*columns, strict=True) if columns else repeat((), rows))]
    return write(request["result"], results)


def failure(error: BaseException, code: dict[str, str]) -> bytes:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILE]
    message = str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, SyntaxError) and error.filename == FILE and error.lineno:
        message, lines = f"{type(error).__name__}: {error.msg}", [error.lineno]
    heading = f"def {code['method']}("
    headings = [at for at, line in enumerate(code["text"].split("\n"), 1) if line.lstrip().startswith(heading)]
    line = next(reversed(lines or headings), None)
    return json.dumps({"message": message, "line": line}, ensure_ascii=False).encode(errors="replace")


def send(out: BinaryIO, parts: list[bytes]) -> None:
    out.writelines([pack("Q", [len(parts), *map(len, parts)]), *parts])
    out.flush()


def hold_lifeline(pipe: int) -> None:
    """When Tailrace's end closes, SIGIO ends this process and its children, whatever they are doing."""
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    hold_lifeline(os.dup(1))
    with open(os.dup(0), "rb") as requests, open(os.dup(0), "wb") as answers:
        # The script's code reads no input, and what it prints goes to standard error.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        send(answers, [])
        while count := requests.read(8):
            *parts, last = map(requests.read, numbers("Q", requests.read(8 * numbers("Q", count)[0])))
            request = json.loads(last)
            try:
                parts = [*answer(request, iter(parts)), b""]
            except BaseException as error:
                parts = [failure(error, request["code"])]
            sys.stderr.flush()
            send(answers, parts)


if __name__ == "__main__":
    main()
