"""Read a user's case file, whose format docs/cases.md describes."""

import ast
import builtins
import difflib
import json
import keyword
import math
import symtable
import sys
import textwrap
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from suites.benchmarks.case import Case, Input
from suites.benchmarks.program import RESERVED, literal
from suites.dtypes import FORMATS
from suites.revision import revised

MAX_BYTES = 5_000_000
MAX_CASES = 10_000
MAX_ELEMENTS = 100_000
MAX_DIMENSIONS = 8
MISTAKES = (ValueError, OverflowError, RecursionError, MemoryError)

_REQUIRED = ("name", "expr", "inputs")
_KEYS = (*_REQUIRED, "op", "setup", "upstream", "wrt", "dtypes", "types", "grad", "order")
_DTYPES = [dtype for dtype in FORMATS if "complex" not in dtype]
# The least and the greatest value of each type that has no gradient. A store holds values as
# float64, which is exact up to 2**53.
_WHOLE_TYPES = {
    "bool": (0, 1),
    "uint8": (0, 255),
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32)},
    "int64": (1 - 2**53, 2**53 - 1),
}
_TYPE_ALIASES = {
    **{"long": "int64", "int": "int32", "short": "int16"},
    **{"half": "float16", "float": "float32", "double": "float64"},
}
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}


class BadCaseFile(Exception):
    """A case file has a mistake. The message names the file, the case and the cause."""


def read(path: Path, packages: str = "") -> list[Case]:
    """Return a file's cases. `packages` is a digest of what `--with` installs for them."""
    try:
        tables = _tables(path)
    except (OSError, ValueError, RecursionError) as error:
        raise BadCaseFile(f"{path}: {cause(error)}") from error
    cases: list[Case] = []
    names = set()
    for position, table in enumerate(tables, 1):
        try:
            declared = cases_in(table, packages)
            if declared[0].name in names:
                raise ValueError("an earlier case has this name")
        except MISTAKES as error:
            named = f" ({table['name']})" if table.get("name") else ""
            raise BadCaseFile(f"{path}, case {position}{named}: {cause(error)}") from error
        names.add(declared[0].name)
        cases += declared
    return cases


def as_text(case: Case) -> str:
    """Return a file that holds this one case of a user's, without its expectation."""
    fields = {key: getattr(case, key) for key in ("name", "op", "expr", "setup", "wrt", "order")}
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items()]
    lines.append(f'dtypes = ["{case.dtype}"]')
    if case.upstream:
        lines.append(f"upstream = {list(case.upstream)}")
    lines += [f'inputs."{tensor.name}" = {literal(tensor, "float64")}' for tensor in case.inputs]
    typed = zip(case.inputs, case.input_types, strict=False)
    lines += [f'types."{tensor.name}" = "{dtype}"' for tensor, dtype in typed if dtype]
    return "\n".join(["[[case]]", *lines, ""])


def cause(error: Exception) -> str:
    """Say in plain words what an error in reading a file means."""
    if isinstance(error, RecursionError | MemoryError):
        return "it is nested too deeply"
    if isinstance(error, UnicodeDecodeError):
        return "it isn't UTF-8 text. Save it as UTF-8"
    if isinstance(error, tomllib.TOMLDecodeError):
        return f"it isn't valid TOML. {error}"
    return str(error.strerror if isinstance(error, OSError) else error)


def syntax_cause(error: SyntaxError) -> str:
    """Describe a syntax error, which may only be that the code is newer than our own Python."""
    ours = "{}.{}".format(*sys.version_info)
    return (
        f"{error.msg}. gradwatch reads code as Python {ours}. If this is written for a newer "
        "Python, install gradwatch under that one: uv tool install --force --python VERSION ."
    )


def _tables(path: Path) -> list[dict[str, Any]]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    tables = document.get("case")
    if not tables or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise ValueError("it has no cases. Start each one with the line [[case]]")
    _check_names(document, ("case",), "key")
    if len(tables) > MAX_CASES:
        raise ValueError(f"it has more than the limit of {MAX_CASES:,} cases")
    return tables


