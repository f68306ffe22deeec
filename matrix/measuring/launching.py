"""What every process of a build starts with."""

import os
import shutil
from pathlib import Path

import suites.benchmarks
from matrix.builds.interpreter import Interpreter, variables
from matrix.measuring.hardware import gpu_choice

THREADS = 1

_SETTINGS = {
    "OMP_NUM_THREADS": str(THREADS),
    "MKL_NUM_THREADS": str(THREADS),
    "OPENBLAS_NUM_THREADS": str(THREADS),
    "NVIDIA_TF32_OVERRIDE": "0",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as nvidia-smi numbers them
    # glibc would otherwise decide from a process's past whether a large tensor costs page faults.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


def build_variables(interpreter: Interpreter, *first_on_path: Path) -> dict[str, str]:
    given = variables(interpreter.managed)
    path = [*map(str, (*first_on_path, *interpreter.extra_path)), given.get("PYTHONPATH")]
    joined = os.pathsep.join(filter(None, path))
    programs = [*(each / "bin" for each in interpreter.extra_path), interpreter.executable.parent]
    return {
        **given,
        # So that `python` and `pip` mean this build's, as they would after activating it.
        "PATH": os.pathsep.join([*map(str, programs), given.get("PATH", os.defpath)]),
        **_SETTINGS,
        "CUDA_VISIBLE_DEVICES": gpu_choice(),
        "PYTHONPATH": joined,
        "ASV_PYTHONPATH": joined,  # without it, asv's script takes PYTHONPATH off the path again
    }


def copy_benchmarks(target: Path) -> None:
    """A build can't import them where they are: the host's packages would come along."""
    copy_package(Path(suites.benchmarks.__file__).parent, target)


def copy_package(package: Path, target: Path) -> None:
    shutil.copytree(package, target, ignore=shutil.ignore_patterns("__pycache__"))
