"""The columns that describe a run."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

# MKL takes other kernels on this maker's CPUs, and singular matrices then give other results. So a
# `cpu` that starts with it has a `hardware` that ends with it.
AMD = "AMD"


@dataclass(frozen=True)
class Run:
    """What was measured, where and when. Every row repeats it, so that a file stands alone."""

    version: str
    build: str
    commit: str
    source: str  # index, or interpreter
    previous: str | None  # the release before this one on the index
    python: str
    packages: str  # what `--with` installed
    device: str
    hardware: str
    machine: str  # a digest, by which times from different machines are kept apart
    cpu: str
    gpu: str | None
    driver: str | None
    cudnn_version: str | None
    threads: int
    tf32: bool
    date: datetime
