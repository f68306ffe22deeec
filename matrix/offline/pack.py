"""A pack is one file with all that a host needs in order to measure: asv, cases and our runner."""

import json
import shutil
import zipapp
from importlib.metadata import version
from pathlib import Path

from matrix.builds.installing import uv
from matrix.folders import atomic, scratch
from matrix.history.suite import expectations
from matrix.measure.bench import CONFIGURATION
from matrix.measure.lab import Suite
from matrix.offline import host, unpacking

OLDEST_PYTHON = 9  # asv's
_ROOT = Path(__file__).parents[2]
_OURS = (
    "matrix/**/*.py",
    "matrix/operators.toml",
    "suites/__init__.py",
    "suites/benchmarks/*.py",
    "suites/oracle/eras.py",
)
_PINNED = ("asv", "asv-runner")  # the plugin subclasses their internals
_OTHERS = ("filelock", "packaging", "platformdirs", "psutil", "tomli")


def write_pack(
    path: Path,
    python: str,
    machine: str,
    suite: Suite,
    index: str | None,
) -> None:
    """Write a pack for a host's version of Python and its processor."""
    with scratch() as folder:
        command = ["pip", "install", "--target", str(folder), "--only-binary", ":all:"]
        command += ["--python-version", python, "--python-platform", f"{machine}-manylinux_2_17"]
        uv(*command, *(f"{name}=={version(name)}" for name in _PINNED), *_OTHERS, index=index)
        shutil.rmtree(folder / "bin", ignore_errors=True)  # its launchers name local paths
        for source in (CONFIGURATION, *(p for pattern in _OURS for p in _ROOT.glob(pattern))):
            target = folder / source.relative_to(_ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        shutil.copyfile(unpacking.__file__, folder / "__main__.py")
        (folder / unpacking.CONTENTS).write_text(json.dumps({"python": python, "machine": machine}))
        observed, timed = suite.observed, suite.timed
        expected = expectations(observed)
        answers = [(case, expected[case.revision]) for case in observed]
        (folder / host.SUITE).write_text(json.dumps([answers, timed]))
        with atomic(path) as draft:
            zipapp.create_archive(folder, draft, compressed=True)
