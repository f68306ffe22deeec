"""Record a build's public Python names, so that the ones that a later build lacks can be told."""

import json
import subprocess

from matrix.builds.interpreter import Interpreter
from matrix.errors import Unavailable
from matrix.folders import scratch
from matrix.measure.machine import build_variables, copy_benchmarks
from matrix.model import Row

_TIME_LIMIT = 600  # seconds


def public_names(interpreter: Interpreter) -> list[Row]:
    """Return a row for each public module of a build, with the names in it."""
    with scratch() as folder:
        copy_benchmarks(folder / "benchmarks")
        try:
            done = subprocess.run(
                [interpreter.executable, "-m", "benchmarks.public_names"],
                cwd=folder,
                env=build_variables(interpreter),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIME_LIMIT,
                check=True,
            )
        except subprocess.SubprocessError as error:
            raise Unavailable(f"Its public names couldn't be listed: {error}") from error
    rows: list[Row] = json.loads(done.stdout)
    return rows