def cases_in(table: dict[str, Any], packages: str) -> list[Case]:
    """Return the case that one table declares, in each of its dtypes."""
    _check_names(table, _KEYS, "key")
    for key in _REQUIRED:
        if not table.get(key):
            raise ValueError(f"it needs {key}")
    name, expr, setup, op = (_text(table, key) for key in ("name", "expr", "setup", "op"))
    if not name:
        raise ValueError("it needs name")
    inputs = _tensors(table, "inputs")
    for key in inputs:
        if not key.isidentifier() or keyword.iskeyword(key) or key in RESERVED:
            raise ValueError(f"an input can't be called {key!r}")
    _check_code(expr, setup, inputs)
    types = _types(table, inputs)
    wrt = _differentiated(table, types)
    order = table.get("order", 1)
    if order not in (1, 2) or isinstance(order, bool):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    dtypes = _choices(table, "dtypes", _DTYPES, "dtype") or ("float32",)
    case = Case(
        name=unicodedata.normalize("NFC", name),  # editors differ in how they store an accent
        op=op or _outermost_operator(expr),
        dtype="",
        expr=expr,
        inputs=tuple(inputs.values()),
        wrt=wrt,
        setup=setup,
        upstream=_tensor("upstream", table["upstream"]).values if "upstream" in table else None,
        order=int(order),
        own=True,
        packages=packages,
        input_types=tuple(types.values()) if any(types.values()) else (),
        stated=_stated(_tensors(table, "grad"), inputs, wrt),
    )
    return [revised(case._replace(dtype=dtype, timed=dtype == dtypes[0])) for dtype in dtypes]


def _check_names(given: Any, allowed: Any, what: str) -> None:
    for name in given:
        if name not in allowed:
            nearest = difflib.get_close_matches(str(name), allowed, 1)
            hint = (
                f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(allowed)}."
            )
            raise ValueError(f"there is no {what} {name!r}. {hint}")


def _text(table: dict[str, Any], key: str) -> str:
    value = table.get(key, "")
    if not isinstance(value, str):
        raise ValueError(f"{key} must be text, in quotes")
    return textwrap.dedent(value).strip()


def _choices(table: dict[str, Any], key: str, allowed: list[str], what: str) -> tuple[str, ...]:
    if key not in table:
        return ()
    given = table[key] if isinstance(table[key], list) else [table[key]]
    if not given:
        raise ValueError(f"{key} is empty")
    _check_names(given, allowed, what)
    return tuple(dict.fromkeys(given))


def _tensors(table: dict[str, Any], key: str) -> dict[str, Input]:
    given = table.get(key, {})
    if not isinstance(given, dict):
        raise ValueError(f"{key} must be a table, such as {{ x = [0.0, 1.0] }}")
    return {name: _tensor(f"{key}.{name}", given[name])._replace(name=name) for name in given}


def _tensor(name: str, given: Any) -> Input:
    shape: list[int] = []
    level = [given]
    while level and all(isinstance(item, list) for item in level):
        if len({len(item) for item in level}) > 1:
            raise ValueError(f"{name} is ragged: its rows differ in length")
        shape.append(len(level[0]))
        level = [inner for item in level for inner in item]
    if len(shape) > MAX_DIMENSIONS or len(level) > MAX_ELEMENTS:
        limits = f"{MAX_DIMENSIONS} dimensions and {MAX_ELEMENTS:,} elements"
        raise ValueError(f"{name} is past the limit of {limits}")
    for item in level:
        if isinstance(item, list):
            raise ValueError(f"{name} is ragged: it mixes numbers and lists")
        if not isinstance(item, int | float):
            hint = "inf, nan, true and false take no quotes"
            raise ValueError(f"{name} holds {item!r}, not a number. {hint}")
    if len({isinstance(item, bool) for item in level}) > 1:
        raise ValueError(f"{name} mixes true or false with numbers")
    return Input(name, tuple(shape), tuple(map(float, level)))


