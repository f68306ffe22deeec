"""Run cases under torch.compile in this process: one graph by itself, or many graphs jointly.

A graph here is a list of cases that differ only in their values, which are its points. Compiling
costs a hundred times what running does, so the points of a graph share one compiled function.
"""

from __future__ import annotations

import contextlib
import sys
from types import ModuleType
from typing import Any, Callable, Iterator, Sequence

from gradwatch_suites.core.case import Case, Input
from gradwatch_suites.core.outcome import FAULT, Outcome
from gradwatch_suites.core.support import NOT_COMPILED
from gradwatch_suites.runner.evaluator import CASE_MODULE, Evaluator, new_scope
from gradwatch_suites.runner.observe import flat_grads, run_stages, with_result
from gradwatch_suites.runner.program import compiled_program, function_source, program

Graph = Sequence[Case]

# Compiling this loads what every later graph needs, and shows whether the machine can compile.
WARM_UP = Case("float32", "(x.sin() * x).sum()", (Input("x", (3,), (1.0, 2.0, 3.0)),), ("x",))

_RAN_EAGERLY = "torch.compile made no graph of it, so it ran in eager mode"


class CompiledAlone:
    """Runs the points of one graph, whose function is compiled as its reproducer compiles it."""

    def __init__(self, device: str, execution: str) -> None:
        self._device, self._execution = device, execution
        self._scope: dict[str, Any] | None = None  # the scope of a point that has run
        self._has_breaks: bool | None = None  # found out when the compiler first raises

    @property
    def is_ready(self) -> bool:
        """Say whether the next point will need no compiling."""
        return self._scope is not None

    def run(self, case: Case) -> Outcome:
        """Run a point. A case with a setup is compiled afresh, since the setup may hold state."""
        stages = compiled_program(case, self._device, self._execution)
        if self._scope is None:
            scope = _fresh_start()
        else:
            scope, stages = self._scope, stages._replace(setup="")
        outcome = run_stages(case, self._device, Evaluator(stages, scope))
        if outcome.status == FAULT:
            return outcome
        if _has_compiled():
            if outcome.status == "ran" and not (case.setup or case.own):
                self._scope = scope
            return outcome._replace(compiled=True)
        if outcome.status == "ran":
            return Outcome("unsupported", NOT_COMPILED, _RAN_EAGERLY, compiled=False)
        if outcome.stage == "forward" and self._is_graph_break(case, str(outcome.error)):
            return Outcome("unsupported", NOT_COMPILED, outcome.error, compiled=False)
        return outcome._replace(compiled=False)

    def _is_graph_break(self, case: Case, error: str) -> bool:
        """Say whether an error comes only from `fullgraph=True`, and so is no bug in torch."""
        if error.startswith("Unsupported"):
            return True
        if self._has_breaks is None:
            stages = compiled_program(case, self._device, self._execution, is_whole=False)
            again = run_stages(case, self._device, Evaluator(stages, _fresh_start()))
            self._has_breaks = again.stage != "forward"
        return self._has_breaks


def run_jointly(
    graphs: Sequence[Graph], device: str, execution: str
) -> Iterator[tuple[str, Outcome]]:
    """Compile several graphs into one, and yield the revision and outcome of each point that runs.

    Each graph has inputs of its own. An error at a later point leaves out only that point. An error
    at the graphs' first points is raised, since it can't be traced to one graph.
    """
    import torch

    scope = _fresh_start()
    members = [_Member(graph, device, scope) for graph in graphs]
    if len(members) > 1:
        members = [member for member in members if member.can_be_traced()]
    if not members:
        return
    _forget_all_graphs()
    functions = [member.function for member in members]
    compiled = torch.compile(
        lambda inputs: [function(*each) for function, each in zip(functions, inputs)],
        backend=execution,
        fullgraph=True,
    )

    def run(points: dict[_Member, Case]) -> list[tuple[str, Outcome]]:
        """Run some members at the given points, and the other members at their first points."""
        cases = [points.get(member, member.graph[0]) for member in members]
        outcomes = _run_members(compiled, members, cases)
        results = zip(members, cases, outcomes)
        return [(case.revision, outcome) for member, case, outcome in results if member in points]

    first_outcomes = run({member: member.graph[0] for member in members})
    if not _has_compiled():
        return
    yield from first_outcomes
    for position in range(1, max(len(member.graph) for member in members)):
        points = {
            member: member.graph[position] for member in members if position < len(member.graph)
        }
        try:
            yield from run(points)
        except Exception:
            for member, case in points.items():
                with contextlib.suppress(Exception):  # that point is left to run alone
                    yield from run({member: case})


class _Member:
    """A graph that is compiled together with others, with the scope in which its stages run."""

    def __init__(self, graph: Graph, device: str, shared_scope: dict[str, Any]) -> None:
        self.graph, self.device, self.scope = graph, device, new_scope()
        self._run(graph[0], "setup")
        self.function = eval(function_source(graph[0]), shared_scope)

    def inputs(self, case: Case) -> list[Any]:
        self._run(case, "inputs")
        return [self.scope[tensor.name] for tensor in case.inputs]

    def upstream(self, case: Case, result: Any) -> Any:
        self.scope["result"] = result
        self._run(case, "upstream")
        return self.scope["upstream"]

    def can_be_traced(self) -> bool:
        """Say whether Dynamo can trace this graph. If not, it would fail the joint compilation."""
        import torch

        _forget_all_graphs()
        try:
            traced = torch.compile(self.function, backend="eager", fullgraph=True)
            traced(*self.inputs(self.graph[0]))
        except Exception:
            return False
        return _has_compiled()

    def _run(self, case: Case, stage: str) -> None:
        Evaluator(program(case, self.device), self.scope).run(stage)


def _run_members(
    compiled: Callable[[Any], Any], members: Sequence[_Member], cases: Sequence[Case]
) -> list[Outcome]:
    """Run the joint function forward and backward, with each member at its case."""
    import torch

    results = compiled([member.inputs(case) for member, case in zip(members, cases)])
    outcomes = [with_result(Outcome("ran", compiled=True), torch, result) for result in results]
    upstreams = [each.upstream(case, result) for each, case, result in zip(members, cases, results)]
    leaves = [member.scope[name] for member, case in zip(members, cases) for name in case.wrt]
    grads = iter(torch.autograd.grad(results, leaves, upstreams, allow_unused=True))
    for at, (member, case) in enumerate(zip(members, cases)):
        member.scope["grads"] = [next(grads) for _ in case.wrt]
        outcomes[at] = outcomes[at]._replace(grad=flat_grads(case, member.scope))
    return outcomes


def _fresh_start() -> dict[str, Any]:
    """Forget all graphs and names, and return the scope of a module that Dynamo can import.

    It is always the same module, since Dynamo in 2.6 asserts that it is, even after a reset. The
    names that start with two underscores are Dynamo's, and it removes those itself.
    """
    _forget_all_graphs()
    scope = vars(sys.modules.setdefault(CASE_MODULE, ModuleType(CASE_MODULE)))
    for name in [name for name in scope if not name.startswith("__")]:
        del scope[name]
    scope.update(new_scope())
    return scope


def _forget_all_graphs() -> None:
    """Reset Dynamo, which would otherwise reach its limit of recompilations."""
    import torch._dynamo

    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()


def _has_compiled() -> bool:
    """Say whether a backend has compiled a graph since the reset. Dynamo may skip one silently."""
    import torch._dynamo

    counts = torch._dynamo.utils.counters["stats"]
    return bool(counts["unique_graphs"] and counts["calls_captured"])
