"""Differentiate an expression at many values at once, for as long as requests come on stdin.

A request is a line of JSON, and then each input in float64. For each order of derivative the answer
is a line of JSON, and unless that has an error, the derivatives for each upstream gradient.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
import warnings
from typing import IO, Any, Iterator, Sequence

from gradwatch_suites.runner.evaluator import new_scope

_LIMIT = 60  # seconds for one request, after which the process ends


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    import torch

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for line in requests:
        signal.alarm(_LIMIT)
        request, inputs = json.loads(line), {}
        for name in request["inputs"]:
            inputs[name] = torch.empty(request["size"], dtype=torch.float64)
            data = requests.read(8 * request["size"])
            ctypes.memmove(inputs[name].data_ptr(), data, len(data))
        for order in (1, 2):
            try:
                parts = [_bytes(torch, each) for each in _derivatives(request, inputs, order)]
                error = None
            except Exception as raised:
                parts, error = [], f"{type(raised).__name__}: {raised}".splitlines()[0][:300]
            answers.write(json.dumps({"error": error, "parts": len(parts)}).encode() + b"\n")
            answers.writelines(parts)
        answers.flush()
        signal.alarm(0)


def _derivatives(request: dict[str, Any], inputs: dict[str, Any], order: int) -> Iterator[Any]:
    """Yield the gradient's elements for each upstream gradient, or the Hessian's, row by row."""
    scope = new_scope()
    torch = scope["torch"]
    dtype = getattr(torch, request["dtype"])
    scope.update({name: tensor.to(dtype).clone() for name, tensor in inputs.items()})
    leaves = [scope[name].requires_grad_() for name in request["wrt"]]
    output = eval(request["expr"], scope)

    def gradient(of: Any, upstream: float, is_differentiated: bool) -> Sequence[Any]:
        grads = [None] * len(leaves)
        if of.requires_grad:
            weights = torch.full(of.shape, upstream, dtype=torch.float64).to(of.dtype)
            grads = torch.autograd.grad(of, leaves, weights, True, is_differentiated, True, True)
        return [torch.zeros(request["size"]) if each is None else each for each in grads]

    for upstream in request["upstreams"]:
        for first in gradient(output, upstream, order == 2):
            yield from [first] if order == 1 else gradient(first, 1.0, False)


def _bytes(torch: Any, tensor: Any) -> bytes:
    # Copying makes a lazy tensor of zeros real, too.
    plain = torch.zeros(tensor.numel(), dtype=torch.float64).copy_(tensor.detach().reshape(-1))
    return ctypes.string_at(plain.data_ptr(), 8 * plain.numel())


if __name__ == "__main__":
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing which torch prints gets among the answers
    serve(sys.stdin.buffer, channel)
    os._exit(0)  # after a backward pass, torch 1.6 to 1.8 often hang in their destructors
