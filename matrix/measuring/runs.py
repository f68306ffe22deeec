"""The record of a run."""

from datetime import datetime, timezone

from matrix.builds.interpreter import Interpreter
from matrix.measuring.hardware import Hardware
from matrix.measuring.launching import THREADS
from matrix.store.run import Run


def describe(torch: Interpreter, hardware: Hardware, device: str, cudnn: object = None) -> Run:
    on_gpu = device == "cuda"
    return Run(
        version=torch.version,
        build=torch.build,
        commit=torch.commit,
        source="index" if torch.managed else "interpreter",
        previous=torch.previous,
        python=torch.python,
        packages=torch.extra_packages,
        device=device,
        hardware=hardware.kind(device),
        machine=hardware.machine,
        cpu=hardware.cpu,
        gpu=hardware.gpu if on_gpu else None,
        driver=hardware.driver if on_gpu else None,
        cudnn_version=str(cudnn) if cudnn else None,
        threads=THREADS,
        tf32=False,
        date=datetime.now(timezone.utc),
    )
