"""Choose the built-in cases that are worth running without cuDNN, and under torch.compile.

The compiled cases make about 2,000 graphs, which reach every operator. A graph costs a hundred
times what a case does, and its points are nearly free. So whole graphs are chosen, and the choice
for one operator never depends on another operator.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from gradwatch_suites.core.case import COMPOSITION, ENGINE, Case
from gradwatch_suites.runner.program import graph_key

_SHARE_OF_FORMS = 1 / 3
_LAYOUTS = ("channels-last", "transposed", "sliced")  # an operator gets the first that it has

_Graph = list[Case]


def is_an_idle_twin(case: Case) -> bool:
    """Say whether a case turns off cuDNN for a call that would never have reached cuDNN.

    Such a case isn't run, but keeps its name and its right answer for stored results and for
    `bisect`.
    """
    if not case.scheduling.cuda_only:  # only a twin without cuDNN is CUDA-only
        return False
    if case.op.endswith("_norm"):
        shapes = {tensor.name: tensor.shape for tensor in case.inputs}
        is_half = case.dtype in ("float16", "bfloat16")  # cuDNN would want float32 weights
        return is_half or not ({"weight", "bias"} <= shapes.keys() and len(shapes["x"]) > 2)
    if case.op == "ctc_loss":
        return "int32" not in case.expr or case.dtype != "float32"
    return case.op == "grid_sample" and '"zeros"' not in case.expr


def compiled_subset(cases: Iterable[Case]) -> list[Case]:
    """Return the built-in cases, out of `cases`, that run under torch.compile."""
    by_op: dict[str, dict[str, _Graph]] = {}
    chosen = []
    for case in cases:
        is_empty = not all(tensor.size for tensor in case.inputs)
        is_one_call = bool(case.condition)  # a module's case makes the module, which no graph can
        if case.description.topic in (COMPOSITION, ENGINE) and case.can_be_compiled:
            chosen.append(case)
        elif case.can_be_compiled and is_one_call and not (case.scheduling.cuda_only or is_empty):
            by_op.setdefault(case.op, {}).setdefault(graph_key(case), []).append(case)
    for graphs in by_op.values():
        chosen += [case for graph in _of_one_operator(list(graphs.values())) for case in graph]
    return list({case.revision: case for case in chosen}.values())


def _of_one_operator(graphs: Sequence[_Graph]) -> Iterator[_Graph]:
    """Yield the graphs of one operator that are worth compiling. A graph may come twice."""
    plain = [graph for graph in graphs if graph[0].dtype == "float32" and not graph[0].layout]
    forms = [graph for graph in plain if graph[0].probed and "-only-" not in graph[0].name]
    in_place = [graph for graph in forms if "in place" in graph[0].description.where]
    yield from _most_varied([graph for graph in forms if graph not in in_place])

    # Cases with a reference have the points at which values underflow and overflow.
    referenced = [graph for graph in plain if not graph[0].probed]
    yield from sorted(referenced, key=len, reverse=True)[:1]
    yield from (graph for graph in plain if any(case.description.title for case in graph))

    of_forms = [graph for graph in graphs if graph[0].probed]
    strided = [each for layout in _LAYOUTS for each in of_forms if each[0].layout == layout]
    yield from strided[:1]
    yield from in_place[:1]
    yield from [graph for graph in of_forms if graph[0].dtype == "bfloat16"][:1]


def _most_varied(forms: Sequence[_Graph]) -> Iterator[_Graph]:
    """Yield a share of the forms: the first, then each time the form with most new arguments."""
    remaining, covered = list(forms), set[str]()
    for _ in range(math.ceil(len(forms) * _SHARE_OF_FORMS)):
        form = (
            max(remaining, key=lambda each: len(_arguments(each[0]) - covered))
            if covered
            else remaining[0]
        )
        remaining.remove(form)
        covered |= _arguments(form[0])
        yield form


def _arguments(case: Case) -> set[str]:
    """Return the words of a call, each keyword with its value, and its operands' ranks."""
    words = re.findall(r"\w+=(?:\([^()]*\)|[^,()]+)|[\w.'-]+", case.expr)
    return {*words, *(f"{tensor.name} {len(tensor.shape)}" for tensor in case.inputs)}
