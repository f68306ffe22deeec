"""Read a user's case file, whose format docs/cases.md describes."""

import ast
import builtins
import difflib
import keyword
import math
import symtable
import sys
import textwrap
import tomllib
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradwatch_suites.core.case import (
    AUTOCAST,
    LARGE,
    ORDINARY,
    Case,
    Description,
    Input,
    Scheduling,
)
from gradwatch_suites.core.dtypes import FORMATS
from gradwatch_suites.core.expectation import DIFFERENCES
from gradwatch_suites.core.revision import revised
from gradwatch_suites.own_cases import sample_points
from gradwatch_suites.runner import projection
from gradwatch_suites.runner.program import JOINING, RESERVED, enclosed

MAX_BYTES = 5_000_000
MAX_CASES = 10_000
MAX_ELEMENTS = 100_000
MAX_DIMENSIONS = 8
MAX_CHOSEN = 250_000  # elements of all the shapes in a file, each of which is filled many times
MAX_JUDGED = 500  # elements to differentiate by, since each takes its own forward passes
MISTAKES = (ValueError, OverflowError, RecursionError, MemoryError)

_REQUIRED = ("name", "expr", "inputs")
_KEYS = (
    *_REQUIRED,
    "op",
    "setup",
    "upstream",
    "wrt",
    "dtypes",
    "types",
    "grad",
    "order",
    "judge",
    "autocast",
)
_DTYPES = [dtype for dtype in FORMATS if "complex" not in dtype]
# The least and the greatest value of each type that has no gradient. A store holds values as
# float64, which is exact up to 2**53.
_INTEGER_RANGES = {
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
    names: set[str] = set()
    chosen = 0
    for position, table in enumerate(tables, 1):
        try:
            if not _is_large(table):
                chosen += sum(each.size for each in _shaped_inputs(table).values())
            if chosen > MAX_CHOSEN:
                raise ValueError(f"the file's shapes are past the limit of {MAX_CHOSEN:,} elements")
            declared = cases_in(table, packages)
            if not names.isdisjoint(case.name for case in declared):
                raise ValueError("an earlier case has this name")
        except MISTAKES as error:
            named = f" ({table['name']})" if table.get("name") else ""
            raise BadCaseFile(f"{path}, case {position}{named}: {cause(error)}") from error
        names.update(case.name for case in declared)
        cases += declared
    return cases


def cause(error: Exception) -> str:
    """Say in plain words why a file couldn't be read."""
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
    """Return the cases that one table declares: one for each dtype, and for each point to try."""
    _check_names(table, _KEYS, "key")
    shaped = _shaped_inputs(table)
    if not shaped:
        return _cases_at_a_point(table, packages)
    if "grad" in table:
        raise ValueError(
            f'grad needs values for every input. With a shape, use judge = "{DIFFERENCES}"'
        )
    if _is_large(table):
        return _large_cases(table, shaped, packages)
    name, cases = _text(table, "name"), []
    for point in sample_points.points(shaped):
        filled = {key: Input(key, shaped[key].shape, tuple(point.values[key])) for key in shaped}
        named = {"name": name and f"{name}-{point.suffix}", "inputs": table["inputs"] | filled}
        for case in _cases_at_a_point(table | named, packages):
            impact = sample_points.impact_of(point)
            is_timed = case.scheduling.timed and impact == ORDINARY
            description, scheduling = Description(where=point.where), Scheduling(timed=is_timed)
            cases.append(
                replace(case, impact=impact, description=description, scheduling=scheduling)
            )
    return cases


def _is_large(table: dict[str, Any]) -> bool:
    """Say whether a case's shapes are too large to store, or to judge element by element."""
    shaped = _shaped_inputs(table)
    sizes = [each.size for each in shaped.values()]
    if max(sizes, default=0) > MAX_ELEMENTS or sum(sizes) > MAX_CHOSEN:
        return True
    floating = [name for name, each in shaped.items() if not each.is_whole]
    wrt = _choices(table, "wrt", list(table["inputs"]), "input") if shaped else ()
    judged = sum(shaped[name].size for name in floating if name in wrt or not wrt)
    return "judge" in table and judged > MAX_JUDGED


def _large_cases(
    table: dict[str, Any], shaped: dict[str, sample_points.ShapedInput], packages: str
) -> list[Case]:
    """Return the cases of a table whose shaped inputs are generated, as in runner/projection.py."""
    elements = sum(each.size for each in shaped.values())
    if elements > projection.MOST_ELEMENTS:
        raise ValueError(f"its shapes are past the limit of {projection.MOST_ELEMENTS:,} elements")
    if "upstream" in table or table.get("order", 1) != 1:
        raise ValueError("a large case is kept as a summary, so it takes no upstream and no order")
    for name, each in shaped.items():
        if each.is_whole:
            _types({**table, "types": {name: _type_given(table, name)}}, {name: _ends(name, each)})
    coordinates = {name: projection.coordinates(name) for name in shaped}
    cases = []
    for plain in _cases_at_a_point(table | {"inputs": table["inputs"] | coordinates}, packages):
        is_half = plain.dtype.endswith("float16")
        levels = projection.COARSE if is_half else projection.DISTINCT
        for point in sample_points.generated_points(shaped, levels):
            # Scaling the summary up would take a gradient out of float16's range.
            setup, expr = projection.projected(
                f"_joined(({enclosed(plain.expr)}))",
                point.tensors,
                0 if plain.dtype == "float16" else elements,
            )
            large = replace(
                plain,
                name=f"{plain.name}-{point.suffix}",
                expr=expr,
                setup="\n\n".join([JOINING, setup, plain.setup]).strip(),
                upstream=projection.UPSTREAM,
                impact=sample_points.impact_of(point),
                description=Description(where=point.where, topic=LARGE),
                scheduling=Scheduling(),
            )
            cases.append(revised(large))
    return cases


def _ends(name: str, shaped: sample_points.ShapedInput) -> Input:
    return Input(name, (2,), shaped.ends)


def _shaped_inputs(table: dict[str, Any]) -> dict[str, sample_points.ShapedInput]:
    """Return the inputs that are given as a shape."""
    inputs = table.get("inputs")
    shaped = inputs.items() if isinstance(inputs, dict) else ()
    return {
        name: _shaped_input(table, name, given) for name, given in shaped if isinstance(given, dict)
    }


def _shaped_input(
    table: dict[str, Any], name: str, given: dict[str, Any]
) -> sample_points.ShapedInput:
    """Read an input that is given as a shape and perhaps a range."""
    _check_names(given, ("shape", "range"), f"key of inputs.{name} called")
    shape = [given["shape"]] if type(given.get("shape")) is int else given.get("shape")
    if not isinstance(shape, list) or any(type(each) is not int or each < 0 for each in shape):
        raise ValueError(f"inputs.{name} needs a shape of whole numbers, such as shape = [2, 3]")
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"inputs.{name} is past the limit of {MAX_DIMENSIONS} dimensions")
    dtype = _type_given(table, name)
    ends = given.get("range", [0, 1] if dtype == "bool" else None)
    if ends is None:
        if dtype in _INTEGER_RANGES:
            raise ValueError(
                f"inputs.{name} is of type {dtype}, so it needs a range, such as [0, 9]"
            )
        return sample_points.ShapedInput(tuple(shape), None)
    are_numbers = isinstance(ends, list) and all(type(end) in (int, float) for end in ends)
    if not (are_numbers and len(ends) == 2 and -math.inf < ends[0] <= ends[1] < math.inf):
        raise ValueError(f"the range of inputs.{name} must be two finite numbers, the lower first")
    return sample_points.ShapedInput(
        tuple(shape), (float(ends[0]), float(ends[1])), dtype in _INTEGER_RANGES
    )