def _types(table: dict[str, Any], inputs: dict[str, Input]) -> dict[str, str]:
    """Return each input's own type, or "" for one that takes the case's dtype."""
    given = table.get("types", {})
    if not isinstance(given, dict) or not all(isinstance(each, str) for each in given.values()):
        raise ValueError('types must be a table, such as { labels = "int64" }')
    _check_names(given, list(inputs), "input")
    types: dict[str, str] = {}
    for name, tensor in inputs.items():
        dtype = given.get(name, "bool" if _holds_booleans(table["inputs"][name]) else "")
        spelt: str = dtype.strip().lower().removeprefix("torch.")
        types[name] = dtype = _TYPE_ALIASES.get(spelt, spelt)
        if name in given:
            _check_names([dtype], [*_WHOLE_TYPES, *_DTYPES], "type")
        if dtype and not fits(dtype, tensor):
            limits = "whole numbers from {:,} to {:,}".format(*_WHOLE_TYPES[dtype])
            raise ValueError(f"inputs.{name} is of type {dtype}, so it can hold only {limits}")
    return types


def fits(dtype: str, tensor: Input) -> bool:
    """Say whether an input can be of a type."""
    if dtype not in _WHOLE_TYPES:
        return dtype in FORMATS
    least, greatest = _WHOLE_TYPES[dtype]
    return all(value.is_integer() and least <= value <= greatest for value in tensor.values)


def _holds_booleans(given: Any) -> bool:
    """Say whether a tensor that `_tensor` has accepted was written with true and false."""
    while isinstance(given, list) and given:
        given = given[0]
    return isinstance(given, bool)


def _differentiated(table: dict[str, Any], types: dict[str, str]) -> tuple[str, ...]:
    """Return the inputs that `wrt` names, which by default are all those of floating point."""
    floating = tuple(name for name, dtype in types.items() if dtype not in _WHOLE_TYPES)
    if not floating:
        raise ValueError("no input is of floating point, so there is nothing to differentiate by")
    wrt = _choices(table, "wrt", list(types), "input") or floating
    for name in wrt:
        if name not in floating:
            raise ValueError(
                f"wrt names {name}, but an input of type {types[name]} has no gradient"
            )
    return wrt


def _stated(
    grad: dict[str, Input], inputs: dict[str, Input], wrt: tuple[str, ...]
) -> tuple[float | None, ...] | None:
    if not grad:
        return None
    _check_names(grad, wrt, "differentiated input")
    values: list[float | None] = []
    for name in wrt:
        if name in grad and grad[name].shape != inputs[name].shape:
            shapes = f"{list(grad[name].shape)}, but the input has {list(inputs[name].shape)}"
            raise ValueError(f"grad.{name} has the shape {shapes}")
        values += grad[name].values if name in grad else [None] * math.prod(inputs[name].shape)
    return tuple(values)


def _check_code(expr: str, setup: str, inputs: dict[str, Input]) -> None:
    """Parse a case's code without running it, so that a mistake shows before any install."""
    tables = {}
    for key, source, mode in (("setup", setup, "exec"), ("expr", f"(\n{expr}\n)", "eval")):
        try:
            tables[key] = symtable.symtable(source, key, mode)
        except SyntaxError as error:
            raise ValueError(f"{key} isn't valid Python: {syntax_cause(error)}") from error
    if "import *" in setup:
        return
    bound = {
        *inputs,
        "torch",
        "F",
        "inf",
        "nan",
        *dir(builtins),
        *tables["setup"].get_identifiers(),
    }
    for symbol in tables["expr"].get_symbols():
        if not symbol.is_assigned() and symbol.get_name() not in bound:
            raise ValueError(f"expr uses {symbol.get_name()}, which no input or setup defines")


def _outermost_operator(expr: str) -> str:
    """Return the operator to file a case under. In `x.std(1).sum()` that is std, not the sum."""
    names = []
    for node in ast.walk(ast.parse(f"(\n{expr}\n)", mode="eval")):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute | ast.Name):
            names.append(node.func.attr if isinstance(node.func, ast.Attribute) else node.func.id)
        elif isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            names.append(_OPERATORS[type(node.op)])
    return next((name for name in names if name != "sum"), "sum" if names else "expression")
