"""Turn a name that a user typed, or that their code uses, into the operators it stands for.

Cases are filed under one name for each operator. operators.toml holds torch's other names for it.
"""

from __future__ import annotations

import difflib
import functools
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from gradwatch.errors import BadInput

if sys.version_info >= (3, 11):
    import tomllib
else:  # in a pack
    import tomli as tomllib

# Every function in these namespaces of torch is an operator, unless operators.toml says otherwise.
_NAMESPACES = (
    "",
    "nn",
    "nn.functional",
    "linalg",
    "special",
    "fft",
    "sparse",
    "Tensor",
    "ops.aten",
)
_MISSING_NAME = re.compile(
    r"AttributeError: (?:module 'torch\S*|'Tensor' object) has no attribute '(\w+)'"
)
# The names in the table `training` are found in these namespaces, and in the modules inside them.
_TRAINING_NAMESPACES = re.compile(
    r"|Tensor|func|(optim|nn\.init|nn\.utils|utils\.data|(cuda\.|cpu\.)?amp)(\..*)?"
    r"|(autograd|utils\.checkpoint)(\..*)?"
)
_TRAINING_METHODS = re.compile(
    r"\w+_|zero_grad|bernoulli|multinomial|backward|retain_grad|register_\w+"
)
_SETTINGS = ("set_", "get_", "is_", "_")


def resolve(name: str, known: Collection[str]) -> list[str]:
    """Return the known operators that a name typed by the user stands for, if any.

    `clamp`, `torch.clip`, `Tensor.clamp_` and `Clamp` are one operator, and so are `layer_norm`,
    `nn.LayerNorm` and `layernorm`. A user's case may be filed under any of those names.
    """
    name = name.strip()
    meant = _spellings(name.removeprefix("torch.").removesuffix("()"))
    found = sorted(op for op in known if op == name or _spellings(op) <= meant)
    last, training = name.removesuffix("()").rpartition(".")[2], _table()["training"]
    if last in training:  # torch.normal isn't normal_
        found = [op for op in found if op == last or op not in training]
    distribution = [op for op in _of_distribution(last) if op in known]
    if not distribution or not training.issuperset(found):
        return found
    # `Normal` is the distribution, `normal_` is the random operator, and `normal` may be either.
    if last[0].isupper():
        return distribution
    return found if found and (last != name or last.endswith("_")) else [*found, *distribution]


def used_by(name: str, known: Collection[str]) -> list[str]:
    """Return the known operators behind a name that `of_path` or `of_method` found in code."""
    if name in _table()["training"]:  # code tells torch.normal from normal_, and both from Normal
        return [op for op in known if op == name]
    return resolve(name, known)


def is_part_of(name: str, benchmark: str) -> bool:
    """Say whether a name is a user's asv benchmark, or a module, class or function in its name."""
    return f".{name}." in f".{benchmark}."


def by_spelling(known: Collection[str]) -> dict[str, list[str]]:
    """Return the known operators under each of their names, as `normalised_name` spells those."""
    found: dict[str, list[str]] = {}
    for op in known:
        for name in {op, re.sub(r"\dd$|_distribution$", "", op)}:
            found.setdefault(normalised_name(name), []).append(op)
    for name, ops in _table()["same_as"].items():
        if stood_for := [op for op in ops.split() if op in known]:
            found.setdefault(normalised_name(name), stood_for)
    return found


def normalised_name(name: str) -> str:
    """Return a name in lower case, with only its letters and digits: `layernorm`."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def is_torchs(op: str) -> bool:
    """Say whether a case's operator is one of torch's, and not a function of the user's."""
    return set(operators_of(op)) <= _torchs_operators()