def _cases_at_a_point(table: dict[str, Any], packages: str) -> list[Case]:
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
    if halves := _autocast_types(table):
        dtypes, types = halves, {name: dtype or "float32" for name, dtype in types.items()}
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
        mode=AUTOCAST if halves else "backward",
        own=True,
        packages=packages,
        input_types=tuple(types.values()) if any(types.values()) else (),
        stated=_stated(_tensors(table, "grad"), inputs, wrt),
        probed=_is_judged(table, sum(inputs[name].size for name in wrt)),
    )
    return [
        revised(
            replace(
                case, dtype=dtype, scheduling=Scheduling(timed=dtype == dtypes[0] and not halves)
            )
        )
        for dtype in dtypes
    ]


def _autocast_types(table: dict[str, Any]) -> tuple[str, ...]:
    """Return the half types to which a case's forward pass is autocast, if there are any."""
    halves = _choices(table, AUTOCAST, ["bfloat16", "float16"], "type for autocast")
    if halves and "dtypes" in table:
        raise ValueError("under autocast the inputs are float32, so give types in place of dtypes")
    if halves and table.get("order", 1) != 1:
        raise ValueError("autocast goes only with order = 1")
    return halves


def _is_judged(table: dict[str, Any], elements: int) -> bool:
    """Say whether a case asks to be judged by finite differences of its forward pass."""
    if "judge" not in table:
        return False
    _check_names([_text(table, "judge").lower()], [DIFFERENCES], "judge")
    if "grad" in table:
        raise ValueError("give either grad or judge, and not both")
    if elements > MAX_JUDGED:
        raise ValueError(
            f"judge takes at most {MAX_JUDGED} elements in wrt, and it has {elements:,}"
        )
    return True


