"""Sweep functions over every value on one build, and grade the derivatives that it gives."""

import contextlib
import itertools
import json
import re
import signal
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradwatch.builds.interpreter import Interpreter
from gradwatch.errors import Unavailable
from gradwatch.folders import scratch
from gradwatch.measure.machine import build_variables, copy_runner
from gradwatch.model import Row
from gradwatch_suites.accuracy import grids, levels, regions
from gradwatch_suites.accuracy.functions import SweptFunction
from gradwatch_suites.accuracy.levels import KINDS, UPSTREAMS

_VECTOR = 64  # elements; inputs are padded to a multiple, so that no point falls in a scalar tail
# A crash, or the runner's own limit on time.
_TORCHS_ENDINGS = [
    -each for each in (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGALRM)
]

_Process = subprocess.Popen[bytes]


def sweep(interpreter: Interpreter, functions: Sequence[SweptFunction]) -> list[Row]:
    """Return a row for each function, dtype, order and upstream gradient."""
    rows: list[Row] = []
    waiting = list(itertools.product(functions, grids.DTYPES))
    while waiting:
        with _runner(interpreter) as process:
            try:
                while waiting:
                    function, dtype = waiting.pop(0)
                    rows += list(_swept(process, function, dtype))
            except (EOFError, BrokenPipeError) as error:
                if process.wait() not in _TORCHS_ENDINGS:
                    raise Unavailable(f"Its sweep ended with status {process.wait()}.") from error
                cause = f"the process ended with {signal.Signals(-process.wait()).name}"
                rows += [row for order in (1, 2) for row in _keys(function, dtype, order, cause)]
    return rows


def _keys(function: SweptFunction, dtype: str, order: int, error: str | None) -> list[Row]:
    shared = {name: getattr(function, name) for name in ("revision", "op", "expr")}
    shared |= {"dtype": dtype, "order": order, "error": error and re.sub(r"\S*/", "", error)}
    return [shared | {"upstream": each} for each in UPSTREAMS]


@contextlib.contextmanager
def _runner(interpreter: Interpreter) -> Iterator[_Process]:
    with scratch() as folder:
        copy_runner(folder)
        process = subprocess.Popen(
            [interpreter.executable, "-m", "gradwatch_suites.runner.every_value"],
            cwd=folder,
            env=build_variables(interpreter),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield process
        finally:
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                process.communicate()


def _swept(process: _Process, function: SweptFunction, dtype: str) -> Iterator[Row]:
    assert process.stdin
    points = grids.points(dtype, len(function.inputs))
    count, is_defined = len(points[0]), function.is_defined(*points)
    size = count + -count % _VECTOR
    request = {name: getattr(function, name) for name in ("expr", "inputs", "wrt")}
    request |= {"dtype": dtype, "size": size, "upstreams": UPSTREAMS}
    process.stdin.write(json.dumps(request).encode() + b"\n")
    # Outside its domain an operator may raise or hang, so the first point inside takes that place.
    for values in points:
        filler = values[is_defined.argmax()]
        padded = np.append(np.where(is_defined, values, filler), [filler] * (size - count))
        process.stdin.write(padded.tobytes())
    process.stdin.flush()
    true = function.derivatives(*points)  # while torch works
    for order in (1, 2):
        error, got = _answer(process, size)
        rows = _keys(function, dtype, order, error)
        if error:
            yield from rows
            continue
        got = got.reshape(len(UPSTREAMS), -1, size)[:, :, :count]
        graded = levels.graded(function, dtype, points, order, got, true[order])
        for row, by_part, values in zip(rows, graded, got, strict=True):
            yield row | _described(by_part, values, dtype, len(points))


def _answer(process: _Process, size: int) -> tuple[str | None, Any]:
    assert process.stdout
    header = json.loads(process.stdout.readline() or "null")
    data = process.stdout.read(8 * size * header["parts"]) if header else b""
    if not header or len(data) < 8 * size * header["parts"]:
        raise EOFError
    return header["error"], np.frombuffer(data)


def _described(by_part: levels.Levels, got: Any, dtype: str, arguments: int) -> Row:
    """Return the worst level at each point, with what torch gave at one point of each range."""
    worst = by_part.max(axis=0)
    shaped = worst.reshape([len(grids.axis(dtype, arguments))] * arguments)
    examples = []
    for kind in KINDS:
        mask = regions.failing(shaped, kind)
        for box in regions.boxes(mask, dtype):
            point = regions.example(mask, box, dtype)
            part = int(by_part[:, point].argmax())
            examples.append({"point": point, "part": part, "got": float(got[part, point])})
    return {"levels": levels.as_text(worst), "examples": examples}
