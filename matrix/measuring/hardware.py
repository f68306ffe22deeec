"""Describe this machine without importing torch, and without naming it."""

from __future__ import annotations

import hashlib
import os
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

from matrix.store.run import AMD

NO_GPU = "nvidia-smi shows no GPU on this machine."

# What torch asks of a processor before it takes each family of kernels.
_VECTORS = {
    "avx512": {"avx512vl", "avx512bw", "avx512dq", "fma"},
    "avx2": {"avx2", "fma"},
    "sve": {"sve"},
}


@dataclass(frozen=True)
class Hardware:
    cpu: str
    cpu_kind: str
    gpu: str | None
    driver: str | None

    def kind(self, device: str) -> str:
        return str(self.gpu) if device == "cuda" else self.cpu_kind

    @property
    def machine(self) -> str:
        return hashlib.sha256(f"{platform.node()} {self.cpu} {self.gpu}".encode()).hexdigest()[:8]


def this_machine() -> Hardware:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    flags = set((fields.get("flags") or fields.get("Features", "")).split())
    native = next((name for name, needs in _VECTORS.items() if needs <= flags), "default")
    vector = os.environ.get("ATEN_CPU_CAPABILITY") or native
    model = fields.get("model name") or platform.processor() or platform.machine()
    maker = [AMD] if model.startswith(AMD) else []
    return Hardware(model, " ".join([platform.machine(), vector, *maker]), *_gpu())


def gpu_choice() -> str:
    """The one GPU that is described and measured: the first that is visible."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()


def _gpu() -> tuple[str, str] | tuple[None, None]:
    if gpu_choice() in ("", "-1"):
        return None, None
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return None, None
    gpus = [line.split(", ") for line in listing.stdout.splitlines()]
    # A scheduler may number the GPUs its own way, and then it shows nvidia-smi only ours.
    chosen = [gpu for gpu in gpus if gpu_choice() in gpu[:2]] or gpus
    return (chosen[0][2], chosen[0][3]) if chosen else (None, None)
