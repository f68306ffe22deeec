"""From a name in torch to the operators that it stands for."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any

# Everything that is called in these is an operator, unless names.toml says otherwise.
_HOMES = ("", "nn", "nn.functional", "linalg", "special", "fft", "Tensor", "ops.aten")
_SETTINGS = ("set_", "get_", "is_", "_")


@functools.cache
def _table() -> dict[str, Any]:
    listed = tomllib.loads(Path(__file__).with_name("names.toml").read_text(encoding="utf-8"))
    return listed | {key: set(listed[key].split()) for key in ("methods", "not_operators")}


def operators_of(name: str) -> list[str]:
    """For `clamp_`, `clip`, `LayerNorm` or `linalg.inv`. A name without an alias is its own."""
    same_as = _table()["same_as"]
    last = name.rpartition(".")[2].removesuffix("_").removeprefix("Lazy")
    for form in (name, last, re.sub(r"\dd$", "", last)):
        if form in same_as:
            return list(same_as[form].split())
    return [re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", last).lower()]


def of_method(name: str) -> list[str]:
    return operators_of(name) if name.removesuffix("_") in _table()["methods"] else []


def of_path(path: str, is_called: bool) -> list[str]:
    """For a full name such as torch.nn.functional.relu, which may also be passed as a value."""
    inside = re.sub(r"^torch\.|(?<=\.)modules\.(\w+\.)?", "", path)
    inside = re.sub(r"^(ops\.aten\.\w+)\.\w+$", r"\1", inside)  # without the overload's name
    home, _, name = inside.rpartition(".")
    if name.endswith("detect_anomaly") or (home == "nn.utils" and name.startswith("clip_grad")):
        return operators_of(name)
    if home not in _HOMES or name in _table()["not_operators"] or name.startswith(_SETTINGS):
        return []
    if home == "Tensor" or (home == "" and not is_called):  # torch.float32 is no operator
        return of_method(name)
    if name[0].isupper() != (home == "nn"):  # torch.Tensor, or nn.init
        return []
    return operators_of(inside)
