"""Find an operator's derivative in the derivatives.yaml that recent wheels carry."""

import re
from collections.abc import Sequence

from gradwatch.builds.interpreter import Interpreter

_FILE = "torchgen/packaged/autograd/derivatives.yaml"
_ENTRY = re.compile(r"(?m)^- name: \"?(\w+).*(?:\n[ \t]+\S.*)*")
_MOST_ENTRIES = 4
_RESHAPING = ("view", "repeat", "expand", "t", "transpose", "squeeze", "unsqueeze", "clone")


def formulas(python: Interpreter, ops: Sequence[str], nodes: Sequence[str]) -> str | None:
    """Return the entries for some operators, or else for the autograd nodes that they consist of.

    A node such as LinalgDetBackward0 is named after its entry, here `_linalg_det`.
    """
    path = python.site_packages / _FILE
    if not path.is_file():
        return None
    entries = [(_key(found[1]), found[0]) for found in _ENTRY.finditer(path.read_text("utf-8"))]
    in_graph = [_key(re.sub(r"Backward\d*$", "", node)) for node in nodes]
    named = [_key(op) for op in ops]
    of_operator = [key for key in in_graph if any(op in key for op in named)]
    in_graph = [key for key in in_graph if key not in _RESHAPING] or in_graph
    wanted = of_operator or in_graph or [key for op in named for key in (op, f"{op}forward")]
    found = [text for key in dict.fromkeys(wanted) for name, text in entries if name == key]
    if not of_operator and len(found) > _MOST_ENTRIES:
        return None  # too many entries to point at a cause
    return "\n\n".join(found[:_MOST_ENTRIES]) or None


def _key(name: str) -> str:
    return name.replace("_", "").lower()
