"""From the options of `gradwatch bisect` to the case or the script that they name."""

import ast
import difflib
import warnings
from pathlib import Path

from matrix.errors import BadInput
from matrix.history.built_in import built_in_cases
from matrix.usage.parsing import operators_in
from matrix.usage.reading import MAX_BYTES
from suites import casefile, typed
from suites.benchmarks.case import Case
from suites.workloads import workloads


def named_case(
    name: str | None, file: Path | None, dtype: str | None, packages: str, timing: bool
) -> Case:
    try:
        cases = casefile.read(file, packages) if file else [*built_in_cases(), *workloads()]
    except casefile.BadCaseFile as error:
        raise BadInput(error) from error
    names = list(dict.fromkeys(case.name for case in cases))
    if name is None and len(names) > 1:
        raise BadInput(f"{file} has several cases. Name one of: {', '.join(names[:20])}")
    named = [case for case in cases if name in (None, case.name)]
    if not named:
        of_op = [case.name for case in cases if case.op == name and (case.title or case.timed)]
        nearest = list(dict.fromkeys(of_op))[:8] or difflib.get_close_matches(
            str(name)[:200], names
        )
        hint = f" Nearest: {', '.join(nearest)}." if nearest else ""
        raise BadInput(f"No case is called {str(name)[:200]!r}.{hint}")
    dtypes = {case.dtype: case for case in named}
    if dtype and dtype not in dtypes:
        raise BadInput(f"{named[0].name} has no dtype {dtype!r}. Choose from {', '.join(dtypes)}.")
    case = dtypes[dtype] if dtype else dtypes.get("float32", named[0])
    if not timing and case in workloads():
        raise BadInput(f"{case.name} is only timed. Add --timing.")
    return case


def expression_case(
    expr: str, inputs: list[str], grads: list[str], setup: str, dtype: str | None, packages: str
) -> Case:
    if not inputs:
        raise BadInput("--expr needs its inputs, such as --input 'x=[0.0, 1.0]'.")
    try:
        table = {"name": " ".join(expr.split()), "expr": expr, "setup": setup}
        tensors = {
            "inputs": typed.tensors(inputs, "--input"),
            "grad": typed.tensors(grads, "--grad"),
        }
        return casefile.cases_in(table | tensors | {"dtypes": [dtype or "float32"]}, packages)[0]
    except casefile.MISTAKES as error:
        raise BadInput(f"The expression can't be run: {casefile.cause(error)}") from error


def script_operators(script: Path) -> list[str]:
    """Those that it calls. Reading it also shows a mistake before anything is installed."""
    if not script.is_file():
        raise BadInput(f"--script {script}: there is no such file.")
    if script.stat().st_size > MAX_BYTES:
        raise BadInput(f"--script {script} is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(script.read_bytes())
    except SyntaxError as error:
        raise BadInput(f"{script}, line {error.lineno}, isn't Python: {error.msg}") from error
    except (OSError, ValueError, RecursionError, MemoryError) as error:
        raise BadInput(f"--script {script} can't be read: {casefile.cause(error)}") from error
    if not tree.body:
        raise BadInput(f"--script {script} is empty.")
    called = (op for op, _, written in operators_in(tree) if written[-1] not in "+-*/%@")
    return sorted(set(called), key=lambda op: (op in ("sum", "mean"), op))