def _check_names(given: Any, allowed: Any, what: str) -> None:
    """Raise ValueError for a name that isn't allowed, and suggest the nearest allowed name."""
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
    if isinstance(given, Input):  # its values were chosen for a shape
        return given
    shape: list[int] = []
    level = [given]
    while level and all(isinstance(item, list) for item in level):
        if len({len(item) for item in level}) > 1:
            raise ValueError(f"{name} is ragged: its rows differ in length")
        shape.append(len(level[0]))
        level = [inner for item in level for inner in item]
    _check_size(name, len(shape), len(level))
    for item in level:
        if isinstance(item, list):
            raise ValueError(f"{name} is ragged: it mixes numbers and lists")
        if not isinstance(item, int | float):
            hint = "inf, nan, true and false take no quotes"
            raise ValueError(f"{name} holds {item!r}, not a number. {hint}")
    if len({isinstance(item, bool) for item in level}) > 1:
        raise ValueError(f"{name} mixes true or false with numbers")
    return Input(name, tuple(shape), tuple(map(float, level)))


def _check_size(name: str, dimensions: int, elements: int) -> None:
    if dimensions > MAX_DIMENSIONS or elements > MAX_ELEMENTS:
        limits = f"{MAX_DIMENSIONS} dimensions and {MAX_ELEMENTS:,} elements"
        raise ValueError(f"{name} is past the limit of {limits}")


def _type_given(table: dict[str, Any], name: str) -> str:
    """Return an input's own type, or "" if it takes the case's dtype."""
    given = table.get("types", {})
    if not isinstance(given, dict) or not all(isinstance(each, str) for each in given.values()):
        raise ValueError('types must be a table, such as { labels = "int64" }')
    dtype = given.get(name, "bool" if _holds_booleans(table["inputs"][name]) else "")
    normalised: str = dtype.strip().lower().removeprefix("torch.")
    return _TYPE_ALIASES.get(normalised, normalised)


def _types(table: dict[str, Any], inputs: dict[str, Input]) -> dict[str, str]:
    types = {name: _type_given(table, name) for name in inputs}
    given = table.get("types", {})
    _check_names(given, list(inputs), "input")
    for name, tensor in inputs.items():
        dtype = types[name]
        if name in given:
            _check_names([dtype], [*_INTEGER_RANGES, *_DTYPES], "type")
        if dtype and not fits(dtype, tensor):
            limits = "whole numbers from {:,} to {:,}".format(*_INTEGER_RANGES[dtype])
            raise ValueError(f"inputs.{name} is of type {dtype}, so it can hold only {limits}")
    return types


def fits(dtype: str, tensor: Input) -> bool:
    """Say whether a dtype can hold an input's values."""
    if dtype not in _INTEGER_RANGES:
        return dtype in FORMATS
    least, greatest = _INTEGER_RANGES[dtype]
    return all(value.is_integer() and least <= value <= greatest for value in tensor.values)


def _holds_booleans(given: Any) -> bool:
    """Say whether a tensor that `_tensor` has accepted was written with true and false."""
    while isinstance(given, list) and given:
        given = given[0]
    return isinstance(given, bool)


def _differentiated(table: dict[str, Any], types: dict[str, str]) -> tuple[str, ...]:
    """Return the inputs that `wrt` names, which by default are all the floating-point inputs."""
    floating = tuple(name for name, dtype in types.items() if dtype not in _INTEGER_RANGES)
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
    """Return the user's `grad`, flat over `wrt`, with None for each element that it leaves out."""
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