def resolve_all(
    names: Iterable[str], known: Collection[str], what: str = "case", asv: Collection[str] = ()
) -> list[str]:
    """Return the operators that the values of `--op` stand for, and refuse an unknown one.

    `asv` has those of the known names that are a user's benchmarks, which have no other spellings.
    """
    found, others = [], [op for op in known if op not in asv]
    for name in names:
        ops = sorted(op for op in asv if is_part_of(name.partition("(")[0], op))
        if not (ops and "." in name):
            ops += resolve(name, others)
        if not ops:
            hint = nearest(name.rpartition(".")[2], known)
            raise BadInput(f"No {what} has the operator {name[:200]!r}.{hint}")
        found += ops
    return list(dict.fromkeys(found))


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known names nearest to a mistyped name, or ""."""
    matches = difflib.get_close_matches(name[:200], known)
    return f" Nearest: {', '.join(matches)}." if matches else ""


def mistyped_operator(error: str) -> str | None:
    """Return the operator that was surely meant, if an error is about a mistyped name in torch.

    An old build gives the same error for a name that it doesn't have yet. So the name must be
    unknown to gradwatch, and be a known operator with a letter dropped, doubled or swapped with the
    next.
    """
    missing = _MISSING_NAME.match(error)
    known = _torchs_operators()
    if not missing or missing[1] in {*known, *_table()["not_operators"], *_table()["same_as"]}:
        return None
    return next((name for name in sorted(known) if missing[1] in _mistypings(name)), None)


@functools.cache
def _mistypings(name: str) -> set[str]:
    found = set()
    for at in range(len(name) - 1):
        start, first, second, rest = name[:at], name[at], name[at + 1], name[at + 2 :]
        found.add(start + second + first + rest)
        found.add(start + first + first + second + rest)
        if len(name) > 4 and at > 0:  # what is left of a shorter name may be another operator
            found.add(start + second + rest)
    return found


@functools.lru_cache(maxsize=4096)
def _spellings(name: str) -> frozenset[str]:
    """Return the operators behind a name, in lower case and without underscores."""
    return frozenset(op.lower().replace("_", "") for op in operators_of(name))


@functools.cache
def _table() -> dict[str, Any]:
    listed = tomllib.loads(Path(__file__).with_name("operators.toml").read_text(encoding="utf-8"))
    listed["training"] += listed["engine"]
    return listed | {
        key: set(listed[key].split())
        for key in ("methods", "views", "functions", "training", "not_operators")
    }


@functools.cache
def _torchs_operators() -> frozenset[str]:
    return frozenset(
        {*_table()["methods"], *_table()["views"], *_table()["functions"], *_table()["training"]}
    )


def operators_of(name: str) -> list[str]:
    """Return the operators behind a name such as `clamp_`, `clip`, `LayerNorm` or `linalg.inv`.

    A name that has no alias stands for itself, whether or not it has a case.
    """
    same_as, last = _table()["same_as"], name.rpartition(".")[2]
    if last in _table()["training"]:
        return [last]
    last = last.removesuffix("_").removeprefix("Lazy")
    for form in (name, last, re.sub(r"\dd$", "", last)):
        if form in same_as:
            return list(same_as[form].split())
    return [re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", last).lower()]


def of_method(name: str) -> list[str]:
    """Return the operators behind a method's name, if it has a gradient or is one of training's."""
    if name in _table()["training"] and _TRAINING_METHODS.fullmatch(name):
        return operators_of(name)
    return operators_of(name) if name.removesuffix("_") in _table()["methods"] else []


def _of_distribution(name: str) -> list[str]:
    """Return the operator that a class of torch.distributions is filed under, if it has cases."""
    wanted = f"{name.lower().removesuffix('distribution')}distribution"
    return [op for op in _table()["functions"] if op.replace("_", "") == wanted]


def of_path(path: str, is_called: bool) -> list[str]:
    """Return the operators behind a full name in code, such as torch.nn.functional.relu."""
    inside = re.sub(r"^torch\.|(?<=\.)modules\.(\w+\.)?", "", path)
    inside = re.sub(r"^(ops\.aten\.\w+)\.\w+$", r"\1", inside)  # without the overload's name
    namespace, _, name = inside.rpartition(".")
    if name in _table()["training"] and _TRAINING_NAMESPACES.fullmatch(namespace):
        return operators_of(name)
    alias = inside.removeprefix("utils.checkpoint.")
    if namespace in ("autograd", "func", "utils.checkpoint") and alias in _table()["same_as"]:
        return operators_of(alias)
    if name.endswith("detect_anomaly") or (
        namespace == "nn.utils" and name.startswith("clip_grad")
    ):
        return operators_of(name)
    if namespace.startswith("nn.utils") and name in _table()["functions"]:
        return [name]
    if namespace.startswith("distributions"):
        return _of_distribution(name)
    if (
        namespace not in _NAMESPACES
        or name in _table()["not_operators"]
        or name.startswith(_SETTINGS)
    ):
        return []
    if namespace == "Tensor" or (namespace == "" and not is_called):  # torch.float32 is no operator
        return of_method(name)
    if name[0].isupper() != (namespace == "nn"):  # torch.Tensor, or nn.init
        return []
    return operators_of(inside)
